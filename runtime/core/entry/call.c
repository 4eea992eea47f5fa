/* The functions of call.h. */
#include "core/client/producer.h"
#include "core/group/group.h"

struct mqrt_call {
    mqrt_client *client;
    void *owner;
    uint64_t token;
    bool is_send;
    union {
        mqrt_rpc rpc;
        mqrt_sending sending;
    };
    bool is_done;
    mqrt_outcome outcome;
};

static mqrt_call *new_call(mqrt_core *core, void *owner, uint64_t token)
{
    mqrt_call *call = MQRT_NEW(mqrt_call);
    call->client = &core->process.client;
    call->owner = owner;
    call->token = token;
    return call;
}

static void end(mqrt_call *call, mqrt_outcome outcome)
{
    call->outcome = outcome;
    call->is_done = true;
    mqrt_env_wake(&call->client->env, (mqrt_wakeup){MQRT_WAKEUP_DONE, call->owner, call->token});
}

static void on_reply(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_call *call = MQRT_OWNER(rpc, mqrt_call, rpc);
    if (reply->status == MQRT_REPLY_NONE)
        end(call, (mqrt_outcome){.error = mqrt_strdup(mqrt_reply_explain(reply))});
    else
        end(call, (mqrt_outcome){.reply = mqrt_reply_keep(reply)});
}

static void on_sent(mqrt_sending *sending, char *id, char *error)
{
    end(MQRT_OWNER(sending, mqrt_call, sending), (mqrt_outcome){.error = error, .id = id});
}

mqrt_call *mqrt_call_rpc(mqrt_core *core, mqrt_call_start_fn *start, const void *argument,
                         void *owner, uint64_t token)
{
    mqrt_call *call = new_call(core, owner, token);
    start(&call->client->remoting, &call->rpc, argument, on_reply);
    return call;
}

mqrt_call *mqrt_call_send(mqrt_core *core, const mqrt_outgoing *message, void *owner,
                          uint64_t token)
{
    mqrt_call *call = new_call(core, owner, token);
    call->is_send = true;
    mqrt_sending_init(&call->sending, call->client, message, on_sent);
    return call;
}

const mqrt_outcome *mqrt_call_outcome(const mqrt_call *call)
{
    return call->is_done ? &call->outcome : NULL;
}

void mqrt_call_free(mqrt_call *call)
{
    if (!call)
        return;
    if (call->is_send)
        mqrt_sending_deinit(&call->sending);
    else
        mqrt_rpc_cancel(&call->rpc);
    if (call->outcome.reply)
        mqrt_reply_free((mqrt_reply *)call->outcome.reply);
    free((char *)call->outcome.error);
    free((char *)call->outcome.id);
    free(call);
}
