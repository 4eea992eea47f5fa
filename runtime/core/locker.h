/* The broker's queue locks, which keep a new owner from starting until the old one has committed.
 * They prevent repeats; only the commit rule prevents loss.
 *
 * Ordered groups lock under the group's name, as Java's do, and never run without the lock. Others
 * lock under the retry topic's name: ACL grants it with the group, and a lock under the real name
 * would send Java members' fallback retries to the dead-letter topic.
 *
 * The broker reorders requests, so a session has one lock or unlock in flight at a time. */
#ifndef MQRT_LOCKER_H
#define MQRT_LOCKER_H

#include "core/rpc.h"

/* The longest pause between attempts to reach a broker. */
enum { MQRT_RECONNECT_MAX_MS = 400 };
/* After a broker's restart, the members that it had get this long to come back. */
enum { MQRT_HEAD_START_MS = 3 * MQRT_RECONNECT_MAX_MS };

/* One queue's lock. */
typedef struct mqrt_lease {
    bool asked;   /* The broker may have it down as ours, so it needs unlocking. */
    bool granted; /* It was ours when the broker last said. */
    bool waived;  /* Going on without it: nobody who could hold it is alive. */
    int64_t granted_ms, trusted_until_ms;
    int64_t ask_at_ms;
    int64_t refused_since_ms; /* 0 unless the last answer was no. */
} mqrt_lease;

/* One session's locks. */
typedef struct mqrt_locker {
    mqrt_rpc rpc;
    MQRT_VEC(mqrt_pq *) asking; /* What the request in flight names. */
    mqrt_timer timer;
    int64_t backoff_ms;
    int64_t rest_until_ms;   /* After a failure. */
    int64_t closed_until_ms; /* To queues that we did not hold before a reconnect. */
    size_t evictions;        /* Vanished members yet to be unlocked for. */
    bool forbidden;
} mqrt_locker;

void mqrt_locker_deinit(mqrt_locker *locker);

/* Sees soon what the states of the session's queues call for: locking, renewing or unlocking. */
void mqrt_locker_schedule(mqrt_locker *locker);
void mqrt_locker_reconnected(mqrt_locker *locker);

/* `pq` has begun to wait for its lock. */
void mqrt_lock_request(mqrt_pq *pq);

/* Locks were refused although the members are as we thought, so the holder may be dead. */
void mqrt_locker_unblock(mqrt_locker *locker);

/* Whether `pq` may start messages and commit. */
bool mqrt_lock_is_held(const mqrt_pq *pq);

static inline void mqrt_lease_distrust(mqrt_lease *lease)
{
    lease->trusted_until_ms = lease->ask_at_ms = 0;
}

#endif
