/* on_assign and on_revoke. Every worker hears of every change, in order, between its messages. */
#ifndef MQRT_NOTICE_H
#define MQRT_NOTICE_H

#include "core/worker.h"

/* Tells each worker that `pq` is assigned or revoked. */
void mqrt_notice_post(mqrt_pq *pq, mqrt_job_kind kind);

/* Tells a new worker of the queues that are assigned already. */
void mqrt_notice_catch_up(mqrt_worker *worker);

/* Whether a worker has yet to finish on_revoke for `pq`. One that has been in the same job since
 * `stuck_since_ms` does not count. */
bool mqrt_notice_is_revoking(const mqrt_pq *pq, int64_t stuck_since_ms);

bool mqrt_notice_is_due(mqrt_worker *worker);

/* A job of as many notices of one kind as stand first in line. They stay there until finished. */
void mqrt_notice_claim(mqrt_claim *claim);
void mqrt_notice_finish(mqrt_worker *worker);

/* Stops waiting for the worker to hear those that it has not claimed. */
void mqrt_notice_drop_all(mqrt_worker *worker);

#endif
