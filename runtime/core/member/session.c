#include "core/member/session.h"

#include "remoting/resender.h"

enum {
    HEARTBEAT_INTERVAL_MS = 30000,
    EXTRA_HEARTBEAT_DELAY_MS = 100,
    UNREGISTER_TIMEOUT_MS = 1000,
    RECENT_REPLY_MS = 100,
    WATCH_INTERVAL_MS = 1000,
    LONGEST_PAUSE_MS = 3000, /* In a longer one, a broker could restart unnoticed. */
    /* A broker is gone once it has been unreachable for this long, and is in no route. */
    GIVE_UP_MS = 10 * 60 * 1000,
};

static void take_next_step(mqrt_timer *timer);

mqrt_session *mqrt_session_at(mqrt_member *member, mqrt_broker *broker)
{
    MQRT_EACH (session, member->sessions)
        if (session->broker == broker)
            return session;
    mqrt_session *session = MQRT_NEW(mqrt_session);
    session->member = member;
    session->broker = broker;
    MQRT_PUSH(member->sessions, session);
    return session;
}

/* ---- Watching a broker behind a proxy ---- */

static void ping(mqrt_session *session, mqrt_rpc *rpc, mqrt_rpc_fn *done)
{
    const mqrt_member *member = session->member;
    mqrt_ping_request request = {member->name, member->retry_topic};
    mqrt_rpc_ping(rpc, mqrt_session_target(session), &request, done);
}

static void on_pinged(mqrt_rpc *rpc, mqrt_reply *reply)
{
    (void)rpc; /* A failure ends the connection, and is handled there. */
    (void)reply;
}

static void watch(mqrt_timer *timer)
{
    mqrt_session *session = MQRT_OWNER(timer, mqrt_session, watch);
    if (!mqrt_session_is_joined(session) || !mqrt_peer_is_relayed(session->peer))
        return;
    bool was_paused = session->member->env->now_ms - timer->due > LONGEST_PAUSE_MS;
    mqrt_after(session->member->env, timer, WATCH_INTERVAL_MS, watch);
    if (was_paused)
        mqrt_peer_close(session->peer, "this process has been paused");
    else if (!mqrt_rpc_is_busy(&session->ping) && mqrt_peer_needs_ping(session->peer))
        ping(session, &session->ping, on_pinged);
}

/* ---- The end of an attempt to join ---- */

void mqrt_session_continue(mqrt_session *session, int64_t delay_ms)
{
    mqrt_after(session->member->env, &session->timer, delay_ms, take_next_step);
}

/* The route of some active subscription that has the broker, or NULL. */
static mqrt_route *any_route(const mqrt_session *session)
{
    MQRT_EACH (subscription, session->member->subscriptions)
        if (subscription->is_active && mqrt_route_find(subscription->route, session->broker))
            return subscription->route;
    return NULL;
}

static void give_up(mqrt_session *session)
{
    mqrt_member *member = session->member;
    mqrt_log(member->env, MQRT_WARN, "%s: no longer waiting for %s to come back", member->name,
             session->broker->name);
    session->state = MQRT_SESSION_NONE;
    session->was_joined = false;
    member->events->broker_gone(session);
}

static void try_again(mqrt_session *session)
{
    mqrt_member *member = session->member;
    member->events->join_failed(session);
    session->was_tried = true;
    mqrt_admission_conclude(member);

    /* An unreachable broker may have moved, or a replica may serve it now. */
    mqrt_route *route = any_route(session);
    if (route) {
        mqrt_route_refresh_later(route);
    } else if (mqrt_session_is_joining(session) &&
               member->env->now_ms - session->joining_since_ms > GIVE_UP_MS) {
        give_up(session);
        return;
    }
    int64_t pause_ms = mqrt_backoff(&session->backoff_ms);
    mqrt_session_continue(session, MQRT_MIN(pause_ms, MQRT_RECONNECT_MAX_MS));
}

void mqrt_session_fail(mqrt_session *session, const mqrt_reply *reply)
{
    mqrt_log_failure(reply, "%s: cannot join at %s", session->member->name, session->broker->name);
    try_again(session);
}

static void become_joined(mqrt_session *session)
{
    mqrt_member *member = session->member;
    session->state = MQRT_SESSION_JOINED;
    session->joined_ms = member->env->now_ms;
    if (session->was_joined)
        mqrt_log(member->env, MQRT_INFO, "%s: reconnected to %s", member->name,
                 session->broker->name);
    member->events->joined(session);
    session->was_joined = false;
    session->was_tried = true;
    if (member->mode != MQRT_PEEK && mqrt_peer_is_relayed(session->peer))
        mqrt_after(member->env, &session->watch, WATCH_INTERVAL_MS, watch);
}

void mqrt_session_succeed(mqrt_session *session)
{
    bool is_current = session->sent_version == session->member->subscription_version;
    session->backoff_ms = 0;
    mqrt_session_continue(session, is_current ? HEARTBEAT_INTERVAL_MS : 0);
    if (is_current && !mqrt_session_is_joined(session))
        become_joined(session);
    session->member->events->heartbeat_accepted(session);
}

/* ---- The steps: check the filters, pass admission, reclaim the locks, send the heartbeat ---- */

static void on_heartbeat(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_session *session = MQRT_OWNER(rpc, mqrt_session, rpc);
    mqrt_member *member = session->member;
    if (mqrt_group_name_is_too_long(reply->peer, member->name,
                                    !mqrt_member_is_clustering(member))) {
        char *why = mqrt_format("it has %zu bytes, with any namespace, and RocketMQ's limit is %d",
                                strlen(member->name), MQRT_GROUP_MAX_BYTES);
        mqrt_member_refuse(member, "the group's name is too long", why);
        free(why);
        try_again(session);
    } else if (reply->status != MQRT_REPLY_OK) {
        mqrt_session_fail(session, reply);
    } else if (!mqrt_admission_after_heartbeat(session)) {
        mqrt_session_succeed(session);
    }
}

static void send_heartbeat(mqrt_session *session)
{
    const mqrt_member *member = session->member;
    mqrt_heartbeat_request request = {
        .group = member->name,
        .client_id = member->client->id,
        .locking = mqrt_member_locking(member),
        .is_broadcasting = !mqrt_member_is_clustering(member),
        .is_polled = mqrt_member_config(member)->polled,
        .from_first = mqrt_member_config(member)->from_first,
        .filters = mqrt_member_filters(member),
    };
    mqrt_rpc_heartbeat(&session->rpc, mqrt_session_target(session), &request, on_heartbeat);
    free(request.filters.at);
}

/* Whether the locks were granted is found out after joining, when they are requested again. */
static void on_reclaimed(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_session *session = MQRT_OWNER(rpc, mqrt_session, rpc);
    if (mqrt_reply_is_unanswered(reply)) {
        mqrt_session_fail(session, reply);
        return;
    }
    session->must_reclaim = false;
    send_heartbeat(session);
}

/* The locks come first, so that a new member that sees this one listed cannot take them. */
static void reclaim_and_send_heartbeat(mqrt_session *session)
{
    session->must_reclaim = session->must_reclaim && session->member->events->rejoining(
                                                         session, &session->rpc, on_reclaimed);
    if (!session->must_reclaim)
        send_heartbeat(session);
}

static void on_broker_reached(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_session *session = MQRT_OWNER(rpc, mqrt_session, rpc);
    const mqrt_member *member = session->member;
    if (mqrt_reply_is_unanswered(reply)) {
        mqrt_session_fail(session, reply);
        return;
    }
    reclaim_and_send_heartbeat(session);
    if (reply->retry_topic->is_known)
        mqrt_route_assume(mqrt_route_of(member->client, member->retry_topic), session->broker,
                          reply->retry_topic->has_queue);
}

/* A proxy keeps the heartbeat to itself, so the broker would not create the retry topic. */
static bool must_create_retry_topic(const mqrt_session *session)
{
    const mqrt_member *member = session->member;
    return mqrt_peer_is_relayed(session->peer) && mqrt_member_is_clustering(member) &&
           (!mqrt_session_is_joined(session) ||
            !mqrt_route_has_listed(mqrt_route_of(member->client, member->retry_topic),
                                   session->broker));
}

/* A stalled broker reads a heartbeat when it resumes, even if the connection has ended by then, and
 * lists that member for two minutes. A proxy's reply says nothing of the broker. */
static bool must_ping(const mqrt_session *session)
{
    const mqrt_member *member = session->member;
    return mqrt_peer_is_relayed(session->peer) ||
           (mqrt_member_is_clustering(member) &&
            (!session->peer->open ||
             member->env->now_ms - session->peer->heard_ms > RECENT_REPLY_MS));
}

/* Sends the heartbeat once the broker has shown that it is up. */
static void reach_broker(mqrt_session *session)
{
    if (must_create_retry_topic(session))
        mqrt_rpc_create_retry_topic(&session->rpc, mqrt_session_target(session),
                                    session->member->name, on_broker_reached);
    else if (must_ping(session))
        ping(session, &session->rpc, on_broker_reached);
    else
        reclaim_and_send_heartbeat(session);
}

/* Moves on to the next SQL92 filter that the broker has not accepted, and returns it; or NULL. */
static const mqrt_subscription *next_unchecked_filter(mqrt_session *session)
{
    const mqrt_member *member = session->member;
    for (; session->filters_checked < member->subscriptions.count; session->filters_checked++) {
        const mqrt_subscription *subscription = member->subscriptions.at[session->filters_checked];
        if (subscription->is_active && subscription->sql)
            return subscription;
    }
    return NULL;
}

static void on_filter_checked(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_session *session = MQRT_OWNER(rpc, mqrt_session, rpc);
    const mqrt_subscription *subscription = next_unchecked_filter(session);
    if (reply->status == MQRT_REPLY_BAD_FILTER) {
        char *what =
            mqrt_format("the SQL92 filter of %s cannot be used", subscription->route->topic);
        mqrt_member_refuse(session->member, what, mqrt_reply_explain(reply));
        free(what);
        try_again(session);
    } else if (reply->status == MQRT_REPLY_OK) {
        session->filters_checked++;
        take_next_step(&session->timer);
    } else {
        mqrt_session_fail(session, reply);
    }
}

static void take_next_step(mqrt_timer *timer)
{
    mqrt_session *session = MQRT_OWNER(timer, mqrt_session, timer);
    const mqrt_member *member = session->member;
    if (mqrt_rpc_is_busy(&session->rpc))
        return;
    session->peer = session->broker->peer;
    session->sent_version = member->subscription_version;

    const mqrt_subscription *unchecked = next_unchecked_filter(session);
    if (unchecked) {
        mqrt_check_filter_request request = {member->name, member->client->id,
                                             mqrt_subscription_filter(unchecked)};
        mqrt_rpc_check_filter(&session->rpc, mqrt_session_target(session), &request,
                              on_filter_checked);
    } else if (member->mode == MQRT_PEEK) {
        mqrt_session_succeed(session);
    } else if (!mqrt_admission_begin_check(session)) {
        reach_broker(session);
    }
}

/* ---- Joining and leaving ---- */

static void start_joining(mqrt_session *session, int64_t delay_ms)
{
    session->state = MQRT_SESSION_JOINING;
    session->joining_since_ms = session->member->env->now_ms;
    mqrt_session_continue(session, delay_ms);
}

void mqrt_session_join(mqrt_session *session)
{
    if (session->state == MQRT_SESSION_NONE && session->broker->peer)
        start_joining(session, 0);
    else if (mqrt_session_is_joined(session) && session->peer != session->broker->peer)
        take_next_step(&session->timer);
}

void mqrt_session_resubscribe(mqrt_session *session)
{
    if (session->state == MQRT_SESSION_NONE)
        return;
    mqrt_rpc_cancel(&session->rpc);
    session->filters_checked = 0;
    mqrt_admission_restart(&session->admission);
    mqrt_session_continue(session, 0);
}

static void heartbeat_soon(mqrt_session *session)
{
    if (mqrt_session_is_joined(session))
        mqrt_within(session->member->env, &session->timer, EXTRA_HEARTBEAT_DELAY_MS,
                    take_next_step);
}

void mqrt_sessions_heartbeat_soon(mqrt_member *member, const mqrt_peer *peer)
{
    MQRT_EACH (session, member->sessions)
        if (session->peer == peer)
            heartbeat_soon(session);
}

void mqrt_sessions_replace_subscriptions(mqrt_member *member, int64_t version)
{
    member->subscription_version = MQRT_MAX(member->subscription_version, version) + 1;
    MQRT_EACH (session, member->sessions)
        heartbeat_soon(session);
}

void mqrt_sessions_disconnected(mqrt_member *member, const mqrt_peer *peer, const char *why)
{
    MQRT_EACH (session, member->sessions) {
        if (session->peer != peer || !mqrt_session_is_joined(session) || member->mode == MQRT_PEEK)
            continue;
        mqrt_log_throttled(member->env, MQRT_WARN,
                           "%s: lost the connection to %s (%s: %s); reconnecting", member->name,
                           session->broker->name, peer->address, why);
        /* Do not reconnect in a tight loop to a broker that accepts and then closes at once. */
        bool was_brief = member->env->now_ms - session->joined_ms < MQRT_RECONNECT_MAX_MS;
        start_joining(session, was_brief ? MQRT_RECONNECT_MAX_MS : 0);
        session->was_joined = session->must_reclaim = true;
        member->events->connection_lost(session);
    }
}

static void on_unregistered(mqrt_rpc *rpc, mqrt_reply *reply)
{
    (void)reply; /* After a failure, closing the connection has the same effect. */
    mqrt_session *session = MQRT_OWNER(rpc, mqrt_session, rpc);
    session->state = MQRT_SESSION_NONE;
    session->member->events->progressed(session->member);
}

void mqrt_session_leave(mqrt_session *session)
{
    const mqrt_member *member = session->member;
    mqrt_rpc_cancel(&session->rpc);
    mqrt_cancel(member->env, &session->timer);
    if (!session->peer || !mqrt_peer_carrier(session->peer)->open || member->mode == MQRT_PEEK) {
        session->state = MQRT_SESSION_NONE;
        return;
    }
    session->state = MQRT_SESSION_LEAVING;
    mqrt_target to = mqrt_session_target(session);
    to.timeout_ms = UNREGISTER_TIMEOUT_MS;
    mqrt_rpc_unregister(&session->rpc, to,
                        &(mqrt_unregister_request){member->name, member->client->id},
                        on_unregistered);
}

/* ---- Questions ---- */

bool mqrt_session_has_accepted(const mqrt_session *session, const mqrt_subscription *subscription)
{
    bool is_compared =
        subscription->is_compared || session->admission.step == MQRT_ADMISSION_PASSED;
    return mqrt_session_is_joined(session) && is_compared &&
           (!subscription->sql || session->filters_checked == session->member->subscriptions.count);
}

bool mqrt_session_has_topic(const mqrt_session *session, const mqrt_subscription *subscription)
{
    if (subscription)
        return mqrt_route_find(subscription->route, session->broker);
    MQRT_EACH (each, session->member->subscriptions)
        if (mqrt_subscription_is_scripted(each) && mqrt_route_find(each->route, session->broker))
            return true;
    return false;
}

mqrt_session *mqrt_sessions_coordinator(const mqrt_member *member,
                                        const mqrt_subscription *subscription)
{
    mqrt_session *first = NULL;
    MQRT_EACH (session, member->sessions)
        if ((mqrt_session_is_joined(session) || mqrt_session_is_in_first_attempt(session)) &&
            (!first || mqrt_name_compare(session->broker->name, first->broker->name) < 0) &&
            mqrt_session_has_topic(session, subscription))
            first = session;
    return first && mqrt_session_is_joined(first) ? first : NULL;
}
