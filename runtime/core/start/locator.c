#include "core/start/locator.h"

enum { POLICY_RETRY_MS = 2000 };

typedef struct start_job {
    mqrt_queued_job queued;
    mqrt_start_request request;
} start_job;

static void on_bounds(mqrt_probe *probe, const mqrt_probe_result *bounds);

/* ---- From a position to an offset ---- */

bool mqrt_locator_is_outdated(const mqrt_locator *locator)
{
    return locator->connection != mqrt_pq_connection(locator->pq);
}

static void finish(mqrt_locator *locator, int64_t offset)
{
    if (mqrt_locator_is_outdated(locator))
        mqrt_probe_bounds(&locator->probe, locator->pq, on_bounds);
    else
        locator->done(locator, offset);
}

static void on_message(mqrt_probe *probe, const mqrt_probe_result *found)
{
    mqrt_locator *locator = MQRT_OWNER(probe, mqrt_locator, probe);
    mqrt_pq *pq = locator->pq;
    if (found->was_missing) {
        mqrt_probe_bounds(probe, pq, on_bounds);
        return;
    }
    bool is_earlier = found->record && found->record->stored_ms < locator->result.position.value;
    /* This lets the log check notice if the log changes before the first pull. */
    if (is_earlier && pq->state == MQRT_PQ_STARTING)
        mqrt_log_history_add_record(&pq->log_history, found->record);
    mqrt_bisection_narrow(&locator->range, found, is_earlier);
    if (!mqrt_probe_middle(probe, pq, locator->range, on_message))
        finish(locator, locator->range.low);
}

static int64_t offset_of(const mqrt_start_request *result)
{
    switch (result->position.kind) {
    case MQRT_AT_NOTHING:
        return result->stored;
    case MQRT_AT_LAST:
        return result->max;
    case MQRT_AT_OFFSET:
        return MQRT_CLAMP(result->position.value, result->min, result->max);
    default:
        return result->min;
    }
}

/* A search by time begins with the newest message, since the time is often later than that. */
static void resolve(mqrt_locator *locator)
{
    const mqrt_start_request *result = &locator->result;
    locator->range = (mqrt_bisection){result->min, result->max};
    if (result->position.kind == MQRT_AT_TIME && result->min < result->max)
        mqrt_probe_record(&locator->probe, locator->pq, result->max - 1, on_message);
    else
        finish(locator, offset_of(result));
}

/* ---- Asking the script ---- */

static void ask_again(mqrt_timer *timer)
{
    mqrt_locator *locator = MQRT_OWNER(timer, mqrt_locator, timer);
    mqrt_probe_bounds(&locator->probe, locator->pq, on_bounds);
}

static void on_answer(mqrt_queued_job *queued, bool in_time)
{
    mqrt_locator *locator = queued->requester;
    const mqrt_start_request *answer = queued->job.start;
    const mqrt_pq *pq = locator->pq;
    locator->job = NULL;
    if (in_time && answer->answered &&
        (answer->position.kind != MQRT_AT_NOTHING || answer->reason == MQRT_RESUME)) {
        locator->result = *answer;
        resolve(locator);
        return;
    }
    if (!in_time)
        mqrt_log_throttled(pq->env, MQRT_ERROR,
                           "%s: the policy for where %s starts gave no answer within %d s",
                           pq->member->name, pq->name.topic, MQRT_POLICY_TIMEOUT_MS / 1000);
    mqrt_after(pq->env, &locator->timer, POLICY_RETRY_MS, ask_again);
}

static void release(mqrt_queued_job *queued)
{
    free(MQRT_OWNER(queued, start_job, queued));
}

static void ask_policy(mqrt_locator *locator)
{
    const mqrt_member *member = locator->pq->member;
    start_job *job = MQRT_NEW(start_job);
    job->request = locator->result;
    job->queued = (mqrt_queued_job){
        .job = {.kind = MQRT_JOB_START, .group_index = member->index, .start = &job->request},
        .answered = on_answer,
        .release = release,
        .requester = locator,
    };
    locator->job = &job->queued;
    mqrt_job_queue_add(&member->process->policy_jobs, &job->queued);
}

/* ---- Choosing a position ---- */

static void on_start_time(mqrt_start_time_waiter *waiter)
{
    mqrt_locator *locator = MQRT_OWNER(waiter, mqrt_locator, waiter);
    mqrt_position *position = &locator->result.position;
    *position = mqrt_start_time_position(locator->pq->subscription->start_time,
                                         mqrt_pq_broker(locator->pq));
    locator->is_guess = position->kind == MQRT_AT_NOTHING;
    if (locator->is_guess)
        position->kind = MQRT_AT_FIRST;
    resolve(locator);
}

static void on_bounds(mqrt_probe *probe, const mqrt_probe_result *bounds)
{
    mqrt_locator *locator = MQRT_OWNER(probe, mqrt_locator, probe);
    mqrt_start_request *result = &locator->result;
    *result = locator->request;
    result->min = bounds->min;
    result->max = bounds->max;
    locator->connection = mqrt_pq_connection(locator->pq);
    bool has_no_offset = result->reason == MQRT_NEW_GROUP || result->reason == MQRT_NEW_QUEUE;
    if (result->answered)
        resolve(locator);
    else if (has_no_offset && mqrt_pq_config(locator->pq)->from_last)
        mqrt_start_time_await(locator->pq->subscription->start_time, &locator->waiter);
    else
        ask_policy(locator);
}

static void begin(mqrt_locator *locator, mqrt_pq *pq, mqrt_start_request request,
                  mqrt_located_fn *done)
{
    mqrt_locator_cancel(locator);
    request.queue = &pq->name;
    *locator =
        (mqrt_locator){.pq = pq, .done = done, .request = request, .waiter.done = on_start_time};
    mqrt_probe_bounds(&locator->probe, pq, on_bounds);
}

void mqrt_locate(mqrt_locator *locator, mqrt_pq *pq, mqrt_position position, mqrt_located_fn *done)
{
    begin(locator, pq, (mqrt_start_request){.answered = true, .position = position}, done);
}

void mqrt_locate_by_policy(mqrt_locator *locator, mqrt_pq *pq, mqrt_reason reason, int64_t stored,
                           mqrt_located_fn *done)
{
    begin(locator, pq, (mqrt_start_request){.reason = reason, .stored = stored}, done);
}

void mqrt_locator_cancel(mqrt_locator *locator)
{
    if (!locator->pq)
        return;
    mqrt_probe_cancel(&locator->probe);
    mqrt_list_remove(&locator->waiter.link);
    mqrt_queued_job_withdraw(&locator->job);
    mqrt_cancel(locator->pq->env, &locator->timer);
}
