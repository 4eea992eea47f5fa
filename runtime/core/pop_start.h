/* Makes sure that a broker's next pop starts at the right message. It runs before a queue's first
 * pop, and again after a reconnection or while the topic is missing. In doubt, it repeats rather
 * than skips.
 *
 * Left alone, a broker skips messages in two ways:
 *
 * - It keeps the group's offset when a fail-over has shortened the log. So this checks that the
 *   last popped message is still there, and that the offset is not past the end.
 * - With popConsumerKVServiceEnable it starts where the group's last pull ended, even a probe or a
 *   read-ahead. So this ends with a pull of the one message before the stored offset. */
#ifndef MQRT_POP_START_H
#define MQRT_POP_START_H

#include "core/log_history.h"
#include "core/rpc.h"

/* What this member knows about popping one queue. It is kept in the queue's pulled entry, since a
 * popped entry may stand for all the queues of a broker. */
typedef struct mqrt_pop_history {
    mqrt_log_history log_history; /* Of the messages that it popped. */
    bool has_limit;
    int64_t limit; /* Its next pop must not start after this offset. */
} mqrt_pop_history;

/* The work for one popped entry, which takes its queues one after another. */
typedef struct mqrt_pop_start {
    enum { MQRT_POP_START_DUE, MQRT_POP_START_RUNNING, MQRT_POP_START_DONE } state;
    uint64_t connection; /* On which it began. */
    mqrt_pq *queue;      /* The pulled entry of the present queue. */
    int64_t stored;      /* The group's offset there. */
    int64_t target;      /* Where pops are to start. */
    int64_t low, high;   /* The first message of a new log lies between these. */
    mqrt_rpc rpc;
    mqrt_timer timer;
    int64_t backoff_ms;
} mqrt_pop_start;

/* Whether `pq` may pop now. If not, begins the work, and steps `pq` when that is done. */
bool mqrt_pop_start_ensure(mqrt_pq *pq);

/* Stops the work, and has it done again before the next pop. */
void mqrt_pop_start_reset(mqrt_pq *pq);

/* This member has pulled `queue` past `offset`, and has not handled those messages. Another member
 * may be popping already and skip them, so this one goes back to `offset` before it pops. */
void mqrt_pop_start_limit(mqrt_pq *queue, int64_t offset);

#endif
