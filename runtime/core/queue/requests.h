/* Requests about one queue that several layers make, and what their replies have in common. */
#ifndef MQRT_CORE_QUEUE_REQUESTS_H
#define MQRT_CORE_QUEUE_REQUESTS_H

#include "core/queue/process_queue.h"
#include "remoting/offsets.h"
#include "remoting/pull.h"

static inline mqrt_target mqrt_pq_target(const mqrt_pq *pq)
{
    return mqrt_broker_target(mqrt_pq_broker(pq));
}

/* Pulls at most one message with that tag expression, and does not wait for one. */
void mqrt_pq_pull_one(mqrt_rpc *rpc, const mqrt_pq *pq, int64_t offset, const char *tags,
                      mqrt_rpc_fn *done);

/* Lets the queue's source learn from a request that has failed. */
void mqrt_pq_note_failure(mqrt_pq *pq, const mqrt_reply *reply);

/* Logs a failed pull or pop, and has the route looked up again. */
void mqrt_pq_report_pull_failure(mqrt_pq *pq, const mqrt_reply *reply);

/* If the reply to a pull reports an operator's reset, applies it and returns true. */
bool mqrt_pq_apply_reset(mqrt_pq *pq, const mqrt_reply *reply);

void mqrt_pq_query_offset(mqrt_rpc *rpc, const mqrt_pq *pq, mqrt_rpc_fn *done);

/* Reads the reply to that: an offset, MQRT_OFFSET_NONE, or, with a log line, MQRT_OFFSET_UNKNOWN.
 */
int64_t mqrt_pq_queried_offset(const mqrt_pq *pq, const mqrt_reply *reply);

void mqrt_pq_send_commit(mqrt_rpc *rpc, const mqrt_pq *pq, int64_t offset, mqrt_rpc_fn *done);

#endif
