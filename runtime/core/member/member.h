/* This process as a member of one consumer group: what the group's queues need to know about it.
 *
 * Members, subscriptions, sessions and process queues are created on first use and live as long as
 * the core, so a pointer to one is always valid. Everything else belongs to one of them, which
 * cancels its timers and requests before freeing it. */
#ifndef MQRT_CORE_MEMBER_MEMBER_H
#define MQRT_CORE_MEMBER_MEMBER_H

#include "core/client/route.h"
#include "core/member/budget.h"
#include "core/member/job_queue.h"
#include "core/member/version.h"
#include "core/rules/member_list.h"
#include "core/rules/rates.h"
#include "remoting/membership.h"
#include "remoting/wire/record.h"

typedef struct mqrt_member mqrt_member;
typedef struct mqrt_session mqrt_session;
typedef struct mqrt_pq mqrt_pq;

/* What the members of one process share. */
typedef struct mqrt_process {
    mqrt_client client;
    void *owner;
    unsigned news;
    bool is_ready, is_stopping;
    bool has_unsaved_offsets; /* A last commit failed during the stop. */
    mqrt_job_queue policy_jobs;
    mqrt_list marked_queues;      /* See mqrt_pq_mark. */
    mqrt_list marked_dispatchers; /* See mqrt_dispatcher_mark. */
} mqrt_process;

void mqrt_process_announce(mqrt_process *process, mqrt_news news);

/* One topic that the group reads, or has read before a reload. */
typedef struct mqrt_subscription {
    mqrt_member *member;
    mqrt_route *route;
    char *expression;
    bool sql;
    bool is_active; /* The script subscribes to it now, or it is the group's retry topic. */
    bool is_retry;  /* The group's retry topic, or a POP retry topic. */
    /* For a POP retry topic, the topic whose messages it holds; else NULL. It is never active. */
    struct mqrt_subscription *parent;
    bool is_compared;  /* Its filter equals that of the other members, or is allowed to differ. */
    bool was_missing;  /* It was created after this member started, so it has no old messages. */
    bool was_assigned; /* A queue that appears from now on is newer than this member. */
    MQRT_VEC(mqrt_pq *) queues; /* Owned or not, sorted. */
    mqrt_rates rates;

    /* These belong to start/. */
    bool has_offsets;     /* The group is known to have consumed the topic before. */
    bool has_all_offsets; /* Every queue has been found to have an offset. */
    struct mqrt_initial_offsets *initial_offsets;
    struct mqrt_start_time *start_time;
    struct mqrt_start_log *start_log;
} mqrt_subscription;

/* How sessions and queues report to the group above them. group/events.c has the functions. */
typedef struct mqrt_member_events {
    /* The member may have become ready, finished or stopped. */
    void (*progressed)(mqrt_member *member);
    /* Another member holds the lock of a queue that is assigned to this one. */
    void (*lock_refused)(mqrt_member *member);
    /* The result of mqrt_lock_test. A free lock is released, unless this assigns the queue. */
    void (*lock_tested)(mqrt_pq *pq, bool is_free);

    /* The session is about to join again. Returns true if it has begun a request with `rpc`, whose
     * reply the heartbeat must wait for. */
    bool (*rejoining)(mqrt_session *session, mqrt_rpc *rpc, mqrt_rpc_fn *done);
    /* These two come before the session's `was_tried` and `was_joined` are updated. */
    void (*joined)(mqrt_session *session);
    void (*join_failed)(mqrt_session *session);
    void (*heartbeat_accepted)(mqrt_session *session);
    void (*connection_lost)(mqrt_session *session);
    /* The broker has been unreachable for so long that it is no longer expected back. */
    void (*broker_gone)(mqrt_session *session);
    /* The broker has answered whether the group may read the topic. */
    void (*access_checked)(mqrt_session *session, const mqrt_subscription *subscription,
                           bool is_refused);
} mqrt_member_events;

typedef enum mqrt_member_state {
    MQRT_MEMBER_NEW,
    MQRT_MEMBER_JOINED,
    MQRT_MEMBER_HANDING_OVER, /* Stopping: handing its queues over. */
    MQRT_MEMBER_LEAVING,      /* Stopping: unregistering. */
    MQRT_MEMBER_STOPPED,
} mqrt_member_state;

struct mqrt_member {
    /* These never change. */
    mqrt_process *process;
    mqrt_client *client;
    mqrt_env *env;
    const mqrt_member_events *events;
    size_t index;
    char *name; /* The group's. When peeking, the name under which it pulls. */
    char *retry_topic;
    mqrt_mode mode;
    mqrt_order order;
    const struct mqrt_offset_store *offset_store;
    struct mqrt_commit_round *commit_round;
    struct mqrt_dispatcher *dispatcher;
    mqrt_job_queue *worker_jobs; /* The dispatcher's. */
    struct mqrt_failures *failures;

    mqrt_member_state state;
    mqrt_version *version; /* The current one. */
    mqrt_versions versions;
    MQRT_VEC(mqrt_subscription *) subscriptions; /* By topic. */
    int64_t subscription_version;                /* In epoch milliseconds. */
    MQRT_VEC(mqrt_session *) sessions;
    mqrt_member_list members;
    bool is_admitted;           /* It has rebalanced as the only live member with its id. */
    int64_t id_wanted_until_ms; /* Until then, another process counts as waiting for this id. */

    mqrt_list queues;            /* The process queues that it owns. */
    mqrt_list abandoned_fetches; /* See source/fetcher.h. */
    mqrt_budget budget;
    size_t look_ahead; /* For the breaker, each queue should buffer this many messages. */
    bool is_paused;
    int64_t paused_ms;     /* When it was last paused. */
    int64_t wait_until_ms; /* A handler has asked that no queue start a message until then. */
    int64_t busy_ms;       /* When it last had something to do. */
};

/* NULL if the group has never subscribed to `topic`. */
mqrt_subscription *mqrt_member_subscription(const mqrt_member *member, const char *topic);

/* The cluster cannot do what the script asks. This ends a process that has not yet been ready. */
void mqrt_member_refuse(mqrt_member *member, const char *what, const char *why);

/* The active subscriptions, as a heartbeat states them. The caller frees their `at`. */
mqrt_filters mqrt_member_filters(const mqrt_member *member);
mqrt_filter mqrt_subscription_filter(const mqrt_subscription *subscription);

/* Applies the filter to a message from the broker, which compares only the hashes of tags. */
bool mqrt_subscription_matches(const mqrt_subscription *subscription, const mqrt_record *record);

/* True if its route must be kept up to date. */
static inline bool mqrt_subscription_needs_route(const mqrt_subscription *subscription)
{
    return subscription->is_active || (subscription->parent && subscription->parent->is_active);
}

/* True if the script subscribes to it. */
static inline bool mqrt_subscription_is_scripted(const mqrt_subscription *subscription)
{
    return subscription->is_active && !subscription->is_retry;
}

static inline const mqrt_group_config *mqrt_member_config(const mqrt_member *member)
{
    return &member->version->config;
}

/* True if the members share the queues, and the broker keeps their locks and retries. */
static inline bool mqrt_member_is_clustering(const mqrt_member *member)
{
    return member->mode == MQRT_CLUSTERING;
}

/* See queue/lock.h. */
static inline mqrt_locking mqrt_member_locking(const mqrt_member *member)
{
    if (!mqrt_member_is_clustering(member))
        return MQRT_LOCKING_UNKNOWN;
    return member->order == MQRT_UNORDERED ? MQRT_LOCKS_AS_RETRY_TOPIC : MQRT_LOCKS_AS_GROUP;
}

/* Restarts the time that mqrt_core_idle_ms counts. */
static inline void mqrt_member_note_activity(mqrt_member *member)
{
    member->busy_ms = member->env->now_ms;
}

#endif
