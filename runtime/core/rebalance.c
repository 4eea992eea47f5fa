#include "core/rebalance.h"

#include "core/group.h"
#include "core/pop_retry.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "core/session.h"

enum {
    HOLD_MS = 5000,
    /* So that a broker that keeps falling over cannot stop rebalancing for good. */
    LONGEST_FREEZE_MS = 30000,
    /* A broker may take connections before the name servers hear of it, so they are asked again. */
    FREEZE_REFRESH_MS = HOLD_MS - 500,
    RECHECK_INTERVAL_MS = 100,
    /* A silent broker must not hold up the queues of the others. */
    CONFIRM_TIMEOUT_MS = 250,
    LOGGED_QUEUES = 32,
};

static void on_start(mqrt_timer *timer);

static mqrt_group *group_of(const mqrt_rebalance *rebalance)
{
    return MQRT_OWNER(rebalance, mqrt_group, rebalance);
}

void mqrt_rebalance_stop(mqrt_rebalance *rebalance)
{
    mqrt_core *core = group_of(rebalance)->core;
    mqrt_cancel(core, &rebalance->start);
    mqrt_cancel(core, &rebalance->period);
    mqrt_cancel(core, &rebalance->scheduled);
    mqrt_rpc_cancel(&rebalance->rpc);
    mqrt_queued_job_withdraw(&rebalance->queued_job);
    mqrt_audit_cancel(&rebalance->audit);
}

void mqrt_rebalance_deinit(mqrt_rebalance *rebalance)
{
    mqrt_rebalance_stop(rebalance);
    mqrt_member_list_deinit(&rebalance->member_list);
}

static bool is_under_way(const mqrt_rebalance *rebalance)
{
    return rebalance->queued_job || mqrt_rpc_is_busy(&rebalance->rpc);
}

bool mqrt_rebalance_is_quiet(const mqrt_rebalance *rebalance)
{
    return rebalance->settled && !rebalance->requested && !is_under_way(rebalance);
}

/* ---- When a round starts ---- */

static void start_within(mqrt_rebalance *rebalance, int64_t delay_ms)
{
    mqrt_group *group = group_of(rebalance);
    if (group->state == MQRT_GROUP_JOINED)
        mqrt_within(group->core, &rebalance->start, delay_ms, on_start);
}

void mqrt_rebalance_request(mqrt_rebalance *rebalance)
{
    rebalance->requested = true;
    start_within(rebalance, 0);
}

void mqrt_rebalance_recheck(mqrt_rebalance *rebalance)
{
    int64_t since_ms = group_of(rebalance)->core->now_ms - rebalance->rechecked_ms;
    rebalance->lock_was_refused = true;
    start_within(rebalance, MQRT_MAX(RECHECK_INTERVAL_MS - since_ms, 0));
}

static void on_period(mqrt_timer *timer)
{
    mqrt_group_rebalance(group_of(MQRT_OWNER(timer, mqrt_rebalance, period)));
}

static bool is_frozen(const mqrt_rebalance *rebalance)
{
    return rebalance->frozen_until_ms > group_of(rebalance)->core->now_ms;
}

void mqrt_rebalance_freeze(mqrt_rebalance *rebalance)
{
    mqrt_group *group = group_of(rebalance);
    int64_t now_ms = group->core->now_ms;
    if (!is_frozen(rebalance))
        rebalance->frozen_since_ms = now_ms;
    if (rebalance->settled && group->state == MQRT_GROUP_JOINED) {
        rebalance->frozen_until_ms =
            MQRT_MIN(now_ms + HOLD_MS, rebalance->frozen_since_ms + LONGEST_FREEZE_MS);
        mqrt_after(group->core, &rebalance->period, FREEZE_REFRESH_MS, on_period);
    }
    mqrt_group_rebalance(group);
}

static void on_scheduled(mqrt_timer *timer)
{
    mqrt_rebalance_request(MQRT_OWNER(timer, mqrt_rebalance, scheduled));
}

void mqrt_rebalance_at(mqrt_rebalance *rebalance, int64_t epoch_ms)
{
    mqrt_core *core = group_of(rebalance)->core;
    /* Each round renews the scheduled, which follows a wall clock that jumps. */
    int64_t delay_ms = MQRT_CLAMP(epoch_ms - core->epoch_ms + 1, 1, INT32_MAX);
    mqrt_after(core, &rebalance->scheduled, delay_ms, on_scheduled);
}

void mqrt_group_rebalance(mqrt_group *group)
{
    if (group->state != MQRT_GROUP_JOINED)
        return;
    MQRT_EACH (subscription, group->subscriptions)
        if (mqrt_subscription_is_followed(subscription))
            mqrt_route_refresh(subscription->route);
    mqrt_within(group->core, &group->rebalance.period, group->tuning.rebalance_interval_ms,
                on_period);
    mqrt_rebalance_request(&group->rebalance);
}

/* ---- The members ---- */

static bool is_routed(const mqrt_group *group, const mqrt_subscribed_topic *only,
                      const mqrt_broker *broker)
{
    MQRT_EACH (subscription, group->subscriptions)
        if ((only ? subscription == only : subscription->subscribed && !subscription->is_retry) &&
            mqrt_route_find(subscription->route, broker))
            return true;
    return false;
}

mqrt_session *mqrt_rebalance_coordinator(mqrt_group *group,
                                         const mqrt_subscribed_topic *subscription)
{
    mqrt_session *first = NULL;
    MQRT_EACH (session, group->sessions) {
        bool within_reach =
            mqrt_session_is_joined(session) || (mqrt_session_is_away(session) && !session->tried);
        if (within_reach &&
            (!first || mqrt_name_compare(session->broker->name, first->broker->name) < 0) &&
            is_routed(group, subscription, session->broker))
            first = session;
    }
    return first && mqrt_session_is_joined(first) ? first : NULL;
}

static void decide(mqrt_group *group)
{
    if (group->tuning.broker_assigns)
        mqrt_assignment_begin(group);
    else
        mqrt_allocation_begin(group);
}

static void report_repeated_id(const mqrt_group *group)
{
    const char *id = group->rebalance.member_list.repeated;
    if (id)
        mqrt_complain(group->core, MQRT_ERROR,
                      "%s: two members have the id %s, so both may consume the same queues; give "
                      "each its own --id (after a network break this passes within two minutes)",
                      group->name, id);
}

static void explain_missing_members(mqrt_group *group, mqrt_member_change call,
                                    const mqrt_reply *reply)
{
    if (call == MQRT_MEMBERS_TOO_MANY)
        mqrt_complain(group->core, MQRT_ERROR, "%s: the group is past the limit of %d members",
                      group->name, MQRT_MAX_MEMBERS);
    else if (reply->code == MQRT_SUCCESS ||
             mqrt_str_has(reply->frame ? reply->frame->remark : (mqrt_str){0}, "no consumer"))
        mqrt_complain(group->core, MQRT_WARN,
                      "%s: %s does not list this member; if it creates no groups by itself, create "
                      "this one",
                      group->name, reply->peer->address);
    else
        mqrt_complain(group->core, MQRT_WARN,
                      "%s: cannot list the members, so keeping the queues: %s", group->name,
                      mqrt_reply_explain(reply));
}

static void ask_for_members(mqrt_rebalance *rebalance, mqrt_peer *peer, int64_t timeout_ms,
                            mqrt_rpc_fn *done)
{
    mqrt_frame request = {.code = MQRT_REQ_MEMBERS};
    mqrt_frame_set(&request, "consumerGroup", group_of(rebalance)->name);
    mqrt_rpc_send(&rebalance->rpc, peer, &request, timeout_ms, done);
}

static void use_members(mqrt_rebalance *rebalance)
{
    mqrt_group *group = group_of(rebalance);
    rebalance->confirm_until_ms = 0;
    if (!rebalance->members_changed && rebalance->for_refusal)
        MQRT_EACH (session, group->sessions)
            mqrt_locker_unblock(&session->locker);
    if (rebalance->members_changed || rebalance->for_request)
        decide(group);
    else if (rebalance->requested || rebalance->lock_was_refused)
        start_within(rebalance, rebalance->requested ? 0 : RECHECK_INTERVAL_MS);
}

static void on_other_list(mqrt_rpc *rpc, mqrt_reply *reply);

/* Asks the next broker for its list, or goes on once all have agreed or the time is up. */
static void confirm_members(mqrt_rebalance *rebalance)
{
    mqrt_group *group = group_of(rebalance);
    const mqrt_session *coordinator = mqrt_rebalance_coordinator(group, NULL);
    while (rebalance->confirm_until_ms > group->core->now_ms &&
           rebalance->next_session < group->sessions.count) {
        const mqrt_session *session = group->sessions.at[rebalance->next_session++];
        if (session != coordinator && session->peer && session->peer->open &&
            is_routed(group, NULL, session->broker)) {
            ask_for_members(rebalance, session->peer, CONFIRM_TIMEOUT_MS, on_other_list);
            return;
        }
    }
    use_members(rebalance);
}

static bool lists_the_same(const mqrt_rebalance *rebalance, const mqrt_reply *reply)
{
    mqrt_json *json = mqrt_reply_json(reply);
    bool agrees =
        reply->code == MQRT_NO_REPLY ||
        mqrt_member_list_agrees(&rebalance->member_list, mqrt_json_get(json, "consumerIdList"),
                                group_of(rebalance)->core);
    mqrt_json_free(json);
    return agrees;
}

static void on_other_list(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_rebalance *rebalance = MQRT_OWNER(rpc, mqrt_rebalance, rpc);
    if (lists_the_same(rebalance, reply) && !is_frozen(rebalance))
        confirm_members(rebalance);
    else
        mqrt_rebalance_retry(rebalance);
}

/* Members that only the replica lists have not yet seen that the master is back. They get the time
 * to move to it, and to commit there. */
static void on_replica_list(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_rebalance *rebalance = MQRT_OWNER(rpc, mqrt_rebalance, rpc);
    if (!lists_the_same(rebalance, reply)) {
        rebalance->frozen_since_ms = group_of(rebalance)->core->now_ms;
        rebalance->frozen_until_ms = rebalance->frozen_since_ms + HOLD_MS;
    }
    on_other_list(rpc, reply);
}

static void on_members(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_rebalance *rebalance = MQRT_OWNER(rpc, mqrt_rebalance, rpc);
    mqrt_group *group = group_of(rebalance);
    if (is_frozen(rebalance)) {
        mqrt_rebalance_retry(rebalance);
        return;
    }
    mqrt_json *json = mqrt_reply_json(reply);
    mqrt_member_change call = mqrt_member_list_update(
        &rebalance->member_list, mqrt_json_get(json, "consumerIdList"), group->core);
    mqrt_json_free(json);

    if (call == MQRT_MEMBERS_WITHOUT_US || call == MQRT_MEMBERS_TOO_MANY) {
        explain_missing_members(group, call, reply);
        MQRT_EACH (session, group->sessions)
            if (session->peer == reply->peer)
                mqrt_session_heartbeat_soon(session);
        mqrt_rebalance_retry(rebalance);
        return;
    }
    report_repeated_id(group);
    if (rebalance->member_list.departures)
        mqrt_audit_departure(&rebalance->audit);

    /* A broker that has just restarted lists only the members that are back, and has no locks. A
     * new member cannot know of the restart, and one that seems alone would skip the locker. */
    rebalance->members_changed = call == MQRT_MEMBERS_DIFFER;
    bool seems_alone = rebalance->member_list.members.count == 1 &&
                       (rebalance->members_changed || rebalance->for_refusal);
    if ((!group->admitted || seems_alone) && !rebalance->confirm_until_ms)
        rebalance->confirm_until_ms = group->core->now_ms + MQRT_HEAD_START_MS;
    const mqrt_session *coordinator = mqrt_rebalance_coordinator(group, NULL);
    mqrt_peer *replica =
        coordinator && coordinator->broker->is_master ? coordinator->broker->replica : NULL;
    rebalance->next_session = 0;
    if (!group->admitted && seems_alone && replica)
        ask_for_members(rebalance, replica, CONFIRM_TIMEOUT_MS, on_replica_list);
    else
        confirm_members(rebalance);
    group->admitted = true;
}

static bool has_any_queue(const mqrt_group *group)
{
    MQRT_EACH (subscription, group->subscriptions)
        if (subscription->subscribed && !subscription->is_retry &&
            subscription->route->entries.count)
            return true;
    return false;
}

/* A strategy that looks across topics must not see only some of them. */
static bool knows_its_routes(const mqrt_group *group)
{
    MQRT_EACH (subscription, group->subscriptions)
        if (mqrt_subscription_is_followed(subscription) && !subscription->route->tried)
            return false;
    return true;
}

static void on_start(mqrt_timer *timer)
{
    mqrt_rebalance *rebalance = MQRT_OWNER(timer, mqrt_rebalance, start);
    mqrt_group *group = group_of(rebalance);
    mqrt_core *core = group->core;
    if (is_under_way(rebalance) || !(rebalance->requested || rebalance->lock_was_refused) ||
        !knows_its_routes(group))
        return;
    if (is_frozen(rebalance)) {
        start_within(rebalance, rebalance->frozen_until_ms - core->now_ms);
        return;
    }
    if (rebalance->requested && rebalance->backoff_ms == 0)
        MQRT_EACH (session, group->sessions)
            mqrt_access_renew(session);
    if (!mqrt_group_is_clustered(group) || !has_any_queue(group)) {
        rebalance->requested = rebalance->lock_was_refused = false;
        MQRT_EACH (subscription, group->subscriptions) {
            if (!subscription->subscribed || subscription->is_retry)
                continue;
            mqrt_pqs all = mqrt_rebalance_offer(subscription);
            mqrt_rebalance_apply(subscription, &all);
            free(all.at);
        }
        mqrt_rebalance_end(rebalance, true);
        return;
    }

    /* Without an coordinator the request stands, and is made again when a session is joined. */
    mqrt_session *coordinator = mqrt_rebalance_coordinator(group, NULL);
    if (!coordinator)
        return;
    rebalance->for_request = rebalance->requested;
    rebalance->for_refusal = rebalance->lock_was_refused;
    rebalance->requested = rebalance->lock_was_refused = false;
    if (rebalance->for_refusal)
        rebalance->rechecked_ms = core->now_ms;
    ask_for_members(rebalance, coordinator->peer, MQRT_RPC_TIMEOUT_MS, on_members);
}

/* ---- The result ---- */

mqrt_pqs mqrt_rebalance_offer(mqrt_subscribed_topic *subscription)
{
    mqrt_pqs offered = {0};
    MQRT_EACH (entry, subscription->route->entries)
        for (int32_t id = 0; id < entry.readable; id++)
            MQRT_PUSH(offered, mqrt_pq_of(subscription, entry.broker, id, false));
    return offered;
}

/* A dead broker's queues stay with whoever has their offsets, to resume as soon as it is back. */
static bool awaits_its_broker(const mqrt_pq *pq)
{
    return pq->wanted && (mqrt_session_is_away(pq->session) || is_frozen(&pq->group->rebalance));
}

void mqrt_rebalance_apply(mqrt_subscribed_topic *subscription, const mqrt_pqs *taken)
{
    if (!subscription->subscribed)
        return;
    MQRT_EACH (pq, subscription->queues)
        pq->chosen = awaits_its_broker(pq);
    MQRT_EACH (pq, *taken)
        pq->chosen = true;
    MQRT_EACH (pq, subscription->queues) {
        subscription->group->rebalance.changed |=
            pq->wanted != pq->chosen && !subscription->is_retry;
        mqrt_pq_want(pq, pq->chosen);
    }
    subscription->was_assigned |= subscription->queues.count > 0;
}

static void log_assignment(const mqrt_group *group)
{
    mqrt_buf list = {0};
    const mqrt_pq *previous = NULL;
    size_t count = 0;
    MQRT_EACH (subscription, group->subscriptions) {
        MQRT_EACH (pq, subscription->queues) {
            if (!pq->wanted || subscription->is_retry || ++count > LOGGED_QUEUES)
                continue;
            if (previous && previous->subscription == subscription &&
                previous->session == pq->session)
                mqrt_buf_printf(&list, ",%d", pq->name.id);
            else
                mqrt_buf_printf(&list, "%s %s/%s/%d", previous ? "" : ":", pq->name.topic,
                                pq->name.broker, pq->name.id);
            previous = pq;
        }
    }
    if (count > LOGGED_QUEUES)
        mqrt_buf_add_text(&list, " ...");
    size_t members = group->rebalance.member_list.members.count;
    if (members > 1)
        mqrt_say(group->core, MQRT_INFO, "%s: one of %zu members, taking %zu queue%s%s",
                 group->name, members, count, count == 1 ? "" : "s", mqrt_buf_text(&list));
    else
        mqrt_say(group->core, group->mode == MQRT_PEEK ? MQRT_DEBUG : MQRT_INFO,
                 "%s: taking %zu queue%s%s", group->name, count, count == 1 ? "" : "s",
                 mqrt_buf_text(&list));
    mqrt_buf_deinit(&list);
}

static bool has_every_answer(const mqrt_group *group)
{
    MQRT_EACH (subscription, group->subscriptions)
        if (subscription->subscribed && !subscription->is_retry && !subscription->route->answered)
            return false;
    return true;
}

void mqrt_rebalance_end(mqrt_rebalance *rebalance, bool complete)
{
    mqrt_group *group = group_of(rebalance);
    mqrt_pop_retry_assign(group);
    complete = complete && has_every_answer(group);
    if (rebalance->changed || (complete && !rebalance->settled && has_any_queue(group)))
        log_assignment(group);
    rebalance->changed = false;
    rebalance->rounds++;
    rebalance->backoff_ms = 0;
    if (complete && !rebalance->settled) {
        rebalance->settled = true;
        group->busy_ms = group->core->now_ms;
    }
    if (rebalance->member_list.members.count > 1)
        mqrt_audit_request(&rebalance->audit);
    mqrt_group_check_progress(group);
    start_within(rebalance, 0);
}

void mqrt_rebalance_retry(mqrt_rebalance *rebalance)
{
    rebalance->requested = true;
    start_within(rebalance, mqrt_backoff(&rebalance->backoff_ms));
}
