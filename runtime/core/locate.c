#include "core/locate.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "core/seat.h"

enum { POLICY_RETRY_MS = 2000 };

typedef struct inquiry {
    mqrt_question question;
    mqrt_origin origin;
} inquiry;

static void on_bounds(mqrt_probe *probe, const mqrt_probe_result *result);

/* ---- From a position to an offset ---- */

bool mqrt_locator_is_outdated(const mqrt_locator *locator)
{
    return locator->connection != locator->pq->seat->broker->peer->connection;
}

static void finish(mqrt_locator *locator, int64_t offset)
{
    if (mqrt_locator_is_outdated(locator))
        mqrt_probe_bounds(&locator->probe, locator->pq, on_bounds);
    else
        locator->done(locator, offset);
}

static void on_searched(mqrt_probe *probe, const mqrt_probe_result *result)
{
    mqrt_locator *locator = MQRT_OWNER(probe, mqrt_locator, probe);
    if (result->was_missing) {
        mqrt_probe_bounds(probe, locator->pq, on_bounds);
        return;
    }
    bool is_earlier = result->record && result->record->stored_ms < locator->origin.position.value;
    if (is_earlier && locator->pq->state == MQRT_PQ_STARTING)
        mqrt_evidence_note(&locator->pq->log_check.evidence, result->record);

    if (result->offset < result->min)
        locator->low = MQRT_MIN(result->min, locator->high);
    else if (is_earlier)
        locator->low = result->offset + 1;
    else
        locator->high = result->offset;

    if (locator->low < locator->high)
        mqrt_probe_record(probe, locator->pq, locator->low + (locator->high - locator->low) / 2,
                          on_searched);
    else
        finish(locator, locator->low);
}

static int64_t offset_of(const mqrt_origin *origin)
{
    switch (origin->position.kind) {
    case MQRT_AT_NOTHING:
        return origin->stored;
    case MQRT_AT_LAST:
        return origin->max;
    case MQRT_AT_OFFSET:
        return MQRT_CLAMP(origin->position.value, origin->min, origin->max);
    default:
        return origin->min;
    }
}

/* A search begins with the newest message, since the time is often later than that. */
static void resolve(mqrt_locator *locator)
{
    const mqrt_origin *origin = &locator->origin;
    locator->low = origin->min;
    locator->high = origin->max;
    if (origin->position.kind == MQRT_AT_TIME && origin->min < origin->max)
        mqrt_probe_record(&locator->probe, locator->pq, origin->max - 1, on_searched);
    else
        finish(locator, offset_of(origin));
}

/* ---- Asking the script ---- */

static void ask_again(mqrt_timer *timer)
{
    mqrt_locator *locator = MQRT_OWNER(timer, mqrt_locator, timer);
    mqrt_probe_bounds(&locator->probe, locator->pq, on_bounds);
}

static void on_answer(mqrt_question *question, bool in_time)
{
    mqrt_locator *locator = question->asker;
    const mqrt_origin *answer = question->job.origin;
    mqrt_core *core = locator->pq->group->core;
    locator->question = NULL;
    if (in_time && answer->answered &&
        (answer->position.kind != MQRT_AT_NOTHING || answer->reason == MQRT_RESUME)) {
        locator->origin = *answer;
        resolve(locator);
        return;
    }
    if (!in_time)
        mqrt_complain(
            core, MQRT_ERROR, "%s: the policy for where %s starts gave no answer within %d s",
            locator->pq->group->name, locator->pq->name.topic, MQRT_POLICY_TIMEOUT_MS / 1000);
    mqrt_after(core, &locator->timer, POLICY_RETRY_MS, ask_again);
}

static void release(mqrt_question *question)
{
    free(MQRT_OWNER(question, inquiry, question));
}

static void ask_policy(mqrt_locator *locator)
{
    mqrt_group *group = locator->pq->group;
    inquiry *asked = MQRT_NEW(inquiry);
    asked->origin = locator->origin;
    asked->question = (mqrt_question){
        .job = {.kind = MQRT_JOB_ORIGIN, .group_index = group->index, .origin = &asked->origin},
        .answered = on_answer,
        .release = release,
        .asker = locator,
    };
    locator->question = &asked->question;
    mqrt_desk_ask(group->core->desk, &asked->question);
}

/* ---- Choosing a position ---- */

static void on_start_time(mqrt_start_time_waiter *waiter)
{
    mqrt_locator *locator = MQRT_OWNER(waiter, mqrt_locator, waiter);
    mqrt_position *position = &locator->origin.position;
    *position = mqrt_start_time_position(locator->pq);
    locator->is_guess = position->kind == MQRT_AT_NOTHING;
    if (locator->is_guess)
        position->kind = MQRT_AT_FIRST;
    resolve(locator);
}

static void on_bounds(mqrt_probe *probe, const mqrt_probe_result *result)
{
    mqrt_locator *locator = MQRT_OWNER(probe, mqrt_locator, probe);
    mqrt_origin *origin = &locator->origin;
    *origin = locator->request;
    locator->connection = locator->pq->seat->broker->peer->connection;
    bool has_no_offset = origin->reason == MQRT_NEW_GROUP || origin->reason == MQRT_NEW_QUEUE;
    origin->min = result->min;
    origin->max = result->max;
    if (origin->answered)
        resolve(locator);
    else if (has_no_offset && locator->pq->group->tuning.from_last)
        mqrt_start_time_await(locator->pq->feed, &locator->waiter);
    else
        ask_policy(locator);
}

static void begin(mqrt_locator *locator, mqrt_pq *pq, mqrt_origin origin, mqrt_located_fn *done)
{
    mqrt_locator_cancel(locator);
    origin.queue = &pq->name;
    *locator =
        (mqrt_locator){.pq = pq, .done = done, .request = origin, .waiter.done = on_start_time};
    mqrt_probe_bounds(&locator->probe, pq, on_bounds);
}

void mqrt_locate(mqrt_locator *locator, mqrt_pq *pq, mqrt_position position, mqrt_located_fn *done)
{
    begin(locator, pq, (mqrt_origin){.answered = true, .position = position}, done);
}

void mqrt_locate_by_policy(mqrt_locator *locator, mqrt_pq *pq, mqrt_reason reason, int64_t stored,
                           mqrt_located_fn *done)
{
    begin(locator, pq, (mqrt_origin){.reason = reason, .stored = stored}, done);
}

void mqrt_locator_cancel(mqrt_locator *locator)
{
    if (!locator->pq)
        return;
    mqrt_probe_cancel(&locator->probe);
    mqrt_list_remove(&locator->waiter.link);
    mqrt_question_withdraw(&locator->question);
    mqrt_cancel(locator->pq->group->core, &locator->timer);
}
