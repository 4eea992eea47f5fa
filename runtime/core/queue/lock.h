/* The broker's queue locks, which keep a new owner from starting until the old one has committed.
 * They prevent repeats; only the commit rule prevents loss.
 *
 * Ordered groups lock under the group's name, as Java's do, and never run without the lock. Others
 * lock under the retry topic's name. ACL grants that name with the group, and a lock under the real
 * name would send Java members' fallback retries to the dead-letter topic. Behind a proxy they too
 * never run without the lock, and never release that of a member that seems to have left.
 *
 * The broker reorders requests, so a session has one lock or unlock request in flight at a time. */
#ifndef MQRT_CORE_QUEUE_LOCK_H
#define MQRT_CORE_QUEUE_LOCK_H

#include "core/queue/process_queue.h"

/* The locks of one session. It is created on first use. */
typedef struct mqrt_locker {
    mqrt_session *session;
    mqrt_rpc rpc;
    mqrt_pqs requested; /* The queues that the request in flight names. */
    mqrt_pqs untested;  /* See mqrt_lock_test. */
    mqrt_pqs tested;    /* A test may have locked these. */
    mqrt_timer timer;
    int64_t backoff_ms;
    int64_t pause_until_ms; /* After a failure. */
    /* After a reconnection, queues that this member did not hold before wait until then. */
    int64_t new_locks_from_ms;
    size_t evictions;    /* How many departed members' locks are still to be released. */
    bool is_unavailable; /* The broker refuses to lock, so the queues run without locks. */
} mqrt_locker;

void mqrt_locker_free(mqrt_locker *locker);

/* Soon locks, renews or unlocks, as the states of the session's queues require. */
void mqrt_locks_schedule(mqrt_session *session);

/* The broker may have restarted, and forgotten its locks. */
void mqrt_locks_disconnected(mqrt_session *session);
void mqrt_locks_reconnected(mqrt_session *session);

/* Between those two: asks for the locks that the member held. False if it held none. */
bool mqrt_locks_reclaim(mqrt_session *session, mqrt_rpc *rpc, mqrt_rpc_fn *done);

/* Locks were refused although the members have not changed, so their holder may be dead. */
void mqrt_locks_unblock(mqrt_session *session);

/* The queue has begun to wait for its lock. */
void mqrt_lock_begin(mqrt_pq *pq);

/* Asks for the lock of a queue that is not owned, to see whether another member holds it. The
 * result goes to the event `lock_tested`. None comes if the request fails. */
void mqrt_lock_test(mqrt_pq *pq);

/* True if a test may have taken a lock, which can still be released. */
bool mqrt_locks_are_being_tested(const mqrt_session *session);

static inline bool mqrt_locks_are_available(const mqrt_session *session)
{
    return !session->locker || !session->locker->is_unavailable;
}

/* The queue is no longer owned. */
void mqrt_lock_forget(mqrt_pq *pq);

/* True once after the lock has been lost to another member. */
static inline bool mqrt_lock_take_loss(mqrt_pq *pq)
{
    bool is_lost = pq->lease.is_lost;
    pq->lease.is_lost = false;
    return is_lost;
}

/* These two are for a queue that is owned. */
static inline bool mqrt_lock_is_needed(const mqrt_pq *pq)
{
    return mqrt_member_is_clustering(pq->member) && pq->source->has_offsets &&
           mqrt_locks_are_available(pq->session);
}

/* True if the queue may start messages and commit. */
static inline bool mqrt_lock_allows_work(const mqrt_pq *pq)
{
    return pq->lease.trusted_until_ms > pq->env->now_ms || pq->lease.is_waived ||
           !mqrt_lock_is_needed(pq);
}

#endif
