/* A group's membership at one broker. The broker ties it to the connection, so it is renewed after
 * every reconnect. Pulls, commits and locks wait until the session is joined. */
#ifndef MQRT_SESSION_H
#define MQRT_SESSION_H

#include "core/access.h"
#include "core/admission.h"
#include "core/commit.h"
#include "core/locker.h"

typedef enum mqrt_session_state {
    MQRT_SESSION_NONE,
    MQRT_SESSION_JOINING,
    MQRT_SESSION_JOINED,
    MQRT_SESSION_LEAVING,
} mqrt_session_state;

struct mqrt_session {
    mqrt_group *group;
    mqrt_broker *broker;
    mqrt_peer *peer; /* Where the last heartbeat went. */
    mqrt_session_state state;
    bool tried;     /* A first attempt to join has ended, well or not. */
    bool rejoining; /* It was joined, and lost its connection. */
    int64_t joined_ms;
    int64_t away_since_ms;      /* While joining. */
    int64_t announced_epoch_ms; /* The subscriptions that the last heartbeat carried. */
    size_t filters_checked;     /* Feeds, from the first, that this broker has no quarrel with. */

    mqrt_rpc rpc;
    mqrt_timer timer;
    int64_t backoff_ms;

    mqrt_list held; /* The group's process queues on this broker that are not idle. */
    mqrt_admission admission;
    MQRT_VEC(mqrt_access *) accesses;
    mqrt_locker locker;
    MQRT_VEC(mqrt_first_commit) first_commits;
};

mqrt_session *mqrt_session_at(mqrt_group *group, mqrt_broker *broker);
void mqrt_session_free(mqrt_session *session);

/* Joins, if it has not begun to, and stays joined. */
void mqrt_session_join(mqrt_session *session);
void mqrt_session_leave(mqrt_session *session);

/* Whether `feed` may be pulled: the session is joined, its filter has passed the checks, and the
 * broker lets the group read it. */
bool mqrt_session_serves(mqrt_session *session, const mqrt_subscribed_topic *subscription);

/* The broker seems not to know us: sends a heartbeat soon. */
void mqrt_session_heartbeat_soon(mqrt_session *session);
void mqrt_session_resubscribe(mqrt_session *session);
void mqrt_session_disconnected(mqrt_session *session, const char *why);

/* For admission.c, whose checks are steps of joining: takes the next step after a pause; ends the
 * last step; logs a step's failure, and tries again. */
void mqrt_session_continue(mqrt_session *session, int64_t delay_ms);
void mqrt_session_succeed(mqrt_session *session);
void mqrt_session_fail(mqrt_session *session, const mqrt_reply *reply);

static inline bool mqrt_session_is_joined(const mqrt_session *session)
{
    return session->state == MQRT_SESSION_JOINED;
}

/* Whether the broker is out of reach, and still expected back. */
static inline bool mqrt_session_is_away(const mqrt_session *session)
{
    return session->state == MQRT_SESSION_JOINING;
}

/* Append parts of a heartbeat, as JSON. */
void mqrt_session_write_subscriptions(mqrt_buf *json, const mqrt_group *group);
const char *mqrt_session_consume_type(const mqrt_group *group);

#endif
