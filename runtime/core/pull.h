/* The pull request and its reply. */
#ifndef MQRT_PULL_H
#define MQRT_PULL_H

#include "core/rpc.h"

/* A pull of up to `count` messages. It carries its own filter, so that no other member's
 * subscription can make it pass over a message. `hold_ms` is 0 for an answer at once. */
void mqrt_pull_request(mqrt_frame *request, const mqrt_pq *pq, int64_t offset, int64_t count,
                       const char *expression, bool sql, int64_t hold_ms);

/* Whether the reply tells of the queue: its messages, or that there are none, or where they are. */
bool mqrt_pull_is_answer(const mqrt_reply *reply);

/* A 5.x broker tells of an operator's reset in one pull's reply, whichever that is. */
bool mqrt_pull_is_reset(const mqrt_reply *reply);

/* If `reply` is a reset, carries it out, which may cancel whatever sent the pull, and returns true.
 */
bool mqrt_pq_apply_reset(mqrt_pq *pq, const mqrt_reply *reply);

#endif
