/* Finds out whether a group is new to a topic, and if so gives every queue its initial offset.
 *
 * A group is new only if every master says that it stores no offset. Then the starts of all queues,
 * owned or not, are computed; the masters are asked again; and if the group is still new, all are
 * committed. From then on a queue with no offset is known to be younger than the group. So "last"
 * skips old messages, but not those that are sent to queues that are added later. */
#ifndef MQRT_CORE_START_INITIAL_OFFSETS_H
#define MQRT_CORE_START_INITIAL_OFFSETS_H

#include "core/queue/process_queue.h"

/* Remove `link` to stop waiting. */
typedef struct mqrt_initial_offset_waiter {
    mqrt_link link;
    mqrt_pq *pq;
    /* Gets the queue's stored offset, MQRT_OFFSET_NONE or MQRT_OFFSET_UNKNOWN. */
    void (*done)(struct mqrt_initial_offset_waiter *waiter, int64_t stored);
    bool is_late; /* It began to wait after the brokers were first asked. */
} mqrt_initial_offset_waiter;

/* Begins the work for the queue's topic, unless it is running. Never calls `done` at once. */
void mqrt_initial_offsets_await(mqrt_initial_offset_waiter *waiter);

/* The waiters are not called. */
void mqrt_initial_offsets_cancel(mqrt_subscription *subscription);

#endif
