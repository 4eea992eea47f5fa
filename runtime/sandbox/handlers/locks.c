/* Requests that lock and unlock queues. */
#include "sandbox/handlers/handlers.h"

int sb_serve_lock(sb_request *request)
{
    sb_group *group = sb_group_entry(request->node, sb_text(request->json, "consumerGroup"));
    const char *client = sb_text(request->json, "clientId").at;
    mqrt_buf *out = &request->reply->body;
    mqrt_json_write(out, "{'lockOKMQSet':[");
    MQRT_JSON_EACH (json, mqrt_json_get(request->json, "mqSet")) {
        mqrt_queue queue;
        if (client && mqrt_queue_read(json, &queue) && sb_lock_take(group, &queue, client)) {
            mqrt_json_write(out, "%,");
            mqrt_queue_write(out, &queue);
        }
    }
    mqrt_json_write(out, "]}");
    return MQRT_SUCCESS;
}

int sb_serve_unlock(sb_request *request)
{
    sb_group *group = sb_group_entry(request->node, sb_text(request->json, "consumerGroup"));
    const char *client = sb_text(request->json, "clientId").at;
    MQRT_JSON_EACH (json, mqrt_json_get(request->json, "mqSet")) {
        mqrt_queue queue;
        if (client && mqrt_queue_read(json, &queue))
            sb_lock_release(group, &queue, client);
    }
    return MQRT_SUCCESS;
}
