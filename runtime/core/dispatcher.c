#include "core/dispatcher.h"

#include "core/group.h"
#include "core/notice.h"
#include "core/process_queue.h"
#include "core/retry.h"
#include "core/worker.h"

/* A rate may make up for this much lost time, since timers and workers are not punctual. */
enum { RATE_SLACK_US = 20000 };

static mqrt_group *group_of(const mqrt_dispatcher *dispatcher)
{
    return MQRT_OWNER(dispatcher, mqrt_group, dispatcher);
}

void mqrt_dispatcher_deinit(mqrt_dispatcher *dispatcher)
{
    MQRT_CHECK(dispatcher->workers.count == 0);
    mqrt_job_queue_clear(&dispatcher->job_queue);
}

static void step_queues(mqrt_group *group)
{
    MQRT_LIST_EACH (pq, group->held, mqrt_pq, held)
        mqrt_pq_step(pq);
}

void mqrt_dispatcher_retune(mqrt_dispatcher *dispatcher)
{
    dispatcher->next_start_us = 0;
    step_queues(group_of(dispatcher));
}

void mqrt_group_pause(mqrt_group *group, bool paused)
{
    if (paused && !group->dispatcher.paused)
        MQRT_LIST_EACH (pq, group->held, mqrt_pq, held)
            pq->ordering.paused_ms = group->core->now_ms;
    group->dispatcher.paused = paused;
    step_queues(group);
}

void mqrt_dispatcher_mark_ready(mqrt_dispatcher *dispatcher)
{
    if (dispatcher->job_queue.idle.count && !dispatcher->marked_ready.list)
        mqrt_list_append(&group_of(dispatcher)->core->marked_ready, &dispatcher->marked_ready);
}

static void on_timer(mqrt_timer *timer)
{
    mqrt_dispatcher_mark_ready(MQRT_OWNER(timer, mqrt_dispatcher, timer));
}

void mqrt_dispatcher_mark_ready_at(mqrt_dispatcher *dispatcher, int64_t when_ms)
{
    mqrt_core *core = group_of(dispatcher)->core;
    mqrt_within(core, &dispatcher->timer, when_ms - core->now_ms, on_timer);
}

/* Whether a ordering has a turn, and neither a wait nor the rate holds it back. */
static bool is_open(mqrt_dispatcher *dispatcher)
{
    mqrt_core *core = group_of(dispatcher)->core;
    if (dispatcher->turns.count == 0)
        return false;
    if (dispatcher->wait_until_ms > core->now_ms)
        mqrt_dispatcher_mark_ready_at(dispatcher, dispatcher->wait_until_ms);
    else if (dispatcher->next_start_us > (double)core->now_us)
        mqrt_dispatcher_mark_ready_at(dispatcher, (int64_t)(dispatcher->next_start_us / 1000) + 1);
    else
        return true;
    return false;
}

void mqrt_dispatcher_wake(mqrt_dispatcher *dispatcher)
{
    if (dispatcher->notices)
        MQRT_LIST_EACH (worker, dispatcher->job_queue.idle, mqrt_worker, idle)
            if (mqrt_notice_is_due(worker))
                mqrt_worker_wake(worker);
    mqrt_job_queue_wake(&dispatcher->job_queue);
    /* One is enough, as its claim stirs the dispatcher again. But a pull consumer may not be
     * polling. */
    if (is_open(dispatcher))
        while (mqrt_job_queue_wake_one(&dispatcher->job_queue) &&
               group_of(dispatcher)->tuning.polled)
            continue;
}

mqrt_ordering *mqrt_dispatcher_take_turn(mqrt_dispatcher *dispatcher)
{
    while (is_open(dispatcher)) {
        mqrt_ordering *ordering =
            MQRT_LINKED(mqrt_list_shift(&dispatcher->turns), mqrt_ordering, turn);
        /* Its lease may have run out while it stood in line. */
        if (mqrt_ordering_wants_keys(ordering) || mqrt_ordering_can_start(ordering))
            return ordering;
    }
    return NULL;
}

size_t mqrt_dispatcher_job_size(const mqrt_dispatcher *dispatcher)
{
    const mqrt_tuning *tuning = &group_of(dispatcher)->tuning;
    if (tuning->rate > 0 && tuning->rate < (double)tuning->batch_size)
        return MQRT_MAX((size_t)tuning->rate, 1);
    return tuning->batch_size;
}

void mqrt_dispatcher_charge(mqrt_dispatcher *dispatcher, size_t messages)
{
    const mqrt_group *group = group_of(dispatcher);
    if (group->tuning.rate <= 0)
        return;
    double now_us = (double)group->core->now_us;
    double from_us =
        dispatcher->next_start_us > now_us - RATE_SLACK_US ? dispatcher->next_start_us : now_us;
    dispatcher->next_start_us =
        from_us + MQRT_MIN((double)messages * 1e6 / group->tuning.rate, 1e15);
}

void mqrt_dispatcher_wait(mqrt_dispatcher *dispatcher, int64_t delay_ms)
{
    mqrt_group *group = group_of(dispatcher);
    dispatcher->wait_until_ms = MQRT_MAX(dispatcher->wait_until_ms, group->core->now_ms + delay_ms);
    /* Queues that were closing their gaps for a hand-over must now cut that short. */
    MQRT_LIST_EACH (pq, group->held, mqrt_pq, held)
        if (pq->state == MQRT_PQ_DRAINING)
            mqrt_ordering_step_soon(&pq->ordering);
}

bool mqrt_dispatcher_skip(mqrt_dispatcher *dispatcher, mqrt_slot *head)
{
    mqrt_pq *pq = head->batch->pq;
    if (head->state == MQRT_SLOT_RETURNING || head->state == MQRT_SLOT_UNKEYED)
        return false;
    if (head->state == MQRT_SLOT_RUNNING) {
        MQRT_LIST_EACH (worker, dispatcher->workers, mqrt_worker, in_group)
            if (mqrt_worker_skip(worker, head))
                break;
    } else {
        mqrt_retry_skip(head);
    }
    pq->ordering.wait_until_ms = 0;
    mqrt_pq_step(pq);
    return true;
}

void mqrt_stats_time(mqrt_stats *stats, int64_t elapsed_us)
{
    static const int64_t bounds_us[MQRT_HANDLER_BUCKETS] = {MQRT_HANDLER_BOUNDS_US, INT64_MAX};
    size_t bucket = 0;
    while (elapsed_us > bounds_us[bucket])
        bucket++;
    stats->calls[bucket]++;
    stats->handler_us += elapsed_us;
}
