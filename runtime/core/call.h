/* Requests that a script waits for. Starting one returns at once; when it is done, its owner gets
 * MQRT_WAKEUP_DONE with its token. The core copies the arguments. */
#ifndef MQRT_CALL_H
#define MQRT_CALL_H

#include "core/core.h"
#include "remoting/wire/codec.h"

typedef struct mqrt_call mqrt_call;

/* Once there, it does not change, so it may be read without the core's lock. */
typedef struct mqrt_outcome {
    const char *error;       /* NULL, or a sentence on why there was no reply or the send failed. */
    const mqrt_frame *reply; /* Of a request, whatever its code. */
    const char *id;          /* Of a message that was sent. */
} mqrt_outcome;

/* Any one request, to "host:port", or with NULL to the name servers, which are asked in turn until
 * one succeeds. The core sets the opaque, version, language and signature. */
mqrt_call *mqrt_call_request(mqrt_core *core, const char *address, const mqrt_frame *request,
                             int64_t timeout_ms, void *owner, uint64_t token);

typedef struct mqrt_outgoing {
    const char *topic;
    mqrt_str body; /* Compressed already, if `codec` says so. */
    mqrt_codec codec;
    mqrt_str properties; /* Encoded, TAGS and KEYS included. __SHARDINGKEY chooses the queue. */
    int64_t delay_ms;
} mqrt_outgoing;

/* Sends a message, trying other brokers if need be. It ends within about ten seconds. */
mqrt_call *mqrt_call_send(mqrt_core *core, const mqrt_outgoing *message, void *owner,
                          uint64_t token);

/* NULL until the call is done. */
const mqrt_outcome *mqrt_call_outcome(const mqrt_call *call);

/* At any time. A call that is not done is abandoned, and may or may not take effect. */
void mqrt_call_free(mqrt_call *call);

#endif
