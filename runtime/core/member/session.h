/* A group's membership at one broker, kept alive by heartbeats. The broker ties it to the
 * connection, so it is renewed after every reconnection. Pulls, commits and locks wait until the
 * session is joined. */
#ifndef MQRT_CORE_MEMBER_SESSION_H
#define MQRT_CORE_MEMBER_SESSION_H

#include "core/member/admission.h"

/* The longest pause between attempts to reach a broker. */
enum { MQRT_RECONNECT_MAX_MS = 400 };
/* After a broker's restart, its former members get this long to rejoin. */
enum { MQRT_REJOIN_MS = 3 * MQRT_RECONNECT_MAX_MS };

typedef enum mqrt_session_state {
    MQRT_SESSION_NONE,
    MQRT_SESSION_JOINING,
    MQRT_SESSION_JOINED,
    MQRT_SESSION_LEAVING,
} mqrt_session_state;

struct mqrt_session {
    mqrt_member *member;
    mqrt_broker *broker;
    mqrt_peer *peer; /* Where the last heartbeat went. */
    mqrt_session_state state;
    bool was_tried;    /* A first attempt to join has ended, successfully or not. */
    bool was_joined;   /* It is joining again, after losing its connection. */
    bool must_reclaim; /* It has lost its connection, and has not yet asked for its locks again. */
    int64_t joined_ms, joining_since_ms;
    int64_t sent_version;   /* The subscription version of the last heartbeat. */
    size_t filters_checked; /* How many subscriptions' filters this broker has accepted. */
    mqrt_admission admission;

    mqrt_rpc rpc;
    mqrt_timer timer;
    int64_t backoff_ms;
    mqrt_timer watch; /* These two are used only behind a proxy. */
    mqrt_rpc ping;

    /* These belong to other files. */
    mqrt_list queues; /* The process queues on this broker that the member owns. */
    MQRT_VEC(struct mqrt_access *) accesses;
    struct mqrt_locker *locker;
    struct mqrt_first_commits *first_commits;
};

/* Finds or adds it. */
mqrt_session *mqrt_session_at(mqrt_member *member, mqrt_broker *broker);

/* Joins, unless it has begun to, and stays joined. */
void mqrt_session_join(mqrt_session *session);
void mqrt_session_leave(mqrt_session *session);

/* The member's subscriptions have changed. */
void mqrt_session_resubscribe(mqrt_session *session);

/* True if the session is joined, and the subscription's filter has passed the checks. */
bool mqrt_session_has_accepted(const mqrt_session *session, const mqrt_subscription *subscription);

/* `peer` seems not to know this member: sends it a heartbeat soon. */
void mqrt_sessions_heartbeat_soon(mqrt_member *member, const mqrt_peer *peer);
void mqrt_sessions_disconnected(mqrt_member *member, const mqrt_peer *peer, const char *why);

/* Makes the brokers replace their copy of the subscriptions, which has `version`, with ours. */
void mqrt_sessions_replace_subscriptions(mqrt_member *member, int64_t version);

/* True if the broker has queues of `subscription`; with NULL, of any topic of the script. */
bool mqrt_session_has_topic(const mqrt_session *session, const mqrt_subscription *subscription);

/* The session that all members ask about the group: the first by broker name that is reachable and
 * has the topic, as above. NULL if there is none, or if that one has not joined yet. */
mqrt_session *mqrt_sessions_coordinator(const mqrt_member *member,
                                        const mqrt_subscription *subscription);

/* For admission.c, whose checks are steps of joining. */
void mqrt_session_continue(mqrt_session *session, int64_t delay_ms); /* Takes the next step. */
void mqrt_session_succeed(mqrt_session *session);                    /* That was the last step. */
void mqrt_session_fail(mqrt_session *session, const mqrt_reply *reply); /* Logs, and tries again. */

static inline bool mqrt_session_is_joined(const mqrt_session *session)
{
    return session->state == MQRT_SESSION_JOINED;
}

/* True if the broker cannot be used now, but is expected to become usable. */
static inline bool mqrt_session_is_joining(const mqrt_session *session)
{
    return session->state == MQRT_SESSION_JOINING;
}

static inline bool mqrt_session_is_in_first_attempt(const mqrt_session *session)
{
    return mqrt_session_is_joining(session) && !session->was_tried;
}

/* For a request that only makes sense where the heartbeat went. */
static inline mqrt_target mqrt_session_target(const mqrt_session *session)
{
    return (mqrt_target){.peer = session->peer, .broker = session->broker->name};
}

#endif
