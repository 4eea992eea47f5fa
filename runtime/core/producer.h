/* Sending a message: choosing a queue, and trying other brokers when one fails. */
#ifndef MQRT_PRODUCER_H
#define MQRT_PRODUCER_H

#include "core/call.h"
#include "core/route.h"

typedef struct mqrt_sending mqrt_sending;

/* Gets the message's id, or NULL and an error. Both are the callee's to free. */
typedef void mqrt_sent_fn(mqrt_sending *sending, char *id, char *error);

/* Embed it in its owner, and deinit it before the owner goes. */
struct mqrt_sending {
    mqrt_core *core;
    mqrt_sent_fn *done;
    mqrt_route *topic;
    mqrt_buf body, properties;
    int32_t sys_flag;
    int64_t born_ms, delay_ms;
    bool sharded;
    int32_t shard;
    char id[33];

    int tries;
    int64_t give_up_ms;
    mqrt_broker *broker; /* Of the last try. */
    int32_t queue_id;
    bool counted; /* Among the broker's sends in flight. */
    mqrt_route_waiter waiter;
    mqrt_rpc rpc;
    mqrt_timer timer;
    int64_t backoff_ms;
};

/* Calls `done` once, unless deinitialised first, and never before returning. */
void mqrt_sending_init(mqrt_sending *sending, mqrt_core *core, const mqrt_outgoing *message,
                       mqrt_sent_fn *done);
void mqrt_sending_deinit(mqrt_sending *sending);

typedef struct mqrt_envelope {
    const char *producer; /* ACL takes it for the consumer group of a send to a retry topic. */
    mqrt_queue queue;
    int32_t new_topic_queues; /* If the send creates the topic. */
    int32_t sys_flag, user_flag;
    int64_t born_ms;
    mqrt_str properties, body;
} mqrt_envelope;

/* Borrows from `envelope`. */
mqrt_frame mqrt_send_request(const mqrt_envelope *envelope);
bool mqrt_reply_is_stored(const mqrt_reply *reply);

#endif
