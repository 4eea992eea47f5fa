#include "core/rebalance/rebalance.h"

#include "core/member/access.h"
#include "core/queue/lock.h"
#include "core/rebalance/assignment.h"
#include "core/rebalance/pop_retry.h"
#include "core/source/pull.h"

enum {
    FREEZE_MS = 5000,
    /* So that a broker that keeps restarting cannot stop rebalancing for ever. */
    LONGEST_FREEZE_MS = 30000,
    /* A broker may accept connections before the name servers list it, so they are asked again. */
    FREEZE_REFRESH_MS = FREEZE_MS - 500,
    LOCK_RECHECK_INTERVAL_MS = 100,
    /* A silent broker must not delay the queues of the others. */
    CONFIRM_TIMEOUT_MS = 250,
    POLL_INTERVAL_MS = 1000,
    /* A broker lists a lost connection until 2 minutes after its last heartbeat. */
    LOST_CONNECTION_MS = 150000,
};

static void on_start(mqrt_timer *timer);

static int64_t now_ms(const mqrt_rebalance *rebalance)
{
    return rebalance->member->env->now_ms;
}

static bool is_frozen(const mqrt_rebalance *rebalance)
{
    return rebalance->frozen_until_ms > now_ms(rebalance);
}

static void clear_round(mqrt_rebalance *rebalance)
{
    rebalance->round = (mqrt_rebalance_round){.state = MQRT_REBALANCE_IDLE};
}

void mqrt_rebalance_init(mqrt_rebalance *rebalance, mqrt_member *member)
{
    *rebalance = (mqrt_rebalance){
        .member = member,
        .audit.member = member,
        .meter.member = member,
        .adopter = {.member = member, .audit = &rebalance->audit},
    };
}

void mqrt_rebalance_stop(mqrt_rebalance *rebalance)
{
    mqrt_env *env = rebalance->member->env;
    mqrt_cancel(env, &rebalance->start);
    mqrt_cancel(env, &rebalance->period);
    mqrt_cancel(env, &rebalance->strategy_timer);
    mqrt_cancel(env, &rebalance->poll);
    mqrt_rpc_cancel(&rebalance->poll_rpc);
    mqrt_rpc_cancel(&rebalance->rpc);
    mqrt_queued_job_withdraw(&rebalance->round.strategy_job);
    mqrt_audit_cancel(&rebalance->audit);
    mqrt_load_cancel(&rebalance->meter);
    mqrt_adopter_stop(&rebalance->adopter);
    clear_round(rebalance);
}

bool mqrt_rebalance_is_quiet(const mqrt_rebalance *rebalance)
{
    return rebalance->has_settled && !(rebalance->pending_reasons & MQRT_REBALANCE_REQUESTED) &&
           rebalance->round.state == MQRT_REBALANCE_IDLE;
}

/* ---- Requesting a round ---- */

static void start_within(mqrt_rebalance *rebalance, int64_t delay_ms)
{
    if (rebalance->member->state == MQRT_MEMBER_JOINED)
        mqrt_within(rebalance->member->env, &rebalance->start, delay_ms, on_start);
}

void mqrt_rebalance_request(mqrt_rebalance *rebalance)
{
    rebalance->pending_reasons |= MQRT_REBALANCE_REQUESTED;
    start_within(rebalance, 0);
}

void mqrt_rebalance_lock_refused(mqrt_rebalance *rebalance)
{
    int64_t elapsed_ms = now_ms(rebalance) - rebalance->lock_recheck_ms;
    rebalance->pending_reasons |= MQRT_REBALANCE_LOCK_REFUSED;
    start_within(rebalance, MQRT_MAX(LOCK_RECHECK_INTERVAL_MS - elapsed_ms, 0));
}

/* The policy worker logs an adoption, since only the strategy can say whose queue it is. */
void mqrt_rebalance_lock_tested(mqrt_rebalance *rebalance, mqrt_pq *pq, bool is_free)
{
    if (mqrt_adopter_note_test(&rebalance->adopter, pq, is_free))
        mqrt_rebalance_request(rebalance);
}

static void on_period(mqrt_timer *timer)
{
    mqrt_rebalance_refresh(MQRT_OWNER(timer, mqrt_rebalance, period));
}

void mqrt_rebalance_refresh(mqrt_rebalance *rebalance)
{
    mqrt_member *member = rebalance->member;
    if (member->state != MQRT_MEMBER_JOINED)
        return;
    MQRT_EACH (subscription, member->subscriptions)
        if (mqrt_subscription_needs_route(subscription))
            mqrt_route_refresh(subscription->route);
    mqrt_within(member->env, &rebalance->period, mqrt_member_config(member)->rebalance_interval_ms,
                on_period);
    mqrt_rebalance_request(rebalance);
}

void mqrt_rebalance_freeze(mqrt_rebalance *rebalance)
{
    if (!is_frozen(rebalance))
        rebalance->frozen_since_ms = now_ms(rebalance);
    if (rebalance->has_settled && rebalance->member->state == MQRT_MEMBER_JOINED) {
        rebalance->frozen_until_ms =
            MQRT_MIN(now_ms(rebalance) + FREEZE_MS, rebalance->frozen_since_ms + LONGEST_FREEZE_MS);
        rebalance->adopter.paused_until_ms = rebalance->frozen_until_ms;
        mqrt_after(rebalance->member->env, &rebalance->period, FREEZE_REFRESH_MS, on_period);
    }
    mqrt_rebalance_refresh(rebalance);
}

static void on_strategy_timer(mqrt_timer *timer)
{
    mqrt_rebalance_request(MQRT_OWNER(timer, mqrt_rebalance, strategy_timer));
}

/* Each round sets this timer again, so it follows a wall clock that jumps. */
void mqrt_rebalance_at(mqrt_rebalance *rebalance, int64_t epoch_ms)
{
    mqrt_env *env = rebalance->member->env;
    int64_t delay_ms = MQRT_CLAMP(epoch_ms - env->epoch_ms + 1, 1, INT32_MAX);
    mqrt_after(env, &rebalance->strategy_timer, delay_ms, on_strategy_timer);
}

/* ---- Polling the members, because a proxy sends no notice when they change ---- */

static void on_polled(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_rebalance *rebalance = MQRT_OWNER(rpc, mqrt_rebalance, poll_rpc);
    if (reply->status == MQRT_REPLY_OK &&
        mqrt_member_list_has_changed(&rebalance->member->members, reply->members->ids.at,
                                     reply->members->ids.count))
        mqrt_rebalance_refresh(rebalance);
}

static void poll_members(mqrt_timer *timer)
{
    mqrt_rebalance *rebalance = MQRT_OWNER(timer, mqrt_rebalance, poll);
    const mqrt_member *member = rebalance->member;
    const mqrt_session *coordinator = mqrt_sessions_coordinator(member, NULL);
    if (coordinator && !is_frozen(rebalance) && !mqrt_rpc_is_busy(&rebalance->poll_rpc))
        mqrt_rpc_members(&rebalance->poll_rpc, mqrt_session_target(coordinator),
                         &(mqrt_group_request){member->name}, on_polled);
    mqrt_after(member->env, timer, POLL_INTERVAL_MS, poll_members);
}

/* ---- Ending a round ---- */

static bool has_any_queue(const mqrt_member *member)
{
    MQRT_EACH (subscription, member->subscriptions)
        if (mqrt_subscription_is_scripted(subscription) && subscription->route->entries.count)
            return true;
    return false;
}

static bool has_answer_for_every_route(const mqrt_member *member)
{
    MQRT_EACH (subscription, member->subscriptions)
        if (mqrt_subscription_is_scripted(subscription) && !subscription->route->answered)
            return false;
    return true;
}

void mqrt_rebalance_apply(mqrt_rebalance *rebalance, mqrt_subscription *subscription,
                          const mqrt_pqs *taken)
{
    rebalance->has_unlogged_change |=
        mqrt_assignment_apply(subscription, taken, is_frozen(rebalance));
}

void mqrt_rebalance_end(mqrt_rebalance *rebalance, bool is_complete)
{
    mqrt_member *member = rebalance->member;
    clear_round(rebalance);
    mqrt_pop_retry_assign(member);
    bool settles = is_complete && has_answer_for_every_route(member) && !rebalance->has_settled;
    if (rebalance->has_unlogged_change || (settles && has_any_queue(member)))
        mqrt_assignment_log(member);
    rebalance->has_unlogged_change = false;
    rebalance->rounds++;
    rebalance->backoff_ms = 0;
    if (settles) {
        rebalance->has_settled = true;
        mqrt_member_note_activity(member);
    }
    if (member->members.ids.count > 1)
        mqrt_audit_request(&rebalance->audit);
    mqrt_adopter_review(&rebalance->adopter, rebalance->has_new_members);
    rebalance->has_new_members = false;
    member->events->progressed(member);
    start_within(rebalance, 0);
}

void mqrt_rebalance_retry(mqrt_rebalance *rebalance)
{
    clear_round(rebalance);
    rebalance->pending_reasons |= MQRT_REBALANCE_REQUESTED;
    start_within(rebalance, mqrt_backoff(&rebalance->backoff_ms));
}

/* ---- Confirming the members ---- */

static void request_members(mqrt_rebalance *rebalance, const mqrt_session *session, mqrt_peer *peer,
                            int64_t timeout_ms, mqrt_rpc_fn *done)
{
    mqrt_rpc_members(&rebalance->rpc, (mqrt_target){peer, session->broker->name, timeout_ms},
                     &(mqrt_group_request){rebalance->member->name}, done);
}

static void use_members(mqrt_rebalance *rebalance)
{
    mqrt_member *member = rebalance->member;
    mqrt_rebalance_round *round = &rebalance->round;
    rebalance->confirm_until_ms = 0;
    if (!round->members_changed && round->reasons & MQRT_REBALANCE_LOCK_REFUSED)
        MQRT_EACH (session, member->sessions)
            mqrt_locks_unblock(session);

    if (!round->members_changed && !(round->reasons & MQRT_REBALANCE_REQUESTED)) {
        clear_round(rebalance);
        if (rebalance->pending_reasons)
            start_within(rebalance, rebalance->pending_reasons & MQRT_REBALANCE_REQUESTED
                                        ? 0
                                        : LOCK_RECHECK_INTERVAL_MS);
    } else if (mqrt_member_config(member)->broker_assigns) {
        round->state = MQRT_REBALANCE_ASKING_BROKER;
        mqrt_rebalance_ask_broker(rebalance);
    } else {
        round->state = MQRT_REBALANCE_ASKING_STRATEGY;
        mqrt_rebalance_ask_strategy(rebalance);
    }
}

static void on_other_list(mqrt_rpc *rpc, mqrt_reply *reply);

/* Asks the next broker for its list, or goes on once all have agreed or the time is up. */
static void confirm_members(mqrt_rebalance *rebalance)
{
    const mqrt_member *member = rebalance->member;
    const mqrt_session *coordinator = mqrt_sessions_coordinator(member, NULL);
    while (rebalance->confirm_until_ms > now_ms(rebalance) &&
           rebalance->round.next_session < member->sessions.count) {
        const mqrt_session *session = member->sessions.at[rebalance->round.next_session++];
        if (session != coordinator && session->peer && session->peer->open &&
            mqrt_session_has_topic(session, NULL)) {
            request_members(rebalance, session, session->peer, CONFIRM_TIMEOUT_MS, on_other_list);
            return;
        }
    }
    use_members(rebalance);
}

static bool lists_the_same(const mqrt_member *member, const mqrt_reply *reply)
{
    return reply->status == MQRT_REPLY_NONE ||
           mqrt_member_list_agrees(&member->members, reply->members->ids.at,
                                   reply->members->ids.count, member->client->id);
}

static void on_other_list(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_rebalance *rebalance = MQRT_OWNER(rpc, mqrt_rebalance, rpc);
    if (lists_the_same(rebalance->member, reply) && !is_frozen(rebalance))
        confirm_members(rebalance);
    else
        mqrt_rebalance_retry(rebalance);
}

/* Members that only the replica lists have not yet seen that the master is back. They get time to
 * move to it, and to commit there. */
static void on_replica_list(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_rebalance *rebalance = MQRT_OWNER(rpc, mqrt_rebalance, rpc);
    if (!mqrt_member_list_has_all(&rebalance->member->members, reply->members->ids.at,
                                  reply->members->ids.count)) {
        rebalance->frozen_since_ms = now_ms(rebalance);
        rebalance->frozen_until_ms = now_ms(rebalance) + FREEZE_MS;
    }
    if (is_frozen(rebalance))
        mqrt_rebalance_retry(rebalance);
    else
        confirm_members(rebalance);
}

/* A broker that has just restarted lists only the members that have rejoined, and has no locks. A
 * new member cannot know of the restart, and one that seems alone would run without the locks. */
static void begin_confirming(mqrt_rebalance *rebalance)
{
    mqrt_member *member = rebalance->member;
    mqrt_rebalance_round *round = &rebalance->round;
    bool is_new = !member->is_admitted;
    bool seems_alone = member->members.ids.count == 1 &&
                       (round->members_changed || round->reasons & MQRT_REBALANCE_LOCK_REFUSED);
    round->state = MQRT_REBALANCE_CONFIRMING_MEMBERS;
    member->is_admitted = true;
    if ((is_new || seems_alone) && !rebalance->confirm_until_ms)
        rebalance->confirm_until_ms = now_ms(rebalance) + MQRT_REJOIN_MS;

    const mqrt_session *coordinator = mqrt_sessions_coordinator(member, NULL);
    if (is_new && coordinator && coordinator->broker->is_master && coordinator->broker->replica)
        request_members(rebalance, coordinator, coordinator->broker->replica, CONFIRM_TIMEOUT_MS,
                        on_replica_list);
    else
        confirm_members(rebalance);
}

/* ---- Listing the members ---- */

static void report_unusable_list(const mqrt_member *member, mqrt_member_change change,
                                 const mqrt_reply *reply)
{
    if (change == MQRT_MEMBERS_TOO_MANY)
        mqrt_log_throttled(member->env, MQRT_ERROR, "%s: the group is past the limit of %d members",
                           member->name, MQRT_MAX_MEMBERS);
    else if (reply->status == MQRT_REPLY_OK)
        mqrt_log_throttled(
            member->env, MQRT_WARN,
            "%s: %s does not list this member; if it creates no groups by itself, create "
            "this one",
            member->name, reply->peer->address);
    else
        mqrt_log_throttled(member->env, MQRT_WARN,
                           "%s: cannot list the members, so keeping the queues: %s", member->name,
                           mqrt_reply_explain(reply));
}

static void on_members(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_rebalance *rebalance = MQRT_OWNER(rpc, mqrt_rebalance, rpc);
    mqrt_member *member = rebalance->member;
    if (is_frozen(rebalance)) {
        mqrt_rebalance_retry(rebalance);
        return;
    }
    mqrt_member_change change =
        mqrt_member_list_update(&member->members, reply->members->ids.at, reply->members->ids.count,
                                member->client->id, now_ms(rebalance));
    if (change == MQRT_MEMBERS_WITHOUT_US || change == MQRT_MEMBERS_TOO_MANY) {
        report_unusable_list(member, change, reply);
        mqrt_sessions_heartbeat_soon(member, reply->peer);
        mqrt_rebalance_retry(rebalance);
        return;
    }
    if (mqrt_peer_is_relayed(reply->peer))
        mqrt_within(member->env, &rebalance->poll, POLL_INTERVAL_MS, poll_members);
    if (member->members.repeated &&
        now_ms(rebalance) - member->members.repeated_since_ms > LOST_CONNECTION_MS)
        mqrt_log_throttled(
            member->env, MQRT_ERROR,
            "%s: two members have the id %s, so both may consume the same queues; give "
            "each its own --id",
            member->name, member->members.repeated);
    if (member->members.departures)
        mqrt_audit_after_departure(&rebalance->audit);
    rebalance->round.members_changed = change == MQRT_MEMBERS_DIFFER;
    rebalance->has_new_members |= rebalance->round.members_changed;
    begin_confirming(rebalance);
}

/* ---- Starting a round ---- */

/* A strategy that looks across topics must see all of them. */
static bool has_tried_every_route(const mqrt_member *member)
{
    MQRT_EACH (subscription, member->subscriptions)
        if (mqrt_subscription_needs_route(subscription) && !subscription->route->tried)
            return false;
    return true;
}

static bool is_in_use(const mqrt_access *access)
{
    MQRT_LIST_EACH (pq, access->session->queues, mqrt_pq, in_session)
        if (pq->subscription == access->subscription)
            return true;
    return access->refusal && access->subscription->is_active;
}

static void renew_accesses(const mqrt_member *member)
{
    MQRT_EACH (session, member->sessions)
        MQRT_EACH (access, session->accesses)
            if (is_in_use(access))
                mqrt_access_renew(access);
}

static void take_every_queue(mqrt_rebalance *rebalance)
{
    rebalance->pending_reasons = 0;
    MQRT_EACH (subscription, rebalance->member->subscriptions) {
        if (!mqrt_subscription_is_scripted(subscription))
            continue;
        mqrt_pqs all = mqrt_pqs_in_route(subscription, &mqrt_pull_source);
        mqrt_rebalance_apply(rebalance, subscription, &all);
        free(all.at);
    }
    mqrt_rebalance_end(rebalance, true);
}

static void on_start(mqrt_timer *timer)
{
    mqrt_rebalance *rebalance = MQRT_OWNER(timer, mqrt_rebalance, start);
    const mqrt_member *member = rebalance->member;
    unsigned reasons = rebalance->pending_reasons;
    if (rebalance->round.state != MQRT_REBALANCE_IDLE || !reasons || !has_tried_every_route(member))
        return;
    if (is_frozen(rebalance)) {
        start_within(rebalance, rebalance->frozen_until_ms - now_ms(rebalance));
        return;
    }
    if (reasons & MQRT_REBALANCE_REQUESTED && rebalance->backoff_ms == 0)
        renew_accesses(member);
    if (!mqrt_member_is_clustering(member) || !has_any_queue(member)) {
        take_every_queue(rebalance);
        return;
    }

    /* Without a coordinator the reasons stay pending. Joining a broker requests a round again. */
    const mqrt_session *coordinator = mqrt_sessions_coordinator(member, NULL);
    if (!coordinator)
        return;
    rebalance->round =
        (mqrt_rebalance_round){.state = MQRT_REBALANCE_LISTING_MEMBERS, .reasons = reasons};
    rebalance->pending_reasons = 0;
    if (reasons & MQRT_REBALANCE_LOCK_REFUSED)
        rebalance->lock_recheck_ms = now_ms(rebalance);
    request_members(rebalance, coordinator, coordinator->peer, 0, on_members);
}
