/* Finds the offset at which a queue starts. A stored offset has priority, and a failed look-up is
 * never treated as "no offset". If it cannot be sure, it repeats messages rather than skipping. */
#ifndef MQRT_CORE_START_STARTER_H
#define MQRT_CORE_START_STARTER_H

#include "core/queue/process_queue.h"

/* It lasts for one ownership. */
typedef struct mqrt_starter mqrt_starter;

mqrt_starter *mqrt_starter_new(mqrt_pq *pq);
void mqrt_starter_free(mqrt_starter *starter);

/* Each of these three ends in mqrt_pq_set_start, unless it is cancelled. */
void mqrt_starter_begin(mqrt_starter *starter);
void mqrt_starter_seek(mqrt_starter *starter, mqrt_position position);
/* The broker no longer has `offset`. */
void mqrt_starter_recover(mqrt_starter *starter, int64_t offset);

void mqrt_starter_cancel(mqrt_starter *starter);

#endif
