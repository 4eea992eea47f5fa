#include "core/start_time.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/session.h"

/* Version 1 of the record. Another version would take another range of queue ids. */
enum { FIRST_QUEUE_ID = 1000000000, QUEUE_IDS = 100000000 };
/* The record is epoch milliseconds followed by one of these digits. */
enum { UNCONFIRMED = 1, CONFIRMED = 2, DIGIT = 10 };

static void begin_exchange(mqrt_timer *timer);
static void ask_next_broker(mqrt_subscribed_topic *subscription);

static mqrt_core *core_of(const mqrt_subscribed_topic *subscription)
{
    return subscription->group->core;
}

void mqrt_start_time_cancel(mqrt_subscribed_topic *subscription)
{
    mqrt_start_time *time = &subscription->start_time;
    mqrt_lookup_cancel(&time->lookup);
    mqrt_list_remove(&time->route_waiter.link);
    mqrt_rpc_cancel(&time->rpc);
    mqrt_cancel(core_of(subscription), &time->timer);
    time->is_exchanging = false;
}

void mqrt_start_time_deinit(mqrt_subscribed_topic *subscription)
{
    mqrt_start_time_cancel(subscription);
    free(subscription->start_time.later_brokers.at);
}

static void request_exchange(mqrt_subscribed_topic *subscription)
{
    mqrt_start_time *time = &subscription->start_time;
    time->exchange_again = time->is_exchanging;
    if (!time->is_exchanging)
        mqrt_after(core_of(subscription), &time->timer, 0, begin_exchange);
    time->is_exchanging = true;
}

void mqrt_start_time_merge(mqrt_subscribed_topic *subscription, int64_t epoch_ms, bool is_confirmed)
{
    mqrt_start_time *time = &subscription->start_time;
    time->exchange_again |= epoch_ms < time->epoch_ms || is_confirmed > time->is_confirmed;
    time->epoch_ms = MQRT_MIN(time->epoch_ms, epoch_ms);
    time->is_confirmed |= is_confirmed;
}

/* ---- The record ---- */

static int64_t record_of(const mqrt_start_time *time)
{
    return time->epoch_ms * DIGIT + (time->is_confirmed ? CONFIRMED : UNCONFIRMED);
}

static void address(const mqrt_subscribed_topic *subscription, mqrt_frame *request)
{
    uint64_t hash = mqrt_str_hash(mqrt_str_of(subscription->route->topic));
    mqrt_frame_set(request, "consumerGroup", subscription->group->name);
    mqrt_frame_set(request, "topic", subscription->group->retry_topic);
    mqrt_frame_set_int(request, "queueId", FIRST_QUEUE_ID + (int64_t)(hash % QUEUE_IDS));
}

/* ---- One exchange ---- */

static mqrt_session *present_session(const mqrt_subscribed_topic *subscription)
{
    return subscription->group->sessions.at[subscription->start_time.next_session - 1];
}

/* A broker that is down is left out, and so is one that refuses: it would refuse the pulls too. */
static void fail(mqrt_subscribed_topic *subscription, const mqrt_reply *reply)
{
    mqrt_start_time *time = &subscription->start_time;
    bool is_temporary = reply->code == MQRT_NO_REPLY || reply->code == MQRT_BUSY ||
                        (reply->code == MQRT_SYSTEM_ERROR && !mqrt_reply_is_refusal(reply));
    if (!is_temporary || !mqrt_session_is_joined(present_session(subscription))) {
        ask_next_broker(subscription);
        return;
    }
    mqrt_complain(core_of(subscription), MQRT_WARN,
                  "%s: cannot %s when the group started on %s, and will try again: %s",
                  subscription->group->name,
                  reply->request_code == MQRT_REQ_COMMIT ? "store" : "read",
                  subscription->route->topic, mqrt_reply_explain(reply));
    mqrt_after(core_of(subscription), &time->timer, mqrt_backoff(&time->backoff_ms),
               begin_exchange);
}

static void on_written(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_subscribed_topic *subscription = MQRT_OWNER(rpc, mqrt_subscribed_topic, start_time.rpc);
    if (reply->code != MQRT_SUCCESS) {
        fail(subscription, reply);
        return;
    }
    ask_next_broker(subscription);
}

static void on_read(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_subscribed_topic *subscription = MQRT_OWNER(rpc, mqrt_subscribed_topic, start_time.rpc);
    if (reply->code != MQRT_SUCCESS && reply->code != MQRT_NO_OFFSET) {
        fail(subscription, reply);
        return;
    }
    int64_t record = mqrt_frame_get_int(reply->frame, "offset", 0);
    if (record % DIGIT == UNCONFIRMED || record % DIGIT == CONFIRMED)
        mqrt_start_time_merge(subscription, record / DIGIT, record % DIGIT == CONFIRMED);

    bool is_useful = subscription->start_time.is_confirmed || !subscription->has_offsets;
    if (record == record_of(&subscription->start_time) || !is_useful ||
        !mqrt_session_is_joined(present_session(subscription))) {
        ask_next_broker(subscription);
        return;
    }
    mqrt_frame request = {.code = MQRT_REQ_COMMIT};
    address(subscription, &request);
    mqrt_frame_set_int(&request, "commitOffset", record_of(&subscription->start_time));
    mqrt_rpc_send(rpc, reply->peer, &request, MQRT_RPC_TIMEOUT_MS, on_written);
}

static void end_exchange(mqrt_subscribed_topic *subscription)
{
    mqrt_start_time *time = &subscription->start_time;
    time->backoff_ms = 0;
    time->is_exchanging = false;
    if (time->exchange_again) {
        request_exchange(subscription);
        return;
    }
    while (time->waiters.first) {
        mqrt_start_time_waiter *waiter =
            MQRT_LINKED(mqrt_list_shift(&time->waiters), mqrt_start_time_waiter, link);
        waiter->done(waiter);
    }
    mqrt_group_check_progress(subscription->group);
}

static void ask_next_broker(mqrt_subscribed_topic *subscription)
{
    mqrt_start_time *time = &subscription->start_time;
    while (time->next_session < subscription->group->sessions.count) {
        const mqrt_session *session = subscription->group->sessions.at[time->next_session++];
        if (mqrt_session_is_joined(session) || (mqrt_session_is_away(session) && !session->tried)) {
            mqrt_frame request = {.code = MQRT_REQ_QUERY_OFFSET};
            address(subscription, &request);
            mqrt_frame_set(&request, "setZeroIfNotFound", "false");
            mqrt_rpc_send(&time->rpc, session->broker->peer, &request, MQRT_RPC_TIMEOUT_MS,
                          on_read);
            return;
        }
    }
    end_exchange(subscription);
}

static mqrt_route *retry_route(const mqrt_subscribed_topic *subscription)
{
    return mqrt_route_of(core_of(subscription), subscription->group->retry_topic);
}

/* The retry topic is on every broker that any member has joined. */
static void on_retry_route(mqrt_route_waiter *waiter, const mqrt_reply *reply)
{
    (void)reply; /* After a failure, the last known route decides. */
    mqrt_subscribed_topic *subscription =
        MQRT_OWNER(waiter, mqrt_subscribed_topic, start_time.route_waiter);
    MQRT_EACH (entry, retry_route(subscription)->entries)
        mqrt_session_join(mqrt_session_at(subscription->group, entry.broker));
    ask_next_broker(subscription);
}

static void begin_exchange(mqrt_timer *timer)
{
    mqrt_subscribed_topic *subscription =
        MQRT_OWNER(timer, mqrt_subscribed_topic, start_time.timer);
    mqrt_start_time *time = &subscription->start_time;
    time->exchange_again = false;
    time->next_session = 0;
    time->route_waiter.done = on_retry_route;
    if (mqrt_group_is_clustered(subscription->group))
        mqrt_route_await(retry_route(subscription), &time->route_waiter);
    else
        end_exchange(subscription);
}

/* ---- Waiting for a topic ---- */

static void on_cluster(mqrt_lookup *lookup, mqrt_reply *reply)
{
    mqrt_subscribed_topic *subscription =
        MQRT_OWNER(lookup, mqrt_subscribed_topic, start_time.lookup);
    mqrt_start_time *time = &subscription->start_time;
    mqrt_json *json = mqrt_reply_json(reply);
    mqrt_broker *first = NULL;
    MQRT_JSON_EACH (data, mqrt_json_get(json, "brokerAddrTable")) {
        mqrt_broker *broker = mqrt_broker_read(core_of(subscription), data);
        if (!broker || !broker->is_master)
            continue;
        MQRT_PUSH(time->later_brokers, broker);
        if (!first || mqrt_name_compare(broker->name, first->name) < 0)
            first = broker;
    }
    mqrt_json_free(json);
    time->has_listed_brokers = first != NULL;
    if (first && mqrt_group_is_clustered(subscription->group))
        mqrt_session_join(mqrt_session_at(subscription->group, first));
    mqrt_group_check_progress(subscription->group);
}

void mqrt_start_time_await_topic(mqrt_subscribed_topic *subscription)
{
    mqrt_start_time *time = &subscription->start_time;
    if (!subscription->group->tuning.from_last || time->has_listed_brokers ||
        mqrt_rpc_is_busy(&time->lookup.rpc))
        return;
    /* This member's own offsets show whether it is new, even while the topic is missing. */
    if (!mqrt_group_is_clustered(subscription->group) && !subscription->has_offsets)
        mqrt_start_time_confirm(subscription);
    request_exchange(subscription);
    time->cluster_request.code = MQRT_REQ_CLUSTER;
    mqrt_lookup_send(&time->lookup, core_of(subscription), &time->cluster_request,
                     MQRT_RPC_TIMEOUT_MS, on_cluster);
}

/* ---- Events and questions ---- */

void mqrt_start_time_confirm(mqrt_subscribed_topic *subscription)
{
    if (subscription->start_time.is_confirmed || !subscription->group->tuning.from_last)
        return;
    subscription->start_time.is_confirmed = true;
    request_exchange(subscription);
    if (subscription->group->mode == MQRT_BROADCASTING)
        mqrt_announce(core_of(subscription), MQRT_NEWS_OFFSETS);
}

void mqrt_start_time_share(mqrt_subscribed_topic *subscription)
{
    if (subscription->group->tuning.from_last && subscription->subscribed &&
        !subscription->is_retry && subscription->group->state == MQRT_GROUP_JOINED)
        request_exchange(subscription);
}

void mqrt_start_time_await(mqrt_subscribed_topic *subscription, mqrt_start_time_waiter *waiter)
{
    mqrt_list_append(&subscription->start_time.waiters, &waiter->link);
    if (!subscription->start_time.is_exchanging)
        request_exchange(subscription);
}

mqrt_position mqrt_start_time_position(const mqrt_pq *pq)
{
    const mqrt_start_time *time = &pq->subscription->start_time;
    /* This needs no clock, so it is right even if this member's is ahead. */
    MQRT_EACH (broker, time->later_brokers)
        if (broker == pq->session->broker)
            return (mqrt_position){MQRT_AT_FIRST, 0};
    return (mqrt_position){time->is_confirmed ? MQRT_AT_TIME : MQRT_AT_NOTHING, time->epoch_ms + 1};
}

bool mqrt_start_time_is_unsaved(const mqrt_subscribed_topic *subscription)
{
    const mqrt_start_time *time = &subscription->start_time;
    if (time->is_exchanging || mqrt_rpc_is_busy(&time->lookup.rpc))
        return true;
    MQRT_EACH (session, subscription->group->sessions)
        if (mqrt_session_is_away(session) && !session->tried)
            return true;
    return false;
}
