/* This process as a member of one consumer group. */
#ifndef MQRT_GROUP_H
#define MQRT_GROUP_H

#include "core/commit.h"
#include "core/dispatcher.h"
#include "core/fetcher.h"
#include "core/rebalance.h"
#include "core/start_log.h"

/* One topic as the group consumes it. */
struct mqrt_subscribed_topic {
    mqrt_group *group;
    mqrt_route *route;
    mqrt_subscribed_topic
        *origin; /* The feed whose pop retry these are, or NULL. They are never subscribed. */
    char *expression;
    bool sql;
    bool is_retry;
    bool compared;              /* Its filter is that of the other members, or need not be. */
    bool subscribed;            /* False once a reload has dropped it. */
    bool was_missing;           /* It appeared after we did, so none of it is history to skip. */
    bool was_assigned;          /* So a queue heard of from now on is newer than this member. */
    bool has_offsets;           /* The group is known to have consumed it before. */
    bool has_all_offsets;       /* A initial offsets has found one for each queue. */
    int64_t found_new_ms;       /* When a initial offsets first found none, or 0. */
    MQRT_VEC(mqrt_pq *) queues; /* Ours or not, sorted. */
    struct mqrt_initial_offsets *initial_offsets;
    mqrt_start_time start_time;
    mqrt_start_log start_log;
};

typedef enum mqrt_group_state {
    MQRT_GROUP_NEW,
    MQRT_GROUP_JOINED,
    MQRT_GROUP_ROUTING,      /* Stopping: seeing whether a master has come back. */
    MQRT_GROUP_HANDING_OVER, /* Stopping: handing its queues over. */
    MQRT_GROUP_LEAVING,      /* Stopping: unregistering. */
    MQRT_GROUP_STOPPED,
} mqrt_group_state;

struct mqrt_group {
    mqrt_core *core;
    size_t index;
    char *name; /* The one that it pulls under, when peeking. */
    char *retry_topic;
    mqrt_mode mode;
    mqrt_order order;
    mqrt_tuning tuning;
    mqrt_group_state state;
    bool admitted; /* It has rebalanced as the only live member with its id. */
    int64_t subscribed_epoch_ms;
    int64_t routing_until_ms;
    int64_t waiter_until_ms; /* Until then, another process counts as waiting for our id. */
    int64_t busy_ms;         /* When it last had something to do. */

    MQRT_VEC(mqrt_subscribed_topic *) subscriptions; /* By topic. */
    MQRT_VEC(mqrt_session *) sessions;
    mqrt_list held; /* The process queues that are not idle. */
    mqrt_timer review;

    mqrt_rebalance rebalance;
    mqrt_pull_queue pulls;
    mqrt_dispatcher dispatcher;
    mqrt_commit_round commits;
};

void mqrt_group_free(mqrt_group *group);
void mqrt_group_stop(mqrt_group *group);

/* NULL if the core has no such group, or only peeks under that name. */
mqrt_group *mqrt_group_named(mqrt_core *core, mqrt_str name);

/* NULL if the group never subscribed to `topic`. */
mqrt_subscribed_topic *mqrt_group_subscription(const mqrt_group *group, const char *topic);

/* Whether a message that passed the broker passes the filter: brokers compare only hashes of tags.
 */
bool mqrt_subscription_wants(const mqrt_subscribed_topic *subscription, const mqrt_record *record);

/* Has the brokers replace their copy of the subscriptions, which has that version, with ours. */
void mqrt_group_resend_subscriptions(mqrt_group *group, int64_t version);

/* A look-up of `route` has ended. It may be none of this group's. */
void mqrt_group_routed(mqrt_group *group, mqrt_route *route, bool changed);
/* `peer` has answered that it does not know some group or subscription. */
void mqrt_group_unknown_at(mqrt_group *group, const mqrt_peer *peer);
void mqrt_group_disconnected(mqrt_group *group, const mqrt_peer *peer, const char *why);

/* Soon sees whether a stop can go on, or the group is ready or has finished. */
void mqrt_group_check_progress(mqrt_group *group);

/* The cluster cannot do what the script asks. That ends a process that has not yet been ready. */
void mqrt_group_refuse(mqrt_group *group, const char *what, const char *why);

bool mqrt_group_is_ready(const mqrt_group *group);
bool mqrt_group_is_idle(const mqrt_group *group);
bool mqrt_group_is_finished(const mqrt_group *group);

/* Whether its route is of use. */
static inline bool mqrt_subscription_is_followed(const mqrt_subscribed_topic *subscription)
{
    return subscription->subscribed || (subscription->origin && subscription->origin->subscribed);
}

/* Whether the broker keeps its offsets, locks and retries. */
static inline bool mqrt_group_is_clustered(const mqrt_group *group)
{
    return group->mode == MQRT_CLUSTERING;
}

#endif
