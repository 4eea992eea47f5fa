#include "core/process_queue.h"

#include "core/group.h"
#include "core/notice.h"
#include "core/route.h"
#include "core/session.h"

enum {
    LAST_COMMIT_TIMEOUT_MS = 4000, /* Enough for one request to time out and another to pass. */
    UNLOCK_TIMEOUT_MS = 2000,
    LONGEST_EXTRA_REVOKE_MS = 15000,
    MODE_SWITCH_POLL_MS = 50,
};

static int compare(const mqrt_pq *pq, const mqrt_broker *broker, int32_t id, bool popped)
{
    if (pq->session->broker != broker)
        return mqrt_name_compare(pq->name.broker, broker->name);
    return pq->name.id != id ? (pq->name.id < id ? -1 : 1) : pq->popped - popped;
}

mqrt_pq *mqrt_pq_of(mqrt_subscribed_topic *subscription, mqrt_broker *broker, int32_t id,
                    bool popped)
{
    size_t low = 0, high = subscription->queues.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        int order = compare(subscription->queues.at[middle], broker, id, popped);
        if (order == 0)
            return subscription->queues.at[middle];
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }

    mqrt_pq *pq = MQRT_NEW(mqrt_pq);
    pq->name = (mqrt_queue){subscription->route->topic, broker->name, id};
    pq->popped = popped;
    pq->group = subscription->group;
    pq->subscription = subscription;
    pq->session = mqrt_session_at(subscription->group, broker);
    pq->starter.is_late_arrival = subscription->was_missing || subscription->was_assigned;
    pq->starter.reset_to = pq->committer.stored = -1;
    pq->fetcher.bound = MQRT_NEVER;

    MQRT_PUSH(subscription->queues, pq);
    mqrt_pq **place = &subscription->queues.at[low];
    memmove(place + 1, place, (subscription->queues.count - 1 - low) * sizeof(mqrt_pq *));
    return *place = pq;
}

void mqrt_pq_address(const mqrt_pq *pq, mqrt_frame *request)
{
    mqrt_frame_set(request, "consumerGroup", pq->group->name);
    mqrt_frame_set(request, "topic", pq->name.topic);
    mqrt_frame_set_int(request, "queueId", pq->name.id);
}

/* Drops the messages and whatever is under way for them. The commit point stays. */
static void start_generation(mqrt_pq *pq)
{
    int64_t point = mqrt_commit_point(pq);
    pq->generation++;
    mqrt_starter_cancel(&pq->starter);
    mqrt_pop_start_reset(pq);
    mqrt_fetcher_reset(&pq->fetcher);
    mqrt_ordering_clear(&pq->ordering);
    pq->window.end = point;
    mqrt_log_check_interrupt(pq);
}

void mqrt_pq_deinit(mqrt_pq *pq)
{
    start_generation(pq);
    mqrt_ordering_deinit(&pq->ordering);
    mqrt_copy_history_free(pq->log_check.copies);
    mqrt_rpc_cancel(&pq->pop_retry.rpc);
}

/* ---- Entering a state ---- */

static void on_timer(mqrt_timer *timer)
{
    mqrt_pq *pq = MQRT_OWNER(timer, mqrt_pq, timer);
    /* Only a stop cannot wait for a broker to come back. */
    bool needs_broker = pq->state == MQRT_PQ_COMMITTING || pq->state == MQRT_PQ_RELEASING;
    bool just_back = pq->group->core->now_ms - pq->session->joined_ms < LAST_COMMIT_TIMEOUT_MS;
    if (needs_broker && !pq->group->core->stopping &&
        (mqrt_session_is_away(pq->session) || just_back))
        mqrt_after(pq->group->core, timer, UNLOCK_TIMEOUT_MS, on_timer);
    else
        pq->overdue = true;
    mqrt_pq_step(pq);
}

static void set_deadline(mqrt_pq *pq, int64_t timeout_ms)
{
    pq->overdue = false;
    mqrt_after(pq->group->core, &pq->timer, timeout_ms, on_timer);
}

const char *mqrt_pq_state_name(mqrt_pq_state state)
{
    static const char *const names[] = {"idle",     "waiting",  "starting",   "running",
                                        "draining", "revoking", "committing", "releasing"};
    return names[state];
}

static void set_state(mqrt_pq *pq, mqrt_pq_state state)
{
    mqrt_group *group = pq->group;
    mqrt_say(group->core, MQRT_DEBUG, MQRT_PQ_FORMAT " is %s", MQRT_PQ_ARGS(pq),
             mqrt_pq_state_name(state));
    pq->state = state;
    pq->since_ms = group->busy_ms = group->core->now_ms;
}

static void announce(mqrt_pq *pq, bool assigned)
{
    if (pq->announced != assigned)
        mqrt_notice_post(pq, assigned ? MQRT_JOB_ASSIGN : MQRT_JOB_REVOKE);
    pq->announced = assigned;
}

static void let_go(mqrt_pq *pq)
{
    start_generation(pq);
    mqrt_commit_cancel(pq);
    announce(pq, false);
    mqrt_log_check_forget(pq);
    pq->has_start = pq->ordering.paused = pq->starter.is_first_offset = false;
}

static bool is_about_to_be_popped(const mqrt_pq *pq)
{
    if (pq->popped || !pq->group->tuning.broker_assigns)
        return false;
    MQRT_LIST_EACH (other, pq->session->held, mqrt_pq, in_session)
        if (other->subscription == pq->subscription && other->popped && other->wanted &&
            (other->name.id == MQRT_EVERY_QUEUE || other->name.id == pq->name.id))
            return true;
    return false;
}

static void enter(mqrt_pq *pq, mqrt_pq_state state)
{
    mqrt_group *group = pq->group;
    mqrt_pq_state previous = pq->state;
    set_state(pq, state);
    switch (state) {
    case MQRT_PQ_UNOWNED:
        mqrt_cancel(group->core, &pq->timer);
        mqrt_list_remove(&pq->held);
        mqrt_list_remove(&pq->in_session);
        pq->lease = (mqrt_lease){0};
        pq->starter.reset_to = -1;
        mqrt_group_check_progress(group);
        break;
    case MQRT_PQ_WAITING:
        mqrt_list_append(&group->held, &pq->held);
        mqrt_list_append(&pq->session->held, &pq->in_session);
        mqrt_lock_request(pq);
        break;
    case MQRT_PQ_STARTING:
        if (previous == MQRT_PQ_WAITING) {
            mqrt_starter_begin(&pq->starter);
        } else {
            start_generation(pq);
            pq->has_start = false;
            pq->fetcher.bound = MQRT_NEVER;
            mqrt_starter_recover(&pq->starter, pq->window.end);
        }
        break;
    case MQRT_PQ_RUNNING:
        pq->pop_history = (mqrt_pop_history){0};
        announce(pq, true);
        break;
    case MQRT_PQ_DRAINING:
        mqrt_starter_cancel(&pq->starter);
        mqrt_pop_start_reset(pq);
        if (!pq->popped)
            mqrt_fetcher_abandon(&pq->fetcher);
        set_deadline(pq, group->tuning.handoff_timeout_ms);
        break;
    case MQRT_PQ_REVOKING:
        announce(pq, false);
        break;
    case MQRT_PQ_COMMITTING:
        if (pq->overdue && pq->window.slots.count)
            mqrt_say(group->core, MQRT_WARN,
                     MQRT_PQ_FORMAT
                     ": handoff_timeout is up, so messages from offset %lld will come again",
                     MQRT_PQ_ARGS(pq), (long long)mqrt_commit_point(pq));
        start_generation(pq);
        mqrt_commit_repeat(pq);
        set_deadline(pq, LAST_COMMIT_TIMEOUT_MS);
        break;
    case MQRT_PQ_RELEASING:
        if (mqrt_commit_is_behind(pq)) {
            mqrt_say(group->core, MQRT_ERROR,
                     MQRT_PQ_FORMAT
                     ": could not commit offset %lld, so some messages will come again",
                     MQRT_PQ_ARGS(pq), (long long)mqrt_commit_point(pq));
            group->core->unsaved |= group->core->stopping;
        }
        if (pq->has_start && is_about_to_be_popped(pq))
            mqrt_pop_start_limit(pq, mqrt_commit_point(pq));
        let_go(pq);
        set_deadline(pq, UNLOCK_TIMEOUT_MS);
        mqrt_locker_schedule(&pq->session->locker);
        break;
    }
}

/* ---- Leaving one ---- */

/* Pulling and popping share the broker's offset, so one must end before the other begins. */
static bool is_switching_mode(mqrt_pq *pq)
{
    if (!pq->group->tuning.broker_assigns)
        return false;
    MQRT_LIST_EACH (other, pq->session->held, mqrt_pq, in_session) {
        if (other->subscription == pq->subscription && other->popped != pq->popped &&
            !other->chosen) {
            set_deadline(pq, MODE_SWITCH_POLL_MS);
            return true;
        }
    }
    return false;
}

/* An ordered queue is not handed over while a handler is at work on it, however long that takes. */
static bool is_held_by_handler(const mqrt_pq *pq)
{
    return pq->group->order != MQRT_UNORDERED && pq->calls > 0;
}

/* What a pop still brings must be handled here: if the group now pulls, nobody pops it again. */
static bool awaits_pop(const mqrt_pq *pq)
{
    return pq->popped && pq->fetcher.pulls.count && !pq->overdue && !pq->group->core->stopping;
}

static bool has_drained(const mqrt_pq *pq)
{
    if (pq->overdue && pq->group->core->stopping)
        return true;
    if (awaits_pop(pq))
        return false;
    return (pq->overdue || mqrt_ordering_is_quiet(&pq->ordering)) && !is_held_by_handler(pq);
}

/* A pull consumer that a stop or a reload has told to return may still commit what it polled. */
static bool awaits_last_commit(const mqrt_pq *pq)
{
    MQRT_LIST_EACH (hold, pq->ordering.uncommitted, mqrt_uncommitted, in_ordering)
        if (pq->group->core->stopping || hold->worker->retired)
            return true;
    return false;
}

/* Draining may have used up handoff_timeout. So on_revoke gets that time again before the last
 * commit, except on the workers that are stuck in a handler. */
static bool has_revoked(mqrt_pq *pq)
{
    if (!pq->overdue)
        return pq->revocations == 0 && !awaits_last_commit(pq);
    mqrt_core *core = pq->group->core;
    int64_t timeout_ms = pq->group->tuning.handoff_timeout_ms;
    int64_t left_ms = pq->since_ms + MQRT_MIN(timeout_ms, LONGEST_EXTRA_REVOKE_MS) - core->now_ms;
    if (left_ms <= 0 || !mqrt_notice_is_revoking(pq, pq->since_ms - timeout_ms))
        return true;
    mqrt_after(core, &pq->timer, left_ms, on_timer);
    return false;
}

static bool has_released(const mqrt_pq *pq)
{
    bool cannot_ask = pq->group->core->stopping && !mqrt_session_is_joined(pq->session);
    return !pq->lease.asked || pq->overdue || cannot_ask || is_held_by_handler(pq);
}

static mqrt_pq_state next_state(mqrt_pq *pq)
{
    switch (pq->state) {
    case MQRT_PQ_UNOWNED:
        return pq->wanted ? MQRT_PQ_WAITING : pq->state;
    case MQRT_PQ_WAITING:
        if (!pq->wanted)
            return MQRT_PQ_RELEASING;
        return mqrt_session_is_joined(pq->session) && mqrt_lock_is_held(pq) &&
                       !is_switching_mode(pq)
                   ? MQRT_PQ_STARTING
                   : pq->state;
    case MQRT_PQ_STARTING:
        return !pq->wanted ? MQRT_PQ_DRAINING : pq->has_start ? MQRT_PQ_RUNNING : pq->state;
    case MQRT_PQ_RUNNING:
        if (!pq->wanted)
            return MQRT_PQ_DRAINING;
        return pq->fetcher.out_of_range && pq->window.slots.count == 0 &&
                       pq->ordering.uncommitted.count == 0
                   ? MQRT_PQ_STARTING
                   : pq->state;
    case MQRT_PQ_DRAINING:
        return has_drained(pq) ? MQRT_PQ_REVOKING : pq->state;
    case MQRT_PQ_REVOKING:
        return has_revoked(pq) ? MQRT_PQ_COMMITTING : pq->state;
    case MQRT_PQ_COMMITTING:
        return mqrt_commit_is_settled(pq) || pq->overdue ? MQRT_PQ_RELEASING : pq->state;
    case MQRT_PQ_RELEASING:
        return has_released(pq) ? MQRT_PQ_UNOWNED : pq->state;
    }
    return pq->state;
}

void mqrt_pq_step(mqrt_pq *pq)
{
    if (pq->stepping)
        return;
    pq->stepping = true;
    for (;;) {
        mqrt_commit_schedule(pq);
        mqrt_pq_state state = next_state(pq);
        if (state == pq->state)
            break;
        enter(pq, state);
    }
    pq->stepping = false;

    mqrt_dispatcher_offer(&pq->ordering);
    mqrt_log_check_begin_if_due(pq);
    mqrt_fetcher_fetch(&pq->fetcher);
    if (!pq->group->core->ready ||
        (pq->group->tuning.to.kind != MQRT_AT_NOTHING && mqrt_pq_is_caught_up(pq)))
        mqrt_group_check_progress(pq->group);
}

/* ---- Events ---- */

void mqrt_pq_want(mqrt_pq *pq, bool wanted)
{
    pq->wanted = wanted;
    mqrt_pq_step(pq);
}

void mqrt_pq_set_start(mqrt_pq *pq, int64_t offset)
{
    pq->window.end = offset;
    pq->has_start = true;
    mqrt_log_check_started(pq);
    mqrt_pq_step(pq);
}

void mqrt_pq_lose_lock(mqrt_pq *pq)
{
    if (pq->state == MQRT_PQ_WAITING || pq->state == MQRT_PQ_RELEASING)
        return;
    mqrt_say(pq->group->core, MQRT_WARN,
             MQRT_PQ_FORMAT ": another member has taken the lock, so dropping the queue",
             MQRT_PQ_ARGS(pq));
    let_go(pq);
    mqrt_cancel(pq->group->core, &pq->timer);
    set_state(pq, MQRT_PQ_WAITING);
    mqrt_pq_step(pq);
}

bool mqrt_pq_rewind(mqrt_pq *pq, int64_t offset)
{
    if (pq->popped || pq->state < MQRT_PQ_STARTING || pq->state > MQRT_PQ_COMMITTING)
        return false;
    start_generation(pq);
    pq->committer.is_uncertain = true;
    mqrt_pq_set_start(pq, offset);
    return true;
}

bool mqrt_pq_reset(mqrt_pq *pq, int64_t offset)
{
    bool is_ours = mqrt_pq_rewind(pq, offset);
    if (is_ours)
        mqrt_say(pq->group->core, MQRT_INFO, MQRT_PQ_FORMAT " was reset to offset %lld",
                 MQRT_PQ_ARGS(pq), (long long)offset);
    return is_ours;
}

bool mqrt_pq_seek(mqrt_pq *pq, mqrt_position position)
{
    if (pq->popped || !mqrt_pq_is_open(pq))
        return false;
    start_generation(pq);
    pq->has_start = false;
    set_state(pq, MQRT_PQ_STARTING);
    mqrt_starter_seek(&pq->starter, position);
    return true;
}
