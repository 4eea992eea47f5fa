/* Makes sure that a broker's next pop starts at the right message. It runs before a queue's first
 * pop, and again after a reconnection or while the topic is missing. If it cannot be sure, it
 * repeats messages rather than skipping them.
 *
 * Without it, a broker skips messages in two ways:
 *
 * - It keeps the group's offset when a fail-over has shortened the log. So this checks that the
 *   last popped message is still there, and that the offset is not past the end.
 * - With popConsumerKVServiceEnable it starts where the group's last pull ended, even if that was a
 *   probe or a read-ahead. So this ends with a pull of the one message before the stored offset. */
#ifndef MQRT_CORE_SOURCE_POP_START_H
#define MQRT_CORE_SOURCE_POP_START_H

#include "core/queue/process_queue.h"

/* The work for one popped entry, which goes through its queues one after another. */
typedef struct mqrt_pop_start mqrt_pop_start;

mqrt_pop_start *mqrt_pop_start_new(mqrt_pq *pq);
void mqrt_pop_start_free(mqrt_pop_start *start);

/* True if it has been done over the present connection. */
bool mqrt_pop_start_is_done(const mqrt_pop_start *start);

/* Begins the work unless it is running. It marks the popped entry when it is done. */
void mqrt_pop_start_begin(mqrt_pop_start *start);

/* Stops the work. It must be done again before the next pop. */
void mqrt_pop_start_reset(mqrt_pop_start *start);

#endif
