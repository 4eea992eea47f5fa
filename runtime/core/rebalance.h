/* Decides which queues a group wants. A round fetches the members, and then asks the strategy or
 * the broker. Whatever fails in it leaves the last assignment as it was.
 *
 * A round does not wait for the routes that it refreshes: one that has changed starts another. */
#ifndef MQRT_REBALANCE_H
#define MQRT_REBALANCE_H

#include "core/audit.h"
#include "core/job_queue.h"
#include "core/member_list.h"

typedef MQRT_VEC(mqrt_pq *) mqrt_pqs;

typedef struct mqrt_rebalance {
    bool requested;
    bool lock_was_refused;         /* A lock was refused since the members were last fetched. */
    bool settled;                  /* A round has answered for every topic. */
    bool for_request, for_refusal; /* Why this round began. */
    bool changed;                  /* In this round. */
    int64_t rounds;
    int64_t frozen_since_ms, frozen_until_ms;
    int64_t rechecked_ms;
    bool members_changed;     /* In this round. */
    int64_t confirm_until_ms; /* Until then, the other brokers must list the same members. */
    size_t next_session;      /* To ask for that. */
    mqrt_timer start, period, scheduled;
    int64_t backoff_ms;

    mqrt_member_list member_list;
    mqrt_rpc rpc;
    mqrt_queued_job *queued_job;
    mqrt_subscribed_topic *asking_about; /* The broker assigns a topic at a time. */
    size_t next_subscription;
    bool unanswered;
    mqrt_audit audit;
} mqrt_rebalance;

void mqrt_rebalance_deinit(mqrt_rebalance *rebalance);
void mqrt_rebalance_stop(mqrt_rebalance *rebalance);

/* Starts a round soon, or after the one under way. */
void mqrt_rebalance_request(mqrt_rebalance *rebalance);

/* Keeps the assignment for a few seconds: a restarted broker lists only the members that are back.
 */
void mqrt_rebalance_freeze(mqrt_rebalance *rebalance);

/* A lock was refused: fetches the members, and either rebalances or unblocks the fences. */
void mqrt_rebalance_recheck(mqrt_rebalance *rebalance);

/* Whether it has settled, and no round is under way or due. */
bool mqrt_rebalance_is_quiet(const mqrt_rebalance *rebalance);

/* The session that all members ask about the group: the first by name that is within reach. With a
 * feed, the first of that topic's. NULL if there is none. */
mqrt_session *mqrt_rebalance_coordinator(mqrt_group *group,
                                         const mqrt_subscribed_topic *subscription);

/* For allocation.c and assignment.c, which each carry out the second half of a round. */
void mqrt_allocation_begin(mqrt_group *group);
void mqrt_assignment_begin(mqrt_group *group);
/* The process queues that the route of `feed` has now, sorted. Free their `at`. */
mqrt_pqs mqrt_rebalance_offer(mqrt_subscribed_topic *subscription);
/* Makes `taken` the wanted queues of `feed`. */
void mqrt_rebalance_apply(mqrt_subscribed_topic *subscription, const mqrt_pqs *taken);
void mqrt_rebalance_end(mqrt_rebalance *rebalance, bool complete);
/* Ends the round, and starts another after a pause. */
void mqrt_rebalance_retry(mqrt_rebalance *rebalance);
void mqrt_rebalance_at(mqrt_rebalance *rebalance, int64_t epoch_ms);

#endif
