#include "core/start/start_time.h"

#include "remoting/offsets.h"

/* Version 1 of the record. Another version would use another range of queue ids. */
enum { FIRST_QUEUE_ID = 1000000000, QUEUE_IDS = 100000000 };
/* The record is epoch milliseconds followed by one of these digits. */
enum { UNCONFIRMED = 1, CONFIRMED = 2, DIGIT = 10 };
enum { FIRST_VERIFY_MS = 250, LAST_VERIFY_MS = 60000 };

static void begin_exchange(mqrt_resender *resender);
static void ask_next_broker(mqrt_start_time *time);

static mqrt_member *member_of(const mqrt_start_time *time)
{
    return time->subscription->member;
}

static bool is_needed(const mqrt_start_time *time)
{
    return mqrt_member_config(member_of(time))->from_last;
}

mqrt_start_time *mqrt_start_time_new(mqrt_subscription *subscription)
{
    mqrt_start_time *time = MQRT_NEW(mqrt_start_time);
    time->subscription = subscription;
    time->epoch_ms = mqrt_member_config(subscription->member)->loaded_epoch_ms;
    return time;
}

void mqrt_start_time_cancel(mqrt_start_time *time)
{
    mqrt_rpc_cancel(&time->cluster_rpc);
    mqrt_list_remove(&time->route_waiter.link);
    mqrt_resender_cancel(&time->resender);
    mqrt_cancel(member_of(time)->env, &time->verify);
    time->is_exchanging = false;
}

void mqrt_start_time_free(mqrt_start_time *time)
{
    mqrt_start_time_cancel(time);
    free(time->later_brokers.at);
    free(time);
}

static void request_exchange(mqrt_start_time *time)
{
    time->exchange_again = time->is_exchanging;
    if (!time->is_exchanging)
        mqrt_resend_after(&time->resender, member_of(time)->env, 0, begin_exchange);
    time->is_exchanging = true;
}

void mqrt_start_time_merge(mqrt_start_time *time, int64_t epoch_ms, bool is_confirmed)
{
    time->exchange_again |= epoch_ms < time->epoch_ms || is_confirmed > time->is_confirmed;
    time->epoch_ms = MQRT_MIN(time->epoch_ms, epoch_ms);
    time->is_confirmed |= is_confirmed;
}

/* ---- One exchange ---- */

static mqrt_offset_request record_of(const mqrt_start_time *time)
{
    uint64_t hash = mqrt_str_hash(mqrt_str_of(time->subscription->route->topic));
    return (mqrt_offset_request){
        .group = member_of(time)->name,
        .topic = member_of(time)->retry_topic,
        .queue_id = FIRST_QUEUE_ID + (int32_t)(hash % QUEUE_IDS),
        .offset = time->epoch_ms * DIGIT + (time->is_confirmed ? CONFIRMED : UNCONFIRMED),
    };
}

static const mqrt_session *present_session(const mqrt_start_time *time)
{
    return member_of(time)->sessions.at[time->next_session - 1];
}

/* A broker that is down is left out. So is one that refuses, since it would refuse the pulls too.
 */
static void fail(mqrt_start_time *time, const mqrt_reply *reply, const char *action)
{
    bool is_temporary = mqrt_reply_is_unanswered(reply) || reply->status == MQRT_REPLY_SERVER_ERROR;
    if (is_temporary && mqrt_session_is_joined(present_session(time)))
        mqrt_resend_failed(&time->resender, reply, begin_exchange,
                           "%s: cannot %s when the group started on %s", member_of(time)->name,
                           action, time->subscription->route->topic);
    else
        ask_next_broker(time);
}

static void on_verify(mqrt_timer *timer)
{
    request_exchange(MQRT_OWNER(timer, mqrt_start_time, verify));
}

/* A member that started at about the same time may write a later time over ours. So the record is
 * read again a moment later. */
static void on_written(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_start_time *time = MQRT_OWNER(rpc, mqrt_start_time, resender.rpc);
    if (reply->status != MQRT_REPLY_OK) {
        fail(time, reply, "store");
        return;
    }
    if (!mqrt_timer_is_set(&time->verify)) {
        time->verify_ms = MQRT_CLAMP(time->verify_ms * 2, FIRST_VERIFY_MS, LAST_VERIFY_MS);
        mqrt_after(member_of(time)->env, &time->verify, time->verify_ms, on_verify);
    }
    ask_next_broker(time);
}

static void on_read(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_start_time *time = MQRT_OWNER(rpc, mqrt_start_time, resender.rpc);
    if (reply->status != MQRT_REPLY_OK && reply->status != MQRT_REPLY_NOT_FOUND) {
        fail(time, reply, "read");
        return;
    }
    int64_t theirs = reply->offset->offset;
    if (theirs % DIGIT == UNCONFIRMED || theirs % DIGIT == CONFIRMED)
        mqrt_start_time_merge(time, theirs / DIGIT, theirs % DIGIT == CONFIRMED);

    const mqrt_session *session = present_session(time);
    mqrt_offset_request ours = record_of(time);
    bool is_useful = time->is_confirmed || !time->subscription->has_offsets;
    if (theirs != ours.offset && is_useful && mqrt_session_is_joined(session))
        mqrt_rpc_commit(rpc, (mqrt_target){.peer = reply->peer, .broker = session->broker->name},
                        &ours, on_written);
    else
        ask_next_broker(time);
}

static void end_exchange(mqrt_start_time *time)
{
    time->resender.backoff_ms = 0;
    time->is_exchanging = false;
    if (time->exchange_again) {
        request_exchange(time);
        return;
    }
    while (time->waiters.first) {
        mqrt_start_time_waiter *waiter =
            MQRT_LINKED(mqrt_list_shift(&time->waiters), mqrt_start_time_waiter, link);
        waiter->done(waiter);
    }
    member_of(time)->events->progressed(member_of(time));
}

/* A broker that is being joined again may already answer probes, so it is asked too. */
static bool is_reachable(const mqrt_session *session)
{
    return mqrt_session_is_joined(session) ||
           (mqrt_session_is_joining(session) &&
            (!session->was_tried || session->broker->peer->open));
}

static void ask_next_broker(mqrt_start_time *time)
{
    const mqrt_member *member = member_of(time);
    while (time->next_session < member->sessions.count) {
        const mqrt_session *session = member->sessions.at[time->next_session++];
        if (is_reachable(session)) {
            mqrt_offset_request request = record_of(time);
            mqrt_rpc_query_offset(&time->resender.rpc, mqrt_broker_target(session->broker),
                                  &request, on_read);
            return;
        }
    }
    end_exchange(time);
}

static mqrt_route *retry_route(const mqrt_start_time *time)
{
    return mqrt_route_of(member_of(time)->client, member_of(time)->retry_topic);
}

/* The retry topic is on every broker that any member has joined. */
static void on_retry_route(mqrt_route_waiter *waiter, const mqrt_reply *reply)
{
    (void)reply; /* After a failure, the last known route is used. */
    mqrt_start_time *time = MQRT_OWNER(waiter, mqrt_start_time, route_waiter);
    MQRT_EACH (entry, retry_route(time)->entries)
        mqrt_session_join(mqrt_session_at(member_of(time), entry.broker));
    ask_next_broker(time);
}

static void begin_exchange(mqrt_resender *resender)
{
    mqrt_start_time *time = MQRT_OWNER(resender, mqrt_start_time, resender);
    time->exchange_again = false;
    time->next_session = 0;
    time->route_waiter.done = on_retry_route;
    if (mqrt_member_is_clustering(member_of(time)))
        mqrt_route_await(retry_route(time), &time->route_waiter);
    else
        end_exchange(time);
}

/* ---- Waiting for a topic ---- */

static void on_cluster(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_start_time *time = MQRT_OWNER(rpc, mqrt_start_time, cluster_rpc);
    mqrt_member *member = member_of(time);
    mqrt_broker *first = NULL;
    MQRT_EACH (data, reply->cluster->brokers) {
        mqrt_broker *broker = mqrt_broker_update(member->client, &data);
        if (!broker->is_master)
            continue;
        MQRT_PUSH(time->later_brokers, broker);
        if (!first || mqrt_name_compare(broker->name, first->name) < 0)
            first = broker;
    }
    if (first && mqrt_member_is_clustering(member))
        mqrt_session_join(mqrt_session_at(member, first));
    member->events->progressed(member);
}

void mqrt_start_time_topic_missing(mqrt_start_time *time)
{
    mqrt_member *member = member_of(time);
    if (!is_needed(time) || time->later_brokers.count || mqrt_rpc_is_busy(&time->cluster_rpc))
        return;
    /* Local offsets show whether this member is new, even while the topic is missing. */
    if (!mqrt_member_is_clustering(member) && !time->subscription->has_offsets)
        mqrt_start_time_confirm(time);
    request_exchange(time);
    mqrt_rpc_cluster(&time->cluster_rpc, &member->client->remoting, on_cluster);
}

/* ---- Events and questions ---- */

void mqrt_start_time_confirm(mqrt_start_time *time)
{
    if (time->is_confirmed || !is_needed(time))
        return;
    time->is_confirmed = true;
    request_exchange(time);
    if (member_of(time)->mode == MQRT_BROADCASTING)
        mqrt_process_announce(member_of(time)->process, MQRT_NEWS_OFFSETS);
}

void mqrt_start_time_share(mqrt_start_time *time)
{
    if (is_needed(time) && mqrt_subscription_is_scripted(time->subscription) &&
        member_of(time)->state == MQRT_MEMBER_JOINED)
        request_exchange(time);
}

void mqrt_start_time_await(mqrt_start_time *time, mqrt_start_time_waiter *waiter)
{
    mqrt_list_append(&time->waiters, &waiter->link);
    if (!time->is_exchanging)
        request_exchange(time);
}

mqrt_position mqrt_start_time_position(const mqrt_start_time *time, const mqrt_broker *broker)
{
    /* This needs no clock, so it is right even if this member's clock is ahead. */
    MQRT_EACH (later, time->later_brokers)
        if (later == broker)
            return (mqrt_position){MQRT_AT_FIRST, 0};
    return (mqrt_position){time->is_confirmed ? MQRT_AT_TIME : MQRT_AT_NOTHING, time->epoch_ms + 1};
}

bool mqrt_start_time_is_unsaved(const mqrt_start_time *time)
{
    if (time->is_exchanging || mqrt_rpc_is_busy(&time->cluster_rpc))
        return true;
    MQRT_EACH (session, member_of(time)->sessions)
        if (mqrt_session_is_in_first_attempt(session))
            return true;
    return false;
}
