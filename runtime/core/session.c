#include "core/session.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "remoting/wire/sql.h"
#include "remoting/wire/tags.h"

enum {
    HEARTBEAT_INTERVAL_MS = 30000,
    EXTRA_HEARTBEAT_DELAY_MS = 100,
    UNREGISTER_TIMEOUT_MS = 1000,
    /* A broker that has been out of reach and out of every route for this long is gone. */
    TIMEOUT_MS = 10 * 60 * 1000,
    /* A subscription of this version replaces none that the broker has. */
    LOWEST_VERSION = 1,
    /* With "%RETRY%" before it, the name must fit a topic's 127. */
    MAX_GROUP_BYTES = 120,
    VERSION_5_3_3 = 479,
};

static void on_timer(mqrt_timer *timer);

mqrt_session *mqrt_session_at(mqrt_group *group, mqrt_broker *broker)
{
    MQRT_EACH (session, group->sessions)
        if (session->broker == broker)
            return session;
    mqrt_session *session = MQRT_NEW(mqrt_session);
    session->group = group;
    session->broker = broker;
    MQRT_PUSH(group->sessions, session);
    return session;
}

void mqrt_session_free(mqrt_session *session)
{
    mqrt_locker_deinit(&session->locker);
    MQRT_EACH (access, session->accesses)
        mqrt_access_free(access);
    free(session->accesses.at);
    free(session->first_commits.at);
    free(session);
}

/* ---- The heartbeat's body ---- */

static void write_subscription(mqrt_buf *json, const mqrt_subscribed_topic *subscription)
{
    mqrt_str tags = mqrt_str_of(subscription->expression), tag;
    if (subscription->sql || mqrt_tags_match_all(tags))
        tags = (mqrt_str){0};

    mqrt_json_write(json, "{'topic':%s,'subString':%s,'expressionType':%s,'subVersion':%l,",
                    subscription->route->topic, subscription->expression,
                    subscription->sql ? "SQL92" : "TAG",
                    subscription->compared ? subscription->group->subscribed_epoch_ms
                                           : (int64_t)LOWEST_VERSION);
    mqrt_json_write(json, "'classFilterMode':false,'tagsSet':[");
    for (mqrt_str rest = tags; rest.at && mqrt_tags_next(&rest, &tag);)
        mqrt_json_write(json, "%,%S", tag);
    mqrt_json_write(json, "],'codeSet':[");
    for (mqrt_str rest = tags; rest.at && mqrt_tags_next(&rest, &tag);)
        mqrt_json_write(json, "%,%d", mqrt_tag_code(tag));
    mqrt_json_write(json, "]}");
}

void mqrt_session_write_subscriptions(mqrt_buf *json, const mqrt_group *group)
{
    mqrt_json_write(json, "[");
    MQRT_EACH (subscription, group->subscriptions) {
        if (subscription->subscribed) {
            mqrt_json_write(json, "%,");
            write_subscription(json, subscription);
        }
    }
    mqrt_json_write(json, "]");
}

const char *mqrt_session_consume_type(const mqrt_group *group)
{
    return group->tuning.polled ? "CONSUME_ACTIVELY" : "CONSUME_PASSIVELY";
}

static void write_heartbeat(mqrt_buf *json, const mqrt_group *group)
{
    mqrt_json_write(json, "{'clientID':%s,'producerDataSet':[],'consumerDataSet':[{",
                    group->core->id);
    mqrt_json_write(
        json, "'groupName':%s,'consumeType':%s,'messageModel':%s,'consumeFromWhere':%s,",
        group->name, mqrt_session_consume_type(group),
        mqrt_group_is_clustered(group) ? "CLUSTERING" : "BROADCASTING",
        group->tuning.from_first ? "CONSUME_FROM_FIRST_OFFSET" : "CONSUME_FROM_LAST_OFFSET");
    mqrt_json_write(json, "'unitMode':false,'subscriptionDataSet':");
    mqrt_session_write_subscriptions(json, group);
    mqrt_json_write(json, "}]}");
}

/* ---- Joining ---- */

/* With each heartbeat the offsets are stated again: a commit that had timed out, ours or an earlier
 * owner's, may have landed since and set one back. */
static void refresh_queues(mqrt_session *session)
{
    MQRT_LIST_EACH (pq, session->held, mqrt_pq, in_session) {
        if (mqrt_group_is_clustered(session->group))
            mqrt_commit_repeat(pq);
        mqrt_pq_step(pq);
    }
}

/* The route of some subscribed topic that the broker serves, or NULL. */
static mqrt_route *route_through(const mqrt_session *session)
{
    MQRT_EACH (subscription, session->group->subscriptions)
        if (subscription->subscribed && mqrt_route_find(subscription->route, session->broker))
            return subscription->route;
    return NULL;
}

/* A broker that is out of reach may have moved, or left a replica in charge. */
static void look_for_broker(const mqrt_session *session)
{
    mqrt_route *route = route_through(session);
    if (route)
        mqrt_route_refresh_later(route);
    MQRT_LIST_EACH (pq, session->held, mqrt_pq, in_session)
        mqrt_route_refresh_later(pq->subscription->route);
}

static void end_first_attempt(mqrt_session *session)
{
    if (!session->tried)
        mqrt_rebalance_request(&session->group->rebalance);
    session->tried = true;
}

static void give_up(mqrt_session *session)
{
    mqrt_say(session->group->core, MQRT_WARN, "%s: no longer waiting for %s to come back",
             session->group->name, session->broker->name);
    session->state = MQRT_SESSION_NONE;
    session->rejoining = false;
    MQRT_LIST_EACH (pq, session->held, mqrt_pq, in_session)
        mqrt_pq_want(pq, false);
}

static void try_again(mqrt_session *session)
{
    mqrt_core *core = session->group->core;
    end_first_attempt(session);
    mqrt_admission_conclude(session->group);
    mqrt_group_check_progress(session->group);
    if (mqrt_session_is_away(session) && core->now_ms - session->away_since_ms > TIMEOUT_MS &&
        !route_through(session)) {
        give_up(session);
        return;
    }
    look_for_broker(session);
    int64_t pause_ms = mqrt_backoff(&session->backoff_ms);
    mqrt_after(core, &session->timer, MQRT_MIN(pause_ms, MQRT_RECONNECT_MAX_MS), on_timer);
}

static void become_joined(mqrt_session *session)
{
    mqrt_group *group = session->group;
    session->state = MQRT_SESSION_JOINED;
    session->joined_ms = group->core->now_ms;
    if (session->rejoining) {
        mqrt_say(group->core, MQRT_INFO, "%s: reconnected to %s", group->name,
                 session->broker->name);
        mqrt_rebalance_freeze(&group->rebalance);
    } else {
        mqrt_rebalance_request(&group->rebalance);
    }
    /* A broker that we could not reach at first may be coming back from a restart too. */
    if (session->tried)
        mqrt_locker_reconnected(&session->locker);
    session->rejoining = false;
    session->tried = true;
    mqrt_locker_schedule(&session->locker);
    MQRT_EACH (subscription, group->subscriptions)
        mqrt_start_time_share(subscription);

    mqrt_subscribed_topic *retries = mqrt_group_subscription(group, group->retry_topic);
    if (retries && retries->subscribed && !mqrt_route_find(retries->route, session->broker))
        mqrt_route_refresh(retries->route);
}

void mqrt_session_continue(mqrt_session *session, int64_t delay_ms)
{
    mqrt_after(session->group->core, &session->timer, delay_ms, on_timer);
}

void mqrt_session_succeed(mqrt_session *session)
{
    bool is_current = session->announced_epoch_ms == session->group->subscribed_epoch_ms;
    session->backoff_ms = 0;
    mqrt_session_continue(session, is_current ? HEARTBEAT_INTERVAL_MS : 0);
    if (is_current && !mqrt_session_is_joined(session))
        become_joined(session);
    refresh_queues(session);
}

void mqrt_session_fail(mqrt_session *session, const mqrt_reply *reply)
{
    mqrt_group *group = session->group;
    mqrt_complain(group->core, mqrt_reply_is_refusal(reply) ? MQRT_ERROR : MQRT_WARN,
                  "%s: cannot join at %s, and will try again: %s", group->name,
                  session->broker->name, mqrt_reply_explain(reply));
    try_again(session);
}

/* Older brokers let such a group join, and then refuse its retries and dead letters. */
static bool is_name_too_long(const mqrt_group *group, int32_t version)
{
    return strlen(group->name) > MAX_GROUP_BYTES &&
           (mqrt_group_is_clustered(group) || version > VERSION_5_3_3);
}

static void on_heartbeat(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_session *session = MQRT_OWNER(rpc, mqrt_session, rpc);
    if (is_name_too_long(session->group, reply->peer->version)) {
        char *why = mqrt_format("it has %zu bytes, with any namespace, and RocketMQ's limit is %d",
                                strlen(session->group->name), MAX_GROUP_BYTES);
        mqrt_group_refuse(session->group, "the group's name is too long", why);
        free(why);
        try_again(session);
    } else if (reply->code != MQRT_SUCCESS) {
        mqrt_session_fail(session, reply);
    } else if (!mqrt_admission_confirm(session)) {
        mqrt_session_succeed(session);
    }
}

/* The next SQL92 filter that the broker has not seen, or NULL. It would take a malformed one in a
 * pull as matching everything. */
static const mqrt_subscribed_topic *unchecked_filter(mqrt_session *session)
{
    for (; session->filters_checked < session->group->subscriptions.count;
         session->filters_checked++) {
        const mqrt_subscribed_topic *subscription =
            session->group->subscriptions.at[session->filters_checked];
        if (subscription->subscribed && subscription->sql)
            return subscription;
    }
    return NULL;
}

/* Why the filter is of no use, for the caller to free; or NULL. */
static char *filter_fault(const mqrt_subscribed_topic *subscription, const mqrt_reply *reply)
{
    mqrt_str ignored = {0};
    if (reply->code == MQRT_SUCCESS)
        mqrt_sql_check(mqrt_str_of(subscription->expression),
                       reply->frame->version < MQRT_VERSION_5, &ignored);
    if (ignored.size)
        return mqrt_format("this broker would ignore \"%.*s\"", MQRT_STR_ARGS(ignored));
    if (reply->code == MQRT_BAD_FILTER)
        return mqrt_strdup(mqrt_reply_explain(reply));
    if (reply->code == MQRT_SYSTEM_ERROR && mqrt_str_has(reply->frame->remark, "SQL92"))
        return mqrt_format("it needs enablePropertyFilter=true; %s", mqrt_reply_explain(reply));
    return NULL;
}

static void on_filter_checked(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_session *session = MQRT_OWNER(rpc, mqrt_session, rpc);
    const mqrt_subscribed_topic *subscription = unchecked_filter(session);
    char *fault = filter_fault(subscription, reply);
    if (fault) {
        char *what =
            mqrt_format("the SQL92 filter of %s cannot be used", subscription->route->topic);
        mqrt_group_refuse(session->group, what, fault);
        free(what);
        free(fault);
        try_again(session);
    } else if (reply->code == MQRT_SUCCESS) {
        session->filters_checked++;
        on_timer(&session->timer);
    } else {
        mqrt_session_fail(session, reply);
    }
}

static void on_timer(mqrt_timer *timer)
{
    mqrt_session *session = MQRT_OWNER(timer, mqrt_session, timer);
    mqrt_group *group = session->group;
    if (mqrt_rpc_is_busy(&session->rpc))
        return;
    session->peer = session->broker->peer;
    session->announced_epoch_ms = group->subscribed_epoch_ms;

    mqrt_buf body = {0};
    const mqrt_subscribed_topic *subscription = unchecked_filter(session);
    if (subscription) {
        mqrt_json_write(&body, "{'clientId':%s,'group':%s,'subscriptionData':", group->core->id,
                        group->name);
        write_subscription(&body, subscription);
        mqrt_json_write(&body, "}");
        mqrt_rpc_post(&session->rpc, session->peer, MQRT_REQ_CHECK_FILTER, &body,
                      on_filter_checked);
    } else if (group->mode == MQRT_PEEK) {
        mqrt_session_succeed(session);
    } else if (!mqrt_admission_check(session)) {
        write_heartbeat(&body, group);
        mqrt_rpc_post(&session->rpc, session->peer, MQRT_REQ_HEARTBEAT, &body, on_heartbeat);
    }
}

static void start_joining(mqrt_session *session)
{
    mqrt_core *core = session->group->core;
    session->state = MQRT_SESSION_JOINING;
    session->away_since_ms = core->now_ms;
    mqrt_after(core, &session->timer, 0, on_timer);
}

void mqrt_session_join(mqrt_session *session)
{
    if (session->state == MQRT_SESSION_NONE && session->broker->peer)
        start_joining(session);
    else if (mqrt_session_is_joined(session) && session->peer != session->broker->peer)
        on_timer(&session->timer);
}

bool mqrt_session_serves(mqrt_session *session, const mqrt_subscribed_topic *subscription)
{
    bool is_compared = subscription->compared || session->admission.step == MQRT_ADMISSION_PASSED;
    return mqrt_session_is_joined(session) && is_compared &&
           (!subscription->sql ||
            session->filters_checked == session->group->subscriptions.count) &&
           mqrt_access_allows(session, subscription);
}

void mqrt_session_heartbeat_soon(mqrt_session *session)
{
    if (mqrt_session_is_joined(session))
        mqrt_within(session->group->core, &session->timer, EXTRA_HEARTBEAT_DELAY_MS, on_timer);
}

void mqrt_session_resubscribe(mqrt_session *session)
{
    if (session->state == MQRT_SESSION_NONE)
        return;
    mqrt_rpc_cancel(&session->rpc);
    session->filters_checked = 0;
    session->admission.step = MQRT_ADMISSION_FIRST_CHECK;
    mqrt_session_continue(session, 0);
}

void mqrt_session_disconnected(mqrt_session *session, const char *why)
{
    mqrt_group *group = session->group;
    if (!mqrt_session_is_joined(session) || group->mode == MQRT_PEEK)
        return;
    mqrt_complain(group->core, MQRT_WARN, "%s: lost the connection to %s (%s: %s); reconnecting",
                  group->name, session->broker->name, session->peer->address, why);
    start_joining(session);
    /* A broker that accepts us and hangs up at once must not be met with a storm. */
    if (group->core->now_ms - session->joined_ms < MQRT_RECONNECT_MAX_MS)
        mqrt_after(group->core, &session->timer, MQRT_RECONNECT_MAX_MS, on_timer);
    session->rejoining = true;

    /* It may come back having forgotten its locks and its latest commits. */
    session->first_commits.count = 0;
    MQRT_LIST_EACH (pq, session->held, mqrt_pq, in_session) {
        mqrt_lease_distrust(&pq->lease);
        pq->committer.is_uncertain = true;
        pq->fetcher.at_end = pq->fetcher.at_bound;
    }
}

/* ---- Leaving ---- */

static void on_unregistered(mqrt_rpc *rpc, mqrt_reply *reply)
{
    (void)reply; /* Closing the connection does the same. */
    mqrt_session *session = MQRT_OWNER(rpc, mqrt_session, rpc);
    session->state = MQRT_SESSION_NONE;
    mqrt_group_check_progress(session->group);
}

void mqrt_session_leave(mqrt_session *session)
{
    mqrt_group *group = session->group;
    mqrt_rpc_cancel(&session->rpc);
    mqrt_cancel(group->core, &session->timer);
    if (!session->peer || !session->peer->open || group->mode == MQRT_PEEK) {
        session->state = MQRT_SESSION_NONE;
        return;
    }
    session->state = MQRT_SESSION_LEAVING;
    mqrt_frame request = {.code = MQRT_REQ_UNREGISTER};
    mqrt_frame_set(&request, "clientID", group->core->id);
    mqrt_frame_set(&request, "consumerGroup", group->name);
    mqrt_rpc_send(&session->rpc, session->peer, &request, UNREGISTER_TIMEOUT_MS, on_unregistered);
}
