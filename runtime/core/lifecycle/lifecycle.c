#include "core/lifecycle/lifecycle.h"

#include "core/dispatch/notice.h"
#include "core/dispatch/polled.h"
#include "core/dispatch/readiness.h"
#include "core/dispatch/skip_key.h"
#include "core/lifecycle/lifetime.h"
#include "core/offsets/committer.h"
#include "core/queue/lock.h"
#include "core/source/fetcher.h"
#include "core/start/starter.h"

enum {
    LAST_COMMIT_TIMEOUT_MS = 4000, /* Enough for one request to time out and another to succeed. */
    UNLOCK_TIMEOUT_MS = 2000,
    LONGEST_EXTRA_REVOKE_MS = 15000,
    SOURCE_SWITCH_POLL_MS = 50,
    FIND_MASTER_TIMEOUT_MS = 1000,
    FIND_MASTER_POLL_MS = 5,
};

static bool is_stopping(const mqrt_pq *pq)
{
    return pq->member->process->is_stopping;
}

/* ---- Which state comes next. These functions change nothing. ---- */

/* Pulling and popping share the broker's offset, so one must end before the other begins. */
static bool awaits_other_source(const mqrt_pq *pq)
{
    if (!mqrt_pq_config(pq)->broker_assigns)
        return false;
    MQRT_LIST_EACH (other, pq->session->queues, mqrt_pq, in_session)
        if (other->subscription == pq->subscription && other->source != pq->source &&
            !other->is_assigned)
            return true;
    return false;
}

static bool can_start(const mqrt_pq *pq)
{
    return mqrt_session_is_joined(pq->session) && mqrt_lock_allows_work(pq) &&
           !awaits_other_source(pq);
}

/* An ordered queue is not handed over while a handler runs on it, however long that takes. */
static bool is_kept_by_handler(const mqrt_pq *pq)
{
    return pq->member->order != MQRT_UNORDERED && pq->jobs > 0;
}

static bool has_drained(const mqrt_pq *pq)
{
    if (pq->is_overdue)
        return is_stopping(pq) || !is_kept_by_handler(pq);
    /* Only a pop can still be in flight. Its messages must be handled here: if the group now
     * pulls, nobody pops them again. */
    if (pq->gen.fetcher->fetches.count && !is_stopping(pq))
        return false;
    return mqrt_pq_is_quiet(pq) && !is_kept_by_handler(pq);
}

/* Draining may have used up handoff_timeout, so on_revoke gets that time again. */
static int64_t extra_revoke_until_ms(const mqrt_pq *pq)
{
    return pq->since_ms + MQRT_MIN(mqrt_pq_config(pq)->handoff_timeout_ms, LONGEST_EXTRA_REVOKE_MS);
}

static bool has_revoked(const mqrt_pq *pq)
{
    if (pq->is_overdue) /* Workers that are stuck in a handler get no extra time. */
        return extra_revoke_until_ms(pq) <= pq->env->now_ms ||
               !mqrt_notice_is_revoking(pq, pq->since_ms - mqrt_pq_config(pq)->handoff_timeout_ms);
    /* A pull consumer that a stop or a reload has told to return may still commit. */
    bool may_commit =
        is_stopping(pq) ? pq->gen.uncommitted.count > 0 : mqrt_polled_by_retired_worker(pq);
    return pq->revocations == 0 && !may_commit;
}

static bool is_finding_master(const mqrt_pq *pq)
{
    return pq->own.find_master_until_ms > pq->env->now_ms &&
           (mqrt_rpc_is_busy(&pq->subscription->route->rpc) ||
            mqrt_session_is_joining(pq->session));
}

static bool has_committed(const mqrt_pq *pq)
{
    return pq->is_overdue || (mqrt_commit_is_settled(pq) && !is_finding_master(pq));
}

static bool has_released(const mqrt_pq *pq)
{
    bool cannot_unlock = is_stopping(pq) && !mqrt_session_is_joined(pq->session);
    return !pq->lease.is_requested || pq->is_overdue || cannot_unlock || is_kept_by_handler(pq);
}

static mqrt_pq_state next_state(const mqrt_pq *pq)
{
    switch (pq->state) {
    case MQRT_PQ_UNOWNED:
        return pq->is_assigned ? MQRT_PQ_WAITING : pq->state;
    case MQRT_PQ_WAITING:
        return !pq->is_assigned ? MQRT_PQ_RELEASING : can_start(pq) ? MQRT_PQ_STARTING : pq->state;
    case MQRT_PQ_STARTING:
        return !pq->is_assigned    ? MQRT_PQ_DRAINING
               : pq->own.has_start ? MQRT_PQ_RUNNING
                                   : pq->state;
    case MQRT_PQ_RUNNING:
        if (!pq->is_assigned)
            return MQRT_PQ_DRAINING;
        return pq->gen.fetcher->is_out_of_range && mqrt_pq_is_empty(pq) ? MQRT_PQ_STARTING
                                                                        : pq->state;
    case MQRT_PQ_DRAINING:
        return has_drained(pq) ? MQRT_PQ_REVOKING : pq->state;
    case MQRT_PQ_REVOKING:
        return has_revoked(pq) ? MQRT_PQ_COMMITTING : pq->state;
    case MQRT_PQ_COMMITTING:
        return has_committed(pq) ? MQRT_PQ_RELEASING : pq->state;
    case MQRT_PQ_RELEASING:
        return has_released(pq) ? MQRT_PQ_UNOWNED : pq->state;
    }
    return pq->state;
}

/* ---- Entering a state ---- */

static void on_deadline(mqrt_timer *timer)
{
    mqrt_pq *pq = MQRT_OWNER(timer, mqrt_pq, deadline);
    /* Except during a stop, the last commit and the unlock wait for a broker to come back. */
    bool needs_broker = pq->state == MQRT_PQ_COMMITTING || pq->state == MQRT_PQ_RELEASING;
    bool has_just_joined = pq->env->now_ms - pq->session->joined_ms < LAST_COMMIT_TIMEOUT_MS;
    if (needs_broker && !is_stopping(pq) &&
        (mqrt_session_is_joining(pq->session) || has_just_joined))
        mqrt_after(pq->env, timer, UNLOCK_TIMEOUT_MS, on_deadline);
    else
        pq->is_overdue = true;
    mqrt_pq_mark(pq);
}

static void set_deadline(mqrt_pq *pq, int64_t timeout_ms)
{
    pq->is_overdue = false;
    mqrt_after(pq->env, &pq->deadline, timeout_ms, on_deadline);
}

static void set_state(mqrt_pq *pq, mqrt_pq_state state)
{
    mqrt_log(pq->env, MQRT_DEBUG, MQRT_PQ_FORMAT " is %s", MQRT_PQ_ARGS(pq),
             mqrt_pq_state_name(state));
    pq->state = state;
    pq->since_ms = pq->env->now_ms;
    mqrt_member_note_activity(pq->member);
}

static void announce(mqrt_pq *pq, bool is_assigned)
{
    if (pq->own.is_announced != is_assigned)
        mqrt_notice_post(pq, is_assigned ? MQRT_JOB_ASSIGN : MQRT_JOB_REVOKE);
    pq->own.is_announced = is_assigned;
}

/* Forgets all that this member did with the queue, and keeps only the state of its lock. */
static void forget_ownership(mqrt_pq *pq)
{
    announce(pq, false);
    mqrt_pq_end_ownership(pq);
    mqrt_pq_begin_ownership(pq);
}

static void take(mqrt_pq *pq)
{
    mqrt_list_append(&pq->member->queues, &pq->in_member);
    mqrt_list_append(&pq->session->queues, &pq->in_session);
    mqrt_lock_begin(pq);
    mqrt_pq_begin_ownership(pq);
}

static void give_up(mqrt_pq *pq)
{
    mqrt_pq_end_ownership(pq);
    mqrt_lock_forget(pq);
    mqrt_cancel(pq->env, &pq->deadline);
    mqrt_list_remove(&pq->in_member);
    mqrt_list_remove(&pq->in_session);
}

static void recover_from_out_of_range(mqrt_pq *pq)
{
    mqrt_pq_next_generation(pq);
    pq->own.has_start = false;
    pq->own.to_offset = MQRT_NEVER;
    mqrt_starter_recover(pq->own.starter, pq->gen.window.end);
}

static void begin_last_commit(mqrt_pq *pq)
{
    if (pq->is_overdue && pq->gen.window.slots.count)
        mqrt_log(pq->env, MQRT_WARN,
                 MQRT_PQ_FORMAT ": handoff_timeout has passed, so unfinished messages from offset "
                                "%lld will be delivered again",
                 MQRT_PQ_ARGS(pq), (long long)mqrt_pq_commit_point(pq));
    mqrt_pq_last_generation(pq);
    mqrt_commit_repeat(pq);
    set_deadline(pq, LAST_COMMIT_TIMEOUT_MS);
    /* A master never learns of the commits that its replica accepted. So if the master is back, the
     * last commit must go to it. */
    if (!mqrt_pq_broker(pq)->is_master) {
        pq->own.find_master_until_ms = pq->env->now_ms + FIND_MASTER_TIMEOUT_MS;
        mqrt_route_refresh(pq->subscription->route);
    }
}

static bool is_about_to_be_popped(const mqrt_pq *pq)
{
    if (!mqrt_pq_config(pq)->broker_assigns)
        return false;
    MQRT_LIST_EACH (other, pq->session->queues, mqrt_pq, in_session)
        if (other->subscription == pq->subscription && other->source != pq->source &&
            other->is_assigned &&
            (other->name.id == MQRT_EVERY_QUEUE || other->name.id == pq->name.id))
            return true;
    return false;
}

static void begin_release(mqrt_pq *pq)
{
    if (mqrt_commit_is_behind(pq)) {
        mqrt_log(pq->env, MQRT_ERROR,
                 MQRT_PQ_FORMAT
                 ": could not commit offset %lld, so some messages will be delivered again",
                 MQRT_PQ_ARGS(pq), (long long)mqrt_pq_commit_point(pq));
        pq->member->process->has_unsaved_offsets |= is_stopping(pq);
    }
    if (mqrt_pq_has_offset(pq) && is_about_to_be_popped(pq))
        mqrt_pq_limit_pop(pq, mqrt_pq_commit_point(pq));
    forget_ownership(pq);
    set_deadline(pq, UNLOCK_TIMEOUT_MS);
    mqrt_locks_schedule(pq->session);
}

static void enter(mqrt_pq *pq, mqrt_pq_state state)
{
    mqrt_pq_state previous = pq->state;
    set_state(pq, state);
    switch (state) {
    case MQRT_PQ_UNOWNED:
        give_up(pq);
        pq->member->events->progressed(pq->member);
        break;
    case MQRT_PQ_WAITING:
        take(pq);
        break;
    case MQRT_PQ_STARTING:
        if (previous == MQRT_PQ_RUNNING)
            recover_from_out_of_range(pq);
        else if (pq->own.rewind_to == MQRT_OFFSET_NONE)
            mqrt_starter_begin(pq->own.starter);
        break;
    case MQRT_PQ_RUNNING:
        pq->pop_history = (mqrt_pop_history){0};
        announce(pq, true);
        break;
    case MQRT_PQ_DRAINING:
        mqrt_starter_cancel(pq->own.starter);
        pq->source->stop(pq);
        set_deadline(pq, mqrt_pq_config(pq)->handoff_timeout_ms);
        break;
    case MQRT_PQ_REVOKING:
        announce(pq, false);
        break;
    case MQRT_PQ_COMMITTING:
        begin_last_commit(pq);
        break;
    case MQRT_PQ_RELEASING:
        begin_release(pq);
        break;
    }
}

/* ---- The step ---- */

/* Drops the queue without a commit, and takes it anew. */
static void start_again(mqrt_pq *pq)
{
    forget_ownership(pq);
    mqrt_cancel(pq->env, &pq->deadline);
    set_state(pq, MQRT_PQ_WAITING);
}

static void lose_lock(mqrt_pq *pq)
{
    if (pq->state == MQRT_PQ_WAITING || pq->state == MQRT_PQ_RELEASING)
        return;
    mqrt_log(pq->env, MQRT_WARN,
             MQRT_PQ_FORMAT ": another member has taken the lock, so dropping the queue",
             MQRT_PQ_ARGS(pq));
    start_again(pq);
}

static void rewind_now(mqrt_pq *pq)
{
    int64_t offset = pq->own.rewind_to;
    pq->own.rewind_to = MQRT_OFFSET_NONE;
    mqrt_pq_next_generation(pq);
    mqrt_commit_repeat(pq);
    mqrt_pq_set_start(pq, offset);
}

/* These conditions can become true without any event that marks the queue. */
static void set_step_timer(mqrt_pq *pq)
{
    if (pq->state == MQRT_PQ_WAITING && awaits_other_source(pq))
        mqrt_pq_mark_at(pq, pq->env->now_ms + SOURCE_SWITCH_POLL_MS);
    else if (pq->state == MQRT_PQ_REVOKING && pq->is_overdue)
        mqrt_pq_mark_at(pq, extra_revoke_until_ms(pq));
    else if (pq->state == MQRT_PQ_COMMITTING && is_finding_master(pq))
        mqrt_pq_mark_at(pq, pq->env->now_ms + FIND_MASTER_POLL_MS);
}

void mqrt_pq_step(mqrt_pq *pq)
{
    if (mqrt_lock_take_loss(pq))
        lose_lock(pq);
    if (pq->own.must_read_store)
        start_again(pq);
    for (;;) {
        if (pq->own.rewind_to != MQRT_OFFSET_NONE && mqrt_pq_can_rewind(pq))
            rewind_now(pq);
        mqrt_pq_state state = next_state(pq);
        if (state == pq->state)
            break;
        enter(pq, state);
    }
    if (pq->state == MQRT_PQ_UNOWNED)
        return;

    set_step_timer(pq);
    pq->source->prepare(pq);
    mqrt_skip_key_step(pq);
    mqrt_commit_schedule(pq);
    mqrt_dispatcher_offer(pq);
    mqrt_fetcher_fetch(pq->gen.fetcher);
    if (!pq->member->process->is_ready ||
        (mqrt_pq_config(pq)->to.kind != MQRT_AT_NOTHING && mqrt_pq_is_caught_up(pq)))
        pq->member->events->progressed(pq->member);
}

bool mqrt_pq_seek(mqrt_pq *pq, mqrt_position position)
{
    if (!pq->source->has_offsets || !mqrt_pq_is_open(pq))
        return false;
    mqrt_pq_next_generation(pq);
    pq->own.has_start = false;
    set_state(pq, MQRT_PQ_STARTING);
    mqrt_starter_seek(pq->own.starter, position);
    return true;
}

void mqrt_pq_abort(mqrt_pq *pq)
{
    if (pq->state != MQRT_PQ_UNOWNED)
        give_up(pq);
    pq->state = MQRT_PQ_UNOWNED;
    mqrt_buf_deinit(&pq->stored_checkpoint);
}
