#include "core/seat.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "remoting/wire/sql.h"
#include "remoting/wire/tags.h"

enum {
    HEARTBEAT_INTERVAL_MS = 30000,
    REMINDER_DELAY_MS = 100,
    UNREGISTER_TIMEOUT_MS = 1000,
    /* A broker that has been out of reach and out of every route for this long is gone. */
    PATIENCE_MS = 10 * 60 * 1000,
    /* A subscription of this version replaces none that the broker has. */
    LOWEST_VERSION = 1,
    /* With "%RETRY%" before it, the name must fit a topic's 127. */
    MAX_GROUP_BYTES = 120,
    VERSION_5_3_3 = 479,
};

static void on_timer(mqrt_timer *timer);

mqrt_seat *mqrt_seat_at(mqrt_group *group, mqrt_broker *broker)
{
    MQRT_EACH (seat, group->seats)
        if (seat->broker == broker)
            return seat;
    mqrt_seat *seat = MQRT_NEW(mqrt_seat);
    seat->group = group;
    seat->broker = broker;
    MQRT_PUSH(group->seats, seat);
    return seat;
}

void mqrt_seat_free(mqrt_seat *seat)
{
    mqrt_fence_deinit(&seat->fence);
    MQRT_EACH (access, seat->accesses)
        mqrt_access_free(access);
    free(seat->accesses.at);
    free(seat->primers.at);
    free(seat);
}

/* ---- The heartbeat's body ---- */

static void write_subscription(mqrt_buf *json, const mqrt_feed *feed)
{
    mqrt_str tags = mqrt_str_of(feed->expression), tag;
    if (feed->sql || mqrt_tags_match_all(tags))
        tags = (mqrt_str){0};

    mqrt_json_write(json, "{'topic':%s,'subString':%s,'expressionType':%s,'subVersion':%l,",
                    feed->route->topic, feed->expression, feed->sql ? "SQL92" : "TAG",
                    feed->compared ? feed->group->subscribed_epoch_ms : (int64_t)LOWEST_VERSION);
    mqrt_json_write(json, "'classFilterMode':false,'tagsSet':[");
    for (mqrt_str rest = tags; rest.at && mqrt_tags_next(&rest, &tag);)
        mqrt_json_write(json, "%,%S", tag);
    mqrt_json_write(json, "],'codeSet':[");
    for (mqrt_str rest = tags; rest.at && mqrt_tags_next(&rest, &tag);)
        mqrt_json_write(json, "%,%d", mqrt_tag_code(tag));
    mqrt_json_write(json, "]}");
}

void mqrt_seat_write_subscriptions(mqrt_buf *json, const mqrt_group *group)
{
    mqrt_json_write(json, "[");
    MQRT_EACH (feed, group->feeds) {
        if (feed->subscribed) {
            mqrt_json_write(json, "%,");
            write_subscription(json, feed);
        }
    }
    mqrt_json_write(json, "]");
}

const char *mqrt_seat_consume_type(const mqrt_group *group)
{
    return group->tuning.polled ? "CONSUME_ACTIVELY" : "CONSUME_PASSIVELY";
}

static void write_heartbeat(mqrt_buf *json, const mqrt_group *group)
{
    mqrt_json_write(json, "{'clientID':%s,'producerDataSet':[],'consumerDataSet':[{",
                    group->core->id);
    mqrt_json_write(
        json, "'groupName':%s,'consumeType':%s,'messageModel':%s,'consumeFromWhere':%s,",
        group->name, mqrt_seat_consume_type(group),
        mqrt_group_is_clustered(group) ? "CLUSTERING" : "BROADCASTING",
        group->tuning.from_first ? "CONSUME_FROM_FIRST_OFFSET" : "CONSUME_FROM_LAST_OFFSET");
    mqrt_json_write(json, "'unitMode':false,'subscriptionDataSet':");
    mqrt_seat_write_subscriptions(json, group);
    mqrt_json_write(json, "}]}");
}

/* ---- Joining ---- */

/* With each heartbeat the offsets are stated again: a commit that had timed out, ours or an earlier
 * owner's, may have landed since and set one back. */
static void refresh_queues(mqrt_seat *seat)
{
    MQRT_LIST_EACH (pq, seat->held, mqrt_pq, seated) {
        if (mqrt_group_is_clustered(seat->group))
            mqrt_commit_insist(pq);
        mqrt_pq_step(pq);
    }
}

/* The route of some subscribed topic that the broker serves, or NULL. */
static mqrt_route *route_through(const mqrt_seat *seat)
{
    MQRT_EACH (feed, seat->group->feeds)
        if (feed->subscribed && mqrt_route_find(feed->route, seat->broker))
            return feed->route;
    return NULL;
}

/* A broker that is out of reach may have moved, or left a replica in charge. */
static void look_for_broker(const mqrt_seat *seat)
{
    mqrt_route *route = route_through(seat);
    if (route)
        mqrt_route_doubt(route);
    MQRT_LIST_EACH (pq, seat->held, mqrt_pq, seated)
        mqrt_route_doubt(pq->feed->route);
}

static void end_first_attempt(mqrt_seat *seat)
{
    if (!seat->tried)
        mqrt_rebalance_request(&seat->group->rebalance);
    seat->tried = true;
}

static void give_up(mqrt_seat *seat)
{
    mqrt_say(seat->group->core, MQRT_WARN, "%s: no longer waiting for %s to come back",
             seat->group->name, seat->broker->name);
    seat->state = MQRT_SEAT_EMPTY;
    seat->rejoining = false;
    MQRT_LIST_EACH (pq, seat->held, mqrt_pq, seated)
        mqrt_pq_want(pq, false);
}

static void try_again(mqrt_seat *seat)
{
    mqrt_core *core = seat->group->core;
    end_first_attempt(seat);
    mqrt_admission_review(seat->group);
    mqrt_group_review(seat->group);
    if (mqrt_seat_is_away(seat) && core->now_ms - seat->away_since_ms > PATIENCE_MS &&
        !route_through(seat)) {
        give_up(seat);
        return;
    }
    look_for_broker(seat);
    int64_t pause_ms = mqrt_backoff(&seat->backoff_ms);
    mqrt_after(core, &seat->timer, MQRT_MIN(pause_ms, MQRT_RECONNECT_MAX_MS), on_timer);
}

static void become_joined(mqrt_seat *seat)
{
    mqrt_group *group = seat->group;
    seat->state = MQRT_SEAT_JOINED;
    seat->joined_ms = group->core->now_ms;
    if (seat->rejoining) {
        mqrt_say(group->core, MQRT_INFO, "%s: reconnected to %s", group->name, seat->broker->name);
        mqrt_rebalance_hold(&group->rebalance);
    } else {
        mqrt_rebalance_request(&group->rebalance);
    }
    /* A broker that we could not reach at first may be coming back from a restart too. */
    if (seat->tried)
        mqrt_fence_reconnected(&seat->fence);
    seat->rejoining = false;
    seat->tried = true;
    mqrt_fence_review(&seat->fence);
    MQRT_EACH (feed, group->feeds)
        mqrt_start_time_share(feed);

    mqrt_feed *retries = mqrt_group_feed(group, group->retry_topic);
    if (retries && retries->subscribed && !mqrt_route_find(retries->route, seat->broker))
        mqrt_route_refresh(retries->route);
}

void mqrt_seat_continue(mqrt_seat *seat, int64_t delay_ms)
{
    mqrt_after(seat->group->core, &seat->timer, delay_ms, on_timer);
}

void mqrt_seat_succeed(mqrt_seat *seat)
{
    bool is_current = seat->announced_epoch_ms == seat->group->subscribed_epoch_ms;
    seat->backoff_ms = 0;
    mqrt_seat_continue(seat, is_current ? HEARTBEAT_INTERVAL_MS : 0);
    if (is_current && !mqrt_seat_is_joined(seat))
        become_joined(seat);
    refresh_queues(seat);
}

void mqrt_seat_fail(mqrt_seat *seat, const mqrt_reply *reply)
{
    mqrt_group *group = seat->group;
    mqrt_complain(group->core, mqrt_reply_is_refusal(reply) ? MQRT_ERROR : MQRT_WARN,
                  "%s: cannot join at %s, and will try again: %s", group->name, seat->broker->name,
                  mqrt_reply_explain(reply));
    try_again(seat);
}

/* Older brokers let such a group join, and then refuse its retries and dead letters. */
static bool is_name_too_long(const mqrt_group *group, int32_t version)
{
    return strlen(group->name) > MAX_GROUP_BYTES &&
           (mqrt_group_is_clustered(group) || version > VERSION_5_3_3);
}

static void on_heartbeat(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_seat *seat = MQRT_OWNER(rpc, mqrt_seat, rpc);
    if (is_name_too_long(seat->group, reply->peer->version)) {
        char *why = mqrt_format("it has %zu bytes, with any namespace, and RocketMQ's limit is %d",
                                strlen(seat->group->name), MAX_GROUP_BYTES);
        mqrt_group_refuse(seat->group, "the group's name is too long", why);
        free(why);
        try_again(seat);
    } else if (reply->code != MQRT_SUCCESS) {
        mqrt_seat_fail(seat, reply);
    } else if (!mqrt_admission_confirm(seat)) {
        mqrt_seat_succeed(seat);
    }
}

/* The next SQL92 filter that the broker has not seen, or NULL. It would take a malformed one in a
 * pull as matching everything. */
static const mqrt_feed *unchecked_filter(mqrt_seat *seat)
{
    for (; seat->filters_checked < seat->group->feeds.count; seat->filters_checked++) {
        const mqrt_feed *feed = seat->group->feeds.at[seat->filters_checked];
        if (feed->subscribed && feed->sql)
            return feed;
    }
    return NULL;
}

/* Why the filter is of no use, for the caller to free; or NULL. */
static char *filter_fault(const mqrt_feed *feed, const mqrt_reply *reply)
{
    mqrt_str ignored = {0};
    if (reply->code == MQRT_SUCCESS)
        mqrt_sql_check(mqrt_str_of(feed->expression), reply->frame->version < MQRT_VERSION_5,
                       &ignored);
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
    mqrt_seat *seat = MQRT_OWNER(rpc, mqrt_seat, rpc);
    const mqrt_feed *feed = unchecked_filter(seat);
    char *fault = filter_fault(feed, reply);
    if (fault) {
        char *what = mqrt_format("the SQL92 filter of %s cannot be used", feed->route->topic);
        mqrt_group_refuse(seat->group, what, fault);
        free(what);
        free(fault);
        try_again(seat);
    } else if (reply->code == MQRT_SUCCESS) {
        seat->filters_checked++;
        on_timer(&seat->timer);
    } else {
        mqrt_seat_fail(seat, reply);
    }
}

static void on_timer(mqrt_timer *timer)
{
    mqrt_seat *seat = MQRT_OWNER(timer, mqrt_seat, timer);
    mqrt_group *group = seat->group;
    if (mqrt_rpc_is_busy(&seat->rpc))
        return;
    seat->peer = seat->broker->peer;
    seat->announced_epoch_ms = group->subscribed_epoch_ms;

    mqrt_buf body = {0};
    const mqrt_feed *feed = unchecked_filter(seat);
    if (feed) {
        mqrt_json_write(&body, "{'clientId':%s,'group':%s,'subscriptionData':", group->core->id,
                        group->name);
        write_subscription(&body, feed);
        mqrt_json_write(&body, "}");
        mqrt_rpc_post(&seat->rpc, seat->peer, MQRT_REQ_CHECK_FILTER, &body, on_filter_checked);
    } else if (group->mode == MQRT_PEEK) {
        mqrt_seat_succeed(seat);
    } else if (!mqrt_admission_check(seat)) {
        write_heartbeat(&body, group);
        mqrt_rpc_post(&seat->rpc, seat->peer, MQRT_REQ_HEARTBEAT, &body, on_heartbeat);
    }
}

static void start_joining(mqrt_seat *seat)
{
    mqrt_core *core = seat->group->core;
    seat->state = MQRT_SEAT_JOINING;
    seat->away_since_ms = core->now_ms;
    mqrt_after(core, &seat->timer, 0, on_timer);
}

void mqrt_seat_join(mqrt_seat *seat)
{
    if (seat->state == MQRT_SEAT_EMPTY && seat->broker->peer)
        start_joining(seat);
    else if (mqrt_seat_is_joined(seat) && seat->peer != seat->broker->peer)
        on_timer(&seat->timer);
}

bool mqrt_seat_serves(mqrt_seat *seat, const mqrt_feed *feed)
{
    bool is_compared = feed->compared || seat->admission.step == MQRT_ADMISSION_PASSED;
    return mqrt_seat_is_joined(seat) && is_compared &&
           (!feed->sql || seat->filters_checked == seat->group->feeds.count) &&
           mqrt_access_allows(seat, feed);
}

void mqrt_seat_remind(mqrt_seat *seat)
{
    if (mqrt_seat_is_joined(seat))
        mqrt_within(seat->group->core, &seat->timer, REMINDER_DELAY_MS, on_timer);
}

void mqrt_seat_resubscribe(mqrt_seat *seat)
{
    if (seat->state == MQRT_SEAT_EMPTY)
        return;
    mqrt_rpc_cancel(&seat->rpc);
    seat->filters_checked = 0;
    seat->admission.step = MQRT_ADMISSION_FIRST_CHECK;
    mqrt_seat_continue(seat, 0);
}

void mqrt_seat_disconnected(mqrt_seat *seat, const char *why)
{
    mqrt_group *group = seat->group;
    if (!mqrt_seat_is_joined(seat) || group->mode == MQRT_PEEK)
        return;
    mqrt_complain(group->core, MQRT_WARN, "%s: lost the connection to %s (%s: %s); reconnecting",
                  group->name, seat->broker->name, seat->peer->address, why);
    start_joining(seat);
    /* A broker that accepts us and hangs up at once must not be met with a storm. */
    if (group->core->now_ms - seat->joined_ms < MQRT_RECONNECT_MAX_MS)
        mqrt_after(group->core, &seat->timer, MQRT_RECONNECT_MAX_MS, on_timer);
    seat->rejoining = true;

    /* It may come back having forgotten its locks and its latest commits. */
    seat->primers.count = 0;
    MQRT_LIST_EACH (pq, seat->held, mqrt_pq, seated) {
        mqrt_lease_distrust(&pq->lease);
        pq->committer.in_doubt = true;
        pq->puller.at_end = pq->puller.at_bound;
    }
}

/* ---- Leaving ---- */

static void on_unregistered(mqrt_rpc *rpc, mqrt_reply *reply)
{
    (void)reply; /* Closing the connection does the same. */
    mqrt_seat *seat = MQRT_OWNER(rpc, mqrt_seat, rpc);
    seat->state = MQRT_SEAT_EMPTY;
    mqrt_group_review(seat->group);
}

void mqrt_seat_leave(mqrt_seat *seat)
{
    mqrt_group *group = seat->group;
    mqrt_rpc_cancel(&seat->rpc);
    mqrt_cancel(group->core, &seat->timer);
    if (!seat->peer || !seat->peer->open || group->mode == MQRT_PEEK) {
        seat->state = MQRT_SEAT_EMPTY;
        return;
    }
    seat->state = MQRT_SEAT_LEAVING;
    mqrt_frame request = {.code = MQRT_REQ_UNREGISTER};
    mqrt_frame_set(&request, "clientID", group->core->id);
    mqrt_frame_set(&request, "consumerGroup", group->name);
    mqrt_rpc_send(&seat->rpc, seat->peer, &request, UNREGISTER_TIMEOUT_MS, on_unregistered);
}
