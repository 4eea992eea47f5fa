/* The retry copies and dead letters that were recently stored for a queue's messages.
 *
 * A fail-over or a crash can cut a broker's log between a message and its copy, after the commit
 * has passed the message. So the copies are looked up over each new connection, and the queue goes
 * back to a message whose copy is gone. A popped message does not need this: its acknowledgement
 * is lost together with the copy. */
#ifndef MQRT_CORE_RETRY_COPY_HISTORY_H
#define MQRT_CORE_RETRY_COPY_HISTORY_H

#include "core/queue/batch.h"

typedef struct mqrt_copy_history mqrt_copy_history;

/* `reply` has confirmed a copy of `record`, which belongs to `slot`. */
void mqrt_copy_history_add(const mqrt_slot *slot, const mqrt_record *record, bool is_dead,
                           const mqrt_reply *reply);

/* `first_lost` is the lowest offset whose copy is gone, or MQRT_NEVER. */
typedef void mqrt_copies_checked_fn(mqrt_pq *pq, int64_t first_lost);

/* Looks up the copies that were stored over another connection. It may call `done` at once. */
void mqrt_copy_history_check(mqrt_copy_history *history, mqrt_copies_checked_fn *done);

/* These three ignore NULL. Every check reports the lost copies, until they are forgotten. */
void mqrt_copy_history_forget_lost(mqrt_copy_history *history);
void mqrt_copy_history_cancel(mqrt_copy_history *history);
void mqrt_copy_history_free(mqrt_copy_history *history);

#endif
