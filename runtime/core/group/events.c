#include "core/group/events.h"

#include "core/group/obstacle.h"
#include "core/group/progress.h"
#include "core/offsets/offset_store.h"
#include "core/queue/lock.h"
#include "core/source/fetcher.h"
#include "core/start/start_time.h"

/* ---- Routes ---- */

/* True if the route is likely to change soon, in a way that matters at once.
 *
 * Nobody reports when a retry topic gets its route. And when a master returns, all members must
 * move to it together: one that came alone would take the others' queues, from old offsets. */
static bool is_provisional(const mqrt_subscription *subscription)
{
    const mqrt_route *route = subscription->route;
    if (!route->answered || (route->missing && !subscription->is_retry))
        return true;
    MQRT_EACH (session, subscription->member->sessions) {
        bool is_listed = !route->missing && mqrt_route_find(route, session->broker);
        if (subscription->is_retry ? !is_listed && mqrt_session_is_joined(session)
                                   : is_listed && !session->broker->is_master)
            return true;
    }
    return false;
}

static void wait_for_topic(mqrt_subscription *subscription)
{
    if (subscription->route->entries.count == 0) {
        subscription->was_missing = true;
        mqrt_start_time_topic_missing(subscription->start_time);
    }
    mqrt_log_throttled(subscription->member->env, MQRT_WARN,
                       "topic %s does not exist, or its brokers are down; waiting for it",
                       subscription->route->topic);
}

void mqrt_group_routed(mqrt_group *group, mqrt_route *route, bool changed)
{
    mqrt_member *member = &group->member;
    mqrt_subscription *subscription = mqrt_member_subscription(member, route->topic);
    if (!subscription || !mqrt_subscription_needs_route(subscription) ||
        member->state != MQRT_MEMBER_JOINED)
        return;
    if (subscription->parent) {
        if (changed)
            mqrt_rebalance_request(&group->rebalance);
        return;
    }

    if (route->missing && !subscription->is_retry)
        wait_for_topic(subscription);
    mqrt_obstacles_log(subscription);
    MQRT_EACH (entry, route->entries)
        mqrt_session_join(mqrt_session_at(member, entry.broker));
    if (is_provisional(subscription))
        mqrt_route_refresh_later(route);
    if (changed || !group->rebalance.has_settled)
        mqrt_rebalance_request(&group->rebalance);
    mqrt_group_check_progress(group);
}

/* ---- Sessions ---- */

static void on_joined(mqrt_session *session)
{
    mqrt_member *member = session->member;
    mqrt_rebalance *rebalance = &mqrt_group_of(member)->rebalance;
    if (session->was_joined)
        mqrt_rebalance_freeze(rebalance);
    else
        mqrt_rebalance_request(rebalance);
    /* A broker that could not be reached at first may also be coming back from a restart. */
    if (session->was_tried)
        mqrt_locks_reconnected(session);
    mqrt_locks_schedule(session);
    MQRT_EACH (subscription, member->subscriptions)
        mqrt_start_time_share(subscription->start_time);

    /* The heartbeat has created the retry topic there. */
    const mqrt_subscription *retries = mqrt_member_subscription(member, member->retry_topic);
    if (retries && retries->is_active && !mqrt_route_find(retries->route, session->broker))
        mqrt_route_refresh(retries->route);
}

static void on_join_failed(mqrt_session *session)
{
    mqrt_group *group = mqrt_group_of(session->member);
    /* Rebalancing waits for the first attempt at each broker. */
    if (!session->was_tried)
        mqrt_rebalance_request(&group->rebalance);
    mqrt_group_check_progress(group);
    MQRT_LIST_EACH (pq, session->queues, mqrt_pq, in_session)
        mqrt_route_refresh_later(pq->subscription->route);
}

/* After each heartbeat the offsets are committed again. A commit that had timed out, from this
 * member or from an earlier owner, may have arrived since and moved an offset back. */
static void on_heartbeat_accepted(mqrt_session *session)
{
    MQRT_LIST_EACH (pq, session->queues, mqrt_pq, in_session) {
        if (session->member->offset_store->is_shared)
            mqrt_commit_repeat(pq);
        mqrt_pq_mark(pq);
    }
}

/* The broker may come back without its locks and its latest commits. */
static void on_connection_lost(mqrt_session *session)
{
    mqrt_locks_disconnected(session);
    mqrt_broker_offsets_forget(session);
    MQRT_LIST_EACH (pq, session->queues, mqrt_pq, in_session) {
        mqrt_commit_repeat(pq);
        mqrt_fetcher_forget_end(pq->gen.fetcher);
    }
}

static void on_broker_gone(mqrt_session *session)
{
    MQRT_LIST_EACH (pq, session->queues, mqrt_pq, in_session)
        mqrt_pq_assign(pq, false);
}

static void on_access_checked(mqrt_session *session, const mqrt_subscription *subscription,
                              bool is_refused)
{
    MQRT_LIST_EACH (pq, session->queues, mqrt_pq, in_session) {
        if (pq->subscription != subscription && pq->subscription->parent != subscription)
            continue;
        if (is_refused) {
            mqrt_fetcher_abandon(pq->gen.fetcher);
            mqrt_fetcher_forget_end(pq->gen.fetcher);
        }
        mqrt_pq_mark(pq);
    }
}

/* ---- Queues ---- */

static void on_progressed(mqrt_member *member)
{
    mqrt_group_check_progress(mqrt_group_of(member));
}

static void on_lock_refused(mqrt_member *member)
{
    mqrt_rebalance_lock_refused(&mqrt_group_of(member)->rebalance);
}

static void on_lock_tested(mqrt_pq *pq, bool is_free)
{
    mqrt_rebalance_lock_tested(&mqrt_group_of(pq->member)->rebalance, pq, is_free);
}

const mqrt_member_events mqrt_group_events = {
    .progressed = on_progressed,
    .lock_refused = on_lock_refused,
    .lock_tested = on_lock_tested,
    .rejoining = mqrt_locks_reclaim,
    .joined = on_joined,
    .join_failed = on_join_failed,
    .heartbeat_accepted = on_heartbeat_accepted,
    .connection_lost = on_connection_lost,
    .broker_gone = on_broker_gone,
    .access_checked = on_access_checked,
};
