#include "remoting/locks.h"

#include "remoting/private.h"

static void send_queues(mqrt_rpc *rpc, mqrt_target to, const mqrt_method *method,
                        const mqrt_lock_request *request, mqrt_rpc_fn *done)
{
    mqrt_buf body = {0};
    mqrt_json_write(&body, "{'consumerGroup':%s,'clientId':%s,'mqSet':[", request->group,
                    request->client_id);
    MQRT_EACH (queue, request->queues) {
        mqrt_json_write(&body, "%,");
        mqrt_queue_write(&body, &queue);
    }
    mqrt_json_write(&body, "]}");
    mqrt_rpc_start_body(rpc, to, method, &body, done);
}

static void read_granted(mqrt_reply *reply)
{
    mqrt_lock_reply *lock = reply->content;
    const mqrt_json *list = mqrt_json_get(mqrt_reply_body(reply), "lockOKMQSet");
    MQRT_JSON_EACH (item, list) {
        mqrt_queue queue;
        if (mqrt_queue_read(item, &queue))
            MQRT_PUSH(lock->granted, queue);
    }
    mqrt_reply_own(reply, lock->granted.at);
    mqrt_reply_require(reply, list && list->type == MQRT_JSON_ARRAY);
}

void mqrt_rpc_lock(mqrt_rpc *rpc, mqrt_target to, const mqrt_lock_request *request,
                   mqrt_rpc_fn *done)
{
    static const mqrt_method method = {
        .code = MQRT_REQ_LOCK, .content_bytes = sizeof(mqrt_lock_reply), .read = read_granted};
    send_queues(rpc, to, &method, request, done);
}

void mqrt_rpc_unlock(mqrt_rpc *rpc, mqrt_target to, const mqrt_lock_request *request,
                     mqrt_rpc_fn *done)
{
    static const mqrt_method method = {.code = MQRT_REQ_UNLOCK};
    send_queues(rpc, to, &method, request, done);
}
