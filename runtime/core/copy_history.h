/* The copies that a queue's failed messages have lately had stored. A fail-over or a crash can cut
 * a broker's log between a message and its copy, after the message has been committed past. So over
 * each new connection the copies are looked up, and the queue goes back to a message whose copy is
 * gone. A popped message needs none of this: its acknowledgement is lost with the copy. */
#ifndef MQRT_COPY_HISTORY_H
#define MQRT_COPY_HISTORY_H

#include "core/rpc.h"
#include "core/window.h"

typedef struct mqrt_copy_history mqrt_copy_history;

/* `reply` has acknowledged a copy of `record`, which belongs to `slot`. */
void mqrt_copy_history_add(const mqrt_slot *slot, const mqrt_record *record, bool is_dead,
                           const mqrt_reply *reply);

/* Starts a look-up if one is needed. */
void mqrt_copy_history_review(mqrt_copy_history *history);

/* NULL is ignored. */
void mqrt_copy_history_free(mqrt_copy_history *history);

#endif
