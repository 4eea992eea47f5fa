/* Finds where a queue starts. A stored offset wins, and a failed look-up is never taken for none.
 * In doubt, it repeats rather than skips. */
#ifndef MQRT_START_H
#define MQRT_START_H

#include "core/locate.h"

enum { MQRT_NO_OFFSET_STORED = -1, MQRT_OFFSET_UNKNOWN = -2 };

typedef struct mqrt_starter {
    mqrt_rpc rpc;
    mqrt_timer timer;
    int64_t backoff_ms;
    mqrt_locator locator;
    int64_t missing; /* The last offset that the broker said it does not have. */
    bool awaits_initial_offsets;
    bool is_in_round;            /* It was waiting when the initial offsets began. */
    int64_t offsetless_since_ms; /* 0 until the queue is found to have no offset. */

    int64_t reset_to;     /* An operator's reset that came while it waited for the lock, or -1. */
    bool is_first_offset; /* This member has just stored it, so `resume` is not asked. */
    bool is_late_arrival; /* The queue came into being while this member was running. */
} mqrt_starter;

/* Each ends in mqrt_pq_set_start, unless cancelled. */
void mqrt_starter_begin(mqrt_starter *starter);
void mqrt_starter_seek(mqrt_starter *starter, mqrt_position position);
/* The queue no longer has `offset`. */
void mqrt_starter_recover(mqrt_starter *starter, int64_t offset);

void mqrt_starter_cancel(mqrt_starter *starter);

/* What a initial offsets found for the queue: an offset, or one of the two values above. */
void mqrt_starter_take_initial_offset(mqrt_starter *starter, int64_t stored);

/* Asks for the queue's stored offset, and reads the reply. A 4.x broker's 0 may mean none. */
void mqrt_offset_query(mqrt_rpc *rpc, const mqrt_pq *pq, mqrt_rpc_fn *done);
int64_t mqrt_offset_of(const mqrt_pq *pq, const mqrt_reply *reply);

#endif
