#include "core/start_time.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/seat.h"

/* Version 1 of the record. Another version would take another range of queue ids. */
enum { FIRST_QUEUE_ID = 1000000000, QUEUE_IDS = 100000000 };
/* The record is epoch milliseconds followed by one of these digits. */
enum { UNCONFIRMED = 1, CONFIRMED = 2, DIGIT = 10 };

static void begin_exchange(mqrt_timer *timer);
static void ask_next_broker(mqrt_feed *feed);

static mqrt_core *core_of(const mqrt_feed *feed)
{
    return feed->group->core;
}

void mqrt_start_time_cancel(mqrt_feed *feed)
{
    mqrt_start_time *time = &feed->start_time;
    mqrt_lookup_cancel(&time->lookup);
    mqrt_list_remove(&time->route_waiter.link);
    mqrt_rpc_cancel(&time->rpc);
    mqrt_cancel(core_of(feed), &time->timer);
    time->is_exchanging = false;
}

void mqrt_start_time_deinit(mqrt_feed *feed)
{
    mqrt_start_time_cancel(feed);
    free(feed->start_time.later_brokers.at);
}

static void request_exchange(mqrt_feed *feed)
{
    mqrt_start_time *time = &feed->start_time;
    time->exchange_again = time->is_exchanging;
    if (!time->is_exchanging)
        mqrt_after(core_of(feed), &time->timer, 0, begin_exchange);
    time->is_exchanging = true;
}

void mqrt_start_time_merge(mqrt_feed *feed, int64_t epoch_ms, bool is_confirmed)
{
    mqrt_start_time *time = &feed->start_time;
    time->exchange_again |= epoch_ms < time->epoch_ms || is_confirmed > time->is_confirmed;
    time->epoch_ms = MQRT_MIN(time->epoch_ms, epoch_ms);
    time->is_confirmed |= is_confirmed;
}

/* ---- The record ---- */

static int64_t record_of(const mqrt_start_time *time)
{
    return time->epoch_ms * DIGIT + (time->is_confirmed ? CONFIRMED : UNCONFIRMED);
}

static void address(const mqrt_feed *feed, mqrt_frame *request)
{
    uint64_t hash = mqrt_str_hash(mqrt_str_of(feed->route->topic));
    mqrt_frame_set(request, "consumerGroup", feed->group->name);
    mqrt_frame_set(request, "topic", feed->group->retry_topic);
    mqrt_frame_set_int(request, "queueId", FIRST_QUEUE_ID + (int64_t)(hash % QUEUE_IDS));
}

/* ---- One exchange ---- */

static mqrt_seat *present_seat(const mqrt_feed *feed)
{
    return feed->group->seats.at[feed->start_time.next_seat - 1];
}

/* A broker that is down is left out, and so is one that refuses: it would refuse the pulls too. */
static void fail(mqrt_feed *feed, const mqrt_reply *reply)
{
    mqrt_start_time *time = &feed->start_time;
    bool is_temporary = reply->code == MQRT_NO_REPLY || reply->code == MQRT_BUSY ||
                        (reply->code == MQRT_SYSTEM_ERROR && !mqrt_reply_is_refusal(reply));
    if (!is_temporary || !mqrt_seat_is_joined(present_seat(feed))) {
        ask_next_broker(feed);
        return;
    }
    mqrt_complain(core_of(feed), MQRT_WARN,
                  "%s: cannot %s when the group started on %s, and will try again: %s",
                  feed->group->name, reply->request_code == MQRT_REQ_COMMIT ? "store" : "read",
                  feed->route->topic, mqrt_reply_explain(reply));
    mqrt_after(core_of(feed), &time->timer, mqrt_backoff(&time->backoff_ms), begin_exchange);
}

static void on_written(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_feed *feed = MQRT_OWNER(rpc, mqrt_feed, start_time.rpc);
    if (reply->code != MQRT_SUCCESS) {
        fail(feed, reply);
        return;
    }
    ask_next_broker(feed);
}

static void on_read(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_feed *feed = MQRT_OWNER(rpc, mqrt_feed, start_time.rpc);
    if (reply->code != MQRT_SUCCESS && reply->code != MQRT_NO_OFFSET) {
        fail(feed, reply);
        return;
    }
    int64_t record = mqrt_frame_get_int(reply->frame, "offset", 0);
    if (record % DIGIT == UNCONFIRMED || record % DIGIT == CONFIRMED)
        mqrt_start_time_merge(feed, record / DIGIT, record % DIGIT == CONFIRMED);

    bool is_useful = feed->start_time.is_confirmed || !feed->has_offsets;
    if (record == record_of(&feed->start_time) || !is_useful ||
        !mqrt_seat_is_joined(present_seat(feed))) {
        ask_next_broker(feed);
        return;
    }
    mqrt_frame request = {.code = MQRT_REQ_COMMIT};
    address(feed, &request);
    mqrt_frame_set_int(&request, "commitOffset", record_of(&feed->start_time));
    mqrt_rpc_send(rpc, reply->peer, &request, MQRT_RPC_TIMEOUT_MS, on_written);
}

static void end_exchange(mqrt_feed *feed)
{
    mqrt_start_time *time = &feed->start_time;
    time->backoff_ms = 0;
    time->is_exchanging = false;
    if (time->exchange_again) {
        request_exchange(feed);
        return;
    }
    while (time->waiters.first) {
        mqrt_start_time_waiter *waiter =
            MQRT_LINKED(mqrt_list_shift(&time->waiters), mqrt_start_time_waiter, link);
        waiter->done(waiter);
    }
    mqrt_group_review(feed->group);
}

/* A broker that is being joined again may already answer probes, so it is asked too. */
static bool is_reachable(const mqrt_seat *seat)
{
    return mqrt_seat_is_joined(seat) ||
           (mqrt_seat_is_away(seat) && (!seat->tried || seat->broker->peer->open));
}

static void ask_next_broker(mqrt_feed *feed)
{
    mqrt_start_time *time = &feed->start_time;
    while (time->next_seat < feed->group->seats.count) {
        const mqrt_seat *seat = feed->group->seats.at[time->next_seat++];
        if (is_reachable(seat)) {
            mqrt_frame request = {.code = MQRT_REQ_QUERY_OFFSET};
            address(feed, &request);
            mqrt_frame_set(&request, "setZeroIfNotFound", "false");
            mqrt_rpc_send(&time->rpc, seat->broker->peer, &request, MQRT_RPC_TIMEOUT_MS, on_read);
            return;
        }
    }
    end_exchange(feed);
}

static mqrt_route *retry_route(const mqrt_feed *feed)
{
    return mqrt_route_of(core_of(feed), feed->group->retry_topic);
}

/* The retry topic is on every broker that any member has joined. */
static void on_retry_route(mqrt_route_waiter *waiter, const mqrt_reply *reply)
{
    (void)reply; /* After a failure, the last known route decides. */
    mqrt_feed *feed = MQRT_OWNER(waiter, mqrt_feed, start_time.route_waiter);
    MQRT_EACH (entry, retry_route(feed)->entries)
        mqrt_seat_join(mqrt_seat_at(feed->group, entry.broker));
    ask_next_broker(feed);
}

static void begin_exchange(mqrt_timer *timer)
{
    mqrt_feed *feed = MQRT_OWNER(timer, mqrt_feed, start_time.timer);
    mqrt_start_time *time = &feed->start_time;
    time->exchange_again = false;
    time->next_seat = 0;
    time->route_waiter.done = on_retry_route;
    if (mqrt_group_is_clustered(feed->group))
        mqrt_route_await(retry_route(feed), &time->route_waiter);
    else
        end_exchange(feed);
}

/* ---- Waiting for a topic ---- */

static void on_cluster(mqrt_lookup *lookup, mqrt_reply *reply)
{
    mqrt_feed *feed = MQRT_OWNER(lookup, mqrt_feed, start_time.lookup);
    mqrt_start_time *time = &feed->start_time;
    mqrt_json *json = mqrt_reply_json(reply);
    mqrt_broker *first = NULL;
    MQRT_JSON_EACH (data, mqrt_json_get(json, "brokerAddrTable")) {
        mqrt_broker *broker = mqrt_broker_read(core_of(feed), data);
        if (!broker || !broker->is_master)
            continue;
        MQRT_PUSH(time->later_brokers, broker);
        if (!first || mqrt_name_compare(broker->name, first->name) < 0)
            first = broker;
    }
    mqrt_json_free(json);
    time->has_listed_brokers = first != NULL;
    if (first && mqrt_group_is_clustered(feed->group))
        mqrt_seat_join(mqrt_seat_at(feed->group, first));
    mqrt_group_review(feed->group);
}

void mqrt_start_time_await_topic(mqrt_feed *feed)
{
    mqrt_start_time *time = &feed->start_time;
    if (!feed->group->tuning.from_last || time->has_listed_brokers ||
        mqrt_rpc_is_busy(&time->lookup.rpc))
        return;
    /* This member's own offsets show whether it is new, even while the topic is missing. */
    if (!mqrt_group_is_clustered(feed->group) && !feed->has_offsets)
        mqrt_start_time_confirm(feed);
    request_exchange(feed);
    time->cluster_request.code = MQRT_REQ_CLUSTER;
    mqrt_lookup_send(&time->lookup, core_of(feed), &time->cluster_request, MQRT_RPC_TIMEOUT_MS,
                     on_cluster);
}

/* ---- Events and questions ---- */

void mqrt_start_time_confirm(mqrt_feed *feed)
{
    if (feed->start_time.is_confirmed || !feed->group->tuning.from_last)
        return;
    feed->start_time.is_confirmed = true;
    request_exchange(feed);
    if (feed->group->mode == MQRT_BROADCASTING)
        mqrt_announce(core_of(feed), MQRT_NEWS_OFFSETS);
}

void mqrt_start_time_share(mqrt_feed *feed)
{
    if (feed->group->tuning.from_last && feed->subscribed && !feed->is_retry &&
        feed->group->state == MQRT_GROUP_JOINED)
        request_exchange(feed);
}

void mqrt_start_time_await(mqrt_feed *feed, mqrt_start_time_waiter *waiter)
{
    mqrt_list_append(&feed->start_time.waiters, &waiter->link);
    if (!feed->start_time.is_exchanging)
        request_exchange(feed);
}

mqrt_position mqrt_start_time_position(const mqrt_pq *pq)
{
    const mqrt_start_time *time = &pq->feed->start_time;
    /* This needs no clock, so it is right even if this member's is ahead. */
    MQRT_EACH (broker, time->later_brokers)
        if (broker == pq->seat->broker)
            return (mqrt_position){MQRT_AT_FIRST, 0};
    return (mqrt_position){time->is_confirmed ? MQRT_AT_TIME : MQRT_AT_NOTHING, time->epoch_ms + 1};
}

bool mqrt_start_time_is_unsaved(const mqrt_feed *feed)
{
    const mqrt_start_time *time = &feed->start_time;
    if (time->is_exchanging || mqrt_rpc_is_busy(&time->lookup.rpc))
        return true;
    MQRT_EACH (seat, feed->group->seats)
        if (mqrt_seat_is_away(seat) && !seat->tried)
            return true;
    return false;
}
