/* The state machine that takes a queue and hands it over.
 *
 *   unowned → waiting → starting → running → draining → revoking → committing → releasing → unowned
 *
 * A step moves a queue through as many states as its conditions allow. Then it lets the queue
 * commit, start jobs and fetch. */
#ifndef MQRT_CORE_LIFECYCLE_LIFECYCLE_H
#define MQRT_CORE_LIFECYCLE_LIFECYCLE_H

#include "core/queue/process_queue.h"

void mqrt_pq_step(mqrt_pq *pq);

/* Steps every marked queue. Only the core's entry points call this. */
static inline void mqrt_step_marked_queues(mqrt_process *process)
{
    while (process->marked_queues.first)
        mqrt_pq_step(MQRT_OWNER(mqrt_list_shift(&process->marked_queues), mqrt_pq, marked));
}

/* Drops what is buffered or running, and goes on from `position`. False if it cannot seek now. */
bool mqrt_pq_seek(mqrt_pq *pq, mqrt_position position);

/* Stops all work on the queue without a hand-over, because the core is being freed. */
void mqrt_pq_abort(mqrt_pq *pq);

#endif
