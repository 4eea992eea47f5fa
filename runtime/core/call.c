#include "core/call.h"

#include "core/producer.h"

struct mqrt_call {
    mqrt_core *core;
    void *owner;
    uint64_t token;
    enum { TO_ADDRESS, TO_NAMESRV, SEND } kind;
    union {
        mqrt_rpc rpc;
        mqrt_lookup lookup;
        mqrt_sending sending;
    };
    mqrt_frame *request; /* A copy, for asking one name server after another. */

    bool done;
    mqrt_outcome outcome;
};

static mqrt_call *new_call(mqrt_core *core, void *owner, uint64_t token)
{
    mqrt_call *call = MQRT_NEW(mqrt_call);
    call->core = core;
    call->owner = owner;
    call->token = token;
    return call;
}

static void end(mqrt_call *call, mqrt_outcome outcome)
{
    call->outcome = outcome;
    call->done = true;
    mqrt_wake(call->core, (mqrt_wakeup){MQRT_WAKEUP_DONE, call->owner, call->token});
}

static void end_with_reply(mqrt_call *call, mqrt_reply *reply)
{
    char *error = reply->frame ? NULL : mqrt_strdup(mqrt_reply_explain(reply));
    end(call, (mqrt_outcome){.error = error, .reply = reply->frame});
    reply->frame = NULL;
}

static void on_reply(mqrt_rpc *rpc, mqrt_reply *reply)
{
    end_with_reply(MQRT_OWNER(rpc, mqrt_call, rpc), reply);
}

static void on_looked_up(mqrt_lookup *lookup, mqrt_reply *reply)
{
    end_with_reply(MQRT_OWNER(lookup, mqrt_call, lookup), reply);
}

static void on_sent(mqrt_sending *sending, char *id, char *error)
{
    end(MQRT_OWNER(sending, mqrt_call, sending), (mqrt_outcome){.error = error, .id = id});
}

static size_t copy_str(mqrt_str *str, char *to)
{
    if (to && str->at)
        str->at = memcpy(to, str->at, str->size);
    return str->size;
}

/* Moves the strings of `frame` to `to`, or with NULL only measures them. */
static size_t copy_strs(mqrt_frame *frame, char *to)
{
    size_t bytes = copy_str(&frame->remark, to);
    bytes += copy_str(&frame->body, to ? to + bytes : NULL);
    for (size_t i = 0; i < frame->field_count; i++) {
        bytes += copy_str(&frame->fields[i].name, to ? to + bytes : NULL);
        bytes += copy_str(&frame->fields[i].text, to ? to + bytes : NULL);
    }
    return bytes;
}

mqrt_call *mqrt_call_request(mqrt_core *core, const char *address, const mqrt_frame *request,
                             int64_t timeout_ms, void *owner, uint64_t token)
{
    mqrt_call *call = new_call(core, owner, token);
    mqrt_frame frame = *request;
    if (address) {
        call->kind = TO_ADDRESS;
        mqrt_rpc_send(&call->rpc, mqrt_peer_at(core, address), &frame, timeout_ms, on_reply);
    } else {
        call->kind = TO_NAMESRV;
        call->request = mqrt_alloc(sizeof frame + copy_strs(&frame, NULL));
        *call->request = frame;
        copy_strs(call->request, (char *)(call->request + 1));
        mqrt_lookup_send(&call->lookup, core, call->request, timeout_ms, on_looked_up);
    }
    return call;
}

mqrt_call *mqrt_call_send(mqrt_core *core, const mqrt_outgoing *message, void *owner,
                          uint64_t token)
{
    mqrt_call *call = new_call(core, owner, token);
    call->kind = SEND;
    mqrt_sending_init(&call->sending, core, message, on_sent);
    return call;
}

const mqrt_outcome *mqrt_call_outcome(const mqrt_call *call)
{
    return call->done ? &call->outcome : NULL;
}

void mqrt_call_free(mqrt_call *call)
{
    if (!call)
        return;
    switch (call->kind) {
    case TO_ADDRESS:
        mqrt_rpc_cancel(&call->rpc);
        break;
    case TO_NAMESRV:
        mqrt_lookup_cancel(&call->lookup);
        break;
    case SEND:
        mqrt_sending_deinit(&call->sending);
        break;
    }
    mqrt_frame_free((mqrt_frame *)call->outcome.reply);
    free((char *)call->outcome.error);
    free((char *)call->outcome.id);
    free(call->request);
    free(call);
}
