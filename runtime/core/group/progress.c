#include "core/group/progress.h"

#include "core/client/tracer.h"
#include "core/group/subscriptions.h"
#include "core/queue/lock.h"
#include "core/source/fetcher.h"
#include "core/start/start_time.h"

enum {
    /* A broker creates the retry topic at the first heartbeat. The name servers list it later. */
    RETRY_ROUTE_TIMEOUT_MS = 3000,
    /* A run that ends by itself waits this long for a broker, and then ends without it. */
    MISSING_BROKER_TIMEOUT_MS = 10000,
    LAST_TRACES_TIMEOUT_MS = 1000,
    POLL_MS = 5,
};

/* ---- Ready ---- */

/* A queue that another member has locked does not count: that member has given it a start. */
static bool is_about_to_start(const mqrt_pq *pq)
{
    return mqrt_session_is_joined(pq->session) && !pq->subscription->is_retry &&
           (pq->state == MQRT_PQ_STARTING ||
            (pq->state == MQRT_PQ_WAITING && !pq->lease.refused_since_ms));
}

/* Unless `from` is "first", a message that is sent before a queue has its start may be skipped. */
bool mqrt_group_is_ready(const mqrt_group *group)
{
    const mqrt_member *member = &group->member;
    if (!group->rebalance.has_settled || mqrt_member_config(member)->from_first)
        return group->rebalance.has_settled;
    MQRT_EACH (subscription, member->subscriptions)
        if (mqrt_start_time_is_unsaved(subscription->start_time))
            return false;
    MQRT_LIST_EACH (pq, member->queues, mqrt_pq, in_member)
        if (is_about_to_start(pq))
            return false;
    return true;
}

/* ---- Idle and finished ---- */

static bool awaits_retry_route(const mqrt_session *session)
{
    const mqrt_member *member = session->member;
    const mqrt_subscription *retries = mqrt_member_subscription(member, member->retry_topic);
    return retries && retries->is_active && retries->is_retry && mqrt_session_is_joined(session) &&
           member->env->now_ms - session->joined_ms < RETRY_ROUTE_TIMEOUT_MS &&
           !mqrt_route_find(retries->route, session->broker);
}

static bool has_all_its_queues(const mqrt_group *group)
{
    if (group->member.state != MQRT_MEMBER_JOINED || !mqrt_rebalance_is_quiet(&group->rebalance))
        return false;
    MQRT_EACH (session, group->member.sessions)
        if (mqrt_session_is_in_first_attempt(session) || awaits_retry_route(session))
            return false;
    return true;
}

static bool is_joined_anywhere(const mqrt_member *member)
{
    MQRT_EACH (session, member->sessions)
        if (mqrt_session_is_joined(session))
            return true;
    return false;
}

/* True if its broker has been down for long, or has left only a replica that does not serve it. */
static bool is_unreachable(const mqrt_pq *pq)
{
    const mqrt_session *session = pq->session;
    int64_t limit_ms = pq->env->now_ms - MISSING_BROKER_TIMEOUT_MS;
    if (mqrt_session_is_joining(session))
        return session->joining_since_ms < limit_ms && pq->jobs == 0 &&
               is_joined_anywhere(pq->member);
    return !session->broker->is_master && session->joined_ms < limit_ms &&
           pq->gen.window.slots.count == 0 &&
           (pq->gen.fetcher->backoff_ms > 0 || (!pq->own.has_start && pq->since_ms < limit_ms));
}

bool mqrt_group_is_idle(const mqrt_group *group)
{
    MQRT_LIST_EACH (pq, group->member.queues, mqrt_pq, in_member)
        if (!mqrt_pq_is_caught_up(pq) && !is_unreachable(pq))
            return false;
    return has_all_its_queues(group);
}

static bool is_finished(const mqrt_group *group)
{
    const mqrt_member *member = &group->member;
    if (mqrt_member_config(member)->to.kind == MQRT_AT_NOTHING)
        return false;
    MQRT_LIST_EACH (pq, member->queues, mqrt_pq, in_member)
        if (!pq->subscription->is_retry && !pq->gen.fetcher->has_reached_to && !is_unreachable(pq))
            return false;
    MQRT_EACH (subscription, member->subscriptions)
        if (mqrt_subscription_is_scripted(subscription) && subscription->route->entries.count == 0)
            return false;
    return mqrt_group_is_idle(group);
}

/* ---- Announcing ---- */

static void announce_once(mqrt_core *core, bool *is_announced, bool is_true, mqrt_news news)
{
    if (is_true && !*is_announced) {
        *is_announced = true;
        mqrt_process_announce(&core->process, news);
    }
}

static void announce_progress(mqrt_core *core)
{
    mqrt_process *process = &core->process;
    bool ready = !process->is_stopping, finished = ready, stopped = process->is_stopping;
    MQRT_EACH (group, core->groups) {
        ready = ready && mqrt_group_is_ready(group);
        finished = finished && is_finished(group);
        stopped = stopped && group->member.state == MQRT_MEMBER_STOPPED;
    }
    announce_once(core, &process->is_ready, ready, MQRT_NEWS_READY);
    announce_once(core, &core->has_finished, finished, MQRT_NEWS_FINISHED);
    announce_once(core, &core->has_stopped, stopped,
                  MQRT_NEWS_STOPPED | (process->has_unsaved_offsets ? MQRT_NEWS_UNSAVED : 0));
}

/* ---- Stopping ---- */

static bool has_left_everywhere(const mqrt_member *member)
{
    MQRT_EACH (session, member->sessions)
        if (session->state != MQRT_SESSION_NONE)
            return false;
    return true;
}

static bool is_still_tracing(const mqrt_group *group)
{
    const mqrt_member *member = &group->member;
    return !mqrt_tracers_flush(member->client) && member->env->now_ms < group->tracing_until_ms;
}

static bool may_hold_lock(const mqrt_member *member)
{
    MQRT_EACH (session, member->sessions)
        if (mqrt_locks_are_being_tested(session))
            return true;
    return member->queues.count > 0;
}

static void on_progress_timer(mqrt_timer *timer)
{
    mqrt_group *group = MQRT_OWNER(timer, mqrt_group, progress_timer);
    mqrt_member *member = &group->member;
    /* Unregistering tells the other members to take over, so it comes after the last unlock. */
    if (member->state == MQRT_MEMBER_HANDING_OVER && !may_hold_lock(member)) {
        member->state = MQRT_MEMBER_LEAVING;
        group->tracing_until_ms = member->env->now_ms + LAST_TRACES_TIMEOUT_MS;
        MQRT_EACH (session, member->sessions)
            mqrt_session_leave(session);
    }
    if (member->state == MQRT_MEMBER_LEAVING && is_still_tracing(group)) {
        mqrt_after(member->env, timer, POLL_MS, on_progress_timer);
    } else if (member->state == MQRT_MEMBER_LEAVING && has_left_everywhere(member)) {
        member->state = MQRT_MEMBER_STOPPED;
        mqrt_failures_flush(&group->failures);
    }
    announce_progress(group->core);
}

void mqrt_group_check_progress(mqrt_group *group)
{
    mqrt_within(group->member.env, &group->progress_timer, 0, on_progress_timer);
}

static void stop_group(mqrt_group *group)
{
    mqrt_member *member = &group->member;
    mqrt_rebalance_stop(&group->rebalance);
    member->state = MQRT_MEMBER_HANDING_OVER;
    MQRT_EACH (subscription, member->subscriptions)
        mqrt_subscription_drop_queues(subscription);
    mqrt_group_check_progress(group);
}

void mqrt_groups_stop(mqrt_core *core)
{
    if (core->process.is_stopping)
        return;
    core->process.is_stopping = true;
    MQRT_EACH (group, core->groups)
        stop_group(group);
    announce_progress(core);
}
