/* Popping, on 5.x: the broker keeps the queue's place and hides each message that it hands out
 * until it is acknowledged, or until its time is up. We renew that time while we hold the message.
 *
 * A failed message is sent back like any other and then acknowledged, so retries and dead letters
 * work as they do when pulling, and none is stranded if the group goes back to that. */
#ifndef MQRT_POP_H
#define MQRT_POP_H

#include "core/rpc.h"
#include "core/window.h"

/* What the broker needs to hear to find a popped message again. */
typedef struct mqrt_handle {
    int64_t start_offset, popped_ms, invisible_ms, revive_queue;
    int64_t retry_marker; /* Which topic it came from: see handle_topic in pop.c. */
    int64_t queue_id, offset;
} mqrt_handle;

typedef struct mqrt_receipt {
    mqrt_slot *slot;
    const mqrt_queue *queue;
    mqrt_handle handle;
    bool acking;
    int64_t hidden_until_ms;
    mqrt_rpc rpc;
    mqrt_timer timer;
    int64_t backoff_ms;
} mqrt_receipt;

/* Finishes the slot once the broker has acknowledged it. */
void mqrt_pop_ack(mqrt_slot *slot);
void mqrt_receipt_free(mqrt_slot *slot);

#endif
