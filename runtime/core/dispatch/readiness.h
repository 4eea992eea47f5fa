/* When a queue can give a worker a job. These functions change nothing. */
#ifndef MQRT_CORE_DISPATCH_READINESS_H
#define MQRT_CORE_DISPATCH_READINESS_H

#include "core/queue/process_queue.h"

/* Only messages whose sequence is below this may start. */
int64_t mqrt_pq_start_limit(const mqrt_pq *pq);

/* True if a job of keys can start now. It has priority over a job of messages. */
bool mqrt_pq_needs_keys(const mqrt_pq *pq);

/* From when a job can start. MQRT_NEVER if that depends on an event, which will mark the queue. */
int64_t mqrt_pq_next_job_ms(const mqrt_pq *pq);

/* True if waiting longer cannot reduce the messages that a hand-over repeats. */
bool mqrt_pq_is_quiet(const mqrt_pq *pq);

#endif
