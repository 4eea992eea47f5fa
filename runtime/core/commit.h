/* Storing a queue's progress. Only this moves an offset, and never past an unfinished message.
 *
 * The broker reorders requests and the last write wins, so a queue has one commit in flight at a
 * time, and none rides on a pull. */
#ifndef MQRT_COMMIT_H
#define MQRT_COMMIT_H

#include "core/rpc.h"

/* One queue's commits. */
typedef struct mqrt_committer {
    int64_t stored; /* As far as we know; -1 for none. */
    int64_t sending;
    bool is_uncertain; /* The broker may have something else. */
    mqrt_rpc rpc;
    mqrt_link due;
    int64_t backoff_ms;
} mqrt_committer;

/* A group's commits leave together, a moment after the first is due. */
typedef struct mqrt_commit_round {
    mqrt_list due;
    mqrt_timer timer;
} mqrt_commit_round;

/* A broker loses some of a topic's first commits if they come in parallel, so one goes alone. */
typedef struct mqrt_first_commit {
    const mqrt_subscribed_topic *subscription;
    bool is_done; /* The broker has an offset for the topic. */
    const mqrt_pq *trying;
} mqrt_first_commit;

/* The lowest offset that is unfinished, polled and not committed, or to be read again. */
int64_t mqrt_commit_point(const mqrt_pq *pq);

/* Commits soon if there is progress; at once if the queue is being handed over. */
void mqrt_commit_schedule(mqrt_pq *pq);

/* Has the offset committed even if that seems needless: another commit may have undone ours. */
void mqrt_commit_repeat(mqrt_pq *pq);

bool mqrt_commit_is_behind(const mqrt_pq *pq);
bool mqrt_commit_is_settled(const mqrt_pq *pq);
void mqrt_commit_cancel(mqrt_pq *pq);

/* The broker is known to have an offset of the group for this topic. */
void mqrt_first_commit_done(mqrt_session *session, const mqrt_subscribed_topic *subscription);

void mqrt_commit_send(mqrt_rpc *rpc, const mqrt_pq *pq, int64_t offset, mqrt_rpc_fn *done);

#endif
