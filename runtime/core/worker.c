#include "core/worker.h"

#include "core/group.h"
#include "core/notice.h"
#include "core/process_queue.h"
#include "core/retry.h"

enum { KEYS_PER_JOB = 256 };

mqrt_worker *mqrt_worker_new(mqrt_core *core, mqrt_group *group, void *owner)
{
    mqrt_worker *worker = MQRT_NEW(mqrt_worker);
    worker->core = core;
    worker->group = group;
    worker->desk = group ? &group->inbox.desk : core->desk;
    worker->owner = owner;
    if (group) {
        worker->job.group_index = group->index;
        mqrt_list_append(&group->inbox.workers, &worker->enrolled);
        mqrt_notice_catch_up(worker);
    }
    return worker;
}

void mqrt_worker_wake(mqrt_worker *worker)
{
    mqrt_list_remove(&worker->idle);
    mqrt_wake(worker->core, worker->owner, false);
}

void mqrt_worker_retire(mqrt_worker *worker)
{
    worker->retired = true;
    mqrt_list_remove(&worker->idle);
    mqrt_notice_drop_all(worker);
    /* It may have been woken for a job that it will not claim now. */
    mqrt_desk_rouse(worker->desk);
    if (worker->group)
        mqrt_inbox_stir(&worker->group->inbox);
}

bool mqrt_worker_is_late(const mqrt_worker *worker)
{
    return worker->claimed && worker->late;
}

bool mqrt_worker_is_sole(const mqrt_worker *worker)
{
    return worker->group && worker->group->inbox.workers.count == 1 &&
           worker->core->groups.count == 1;
}

/* ---- What pull consumers have polled ---- */

static void hold(mqrt_worker *worker, const mqrt_slot *slot)
{
    mqrt_pq *pq = worker->pq;
    MQRT_LIST_EACH (held, pq->lane.holds, mqrt_hold, in_lane) {
        if (held->worker == worker) {
            held->offset = MQRT_MIN(held->offset, slot->place);
            return;
        }
    }
    mqrt_hold *held = MQRT_NEW(mqrt_hold);
    held->worker = worker;
    held->pq = pq;
    held->offset = slot->place;
    mqrt_list_append(&pq->lane.holds, &held->in_lane);
    mqrt_list_append(&worker->holds, &held->in_worker);
}

void mqrt_worker_commit(mqrt_worker *worker)
{
    while (worker->holds.first) {
        mqrt_hold *held = MQRT_LINKED(mqrt_list_shift(&worker->holds), mqrt_hold, in_worker);
        mqrt_pq *pq = held->pq;
        mqrt_hold_free(held);
        mqrt_pq_step(pq);
    }
}

void mqrt_worker_rollback(mqrt_worker *worker)
{
    while (worker->holds.first) {
        mqrt_pq *pq = MQRT_LINKED(mqrt_list_shift(&worker->holds), mqrt_hold, in_worker)->pq;
        mqrt_pq_rewind(pq, mqrt_commit_point(pq));
    }
}

/* ---- Drawing conclusions from a job ---- */

/* A late job may still be writing its answers, so none is read. Its messages are asked about again
 * one by one, which finds the message whose key takes too long. */
static void take_keys(mqrt_worker *worker, bool in_time)
{
    mqrt_lane *lane = &worker->pq->lane;
    mqrt_slot **slots = worker->slots.at;
    size_t count = worker->slots.count, taken = 0;
    lane->keying = false;
    for (; in_time && taken < count && !worker->deliveries.at[taken].key_failed; taken++)
        mqrt_lane_set_key(lane, slots[taken], worker->deliveries.at[taken].key);
    if (!in_time && count > 1)
        lane->slow_keys = count;
    else if (taken < count)
        mqrt_lane_set_barrier(lane, slots[taken++]);
    while (count > taken)
        mqrt_list_insert(&lane->unkeyed, &slots[--count]->in_lane, lane->unkeyed.first);
}

/* With `failure`, every message has failed for that reason. */
static void take_verdicts(mqrt_worker *worker, const char *failure)
{
    mqrt_group *group = worker->group;
    bool blocked = false;
    for (size_t i = 0; i < worker->slots.count; i++) {
        mqrt_slot *slot = worker->slots.at[i];
        const mqrt_delivery *delivery = &worker->deliveries.at[i];
        mqrt_verdict verdict = failure ? MQRT_RETRY : delivery->verdict;
        /* In an ordered queue, what follows a message that comes again must follow it again. */
        if (blocked && mqrt_retry_is_final(slot, verdict)) {
            mqrt_lane_requeue(&worker->pq->lane, slot);
            continue;
        }
        if (group->tuning.polled && verdict == MQRT_DONE)
            hold(worker, slot);
        mqrt_retry_judge(slot, verdict, failure ? -1 : delivery->delay_ms,
                         failure ? failure : delivery->detail);
        blocked |= group->order == MQRT_BY_QUEUE && slot->state == MQRT_SLOT_READY;
    }
}

static void skip_message(mqrt_worker *worker, const mqrt_slot *skipped)
{
    MQRT_EACH (slot, worker->slots) {
        if (slot == skipped)
            mqrt_retry_skip(slot);
        else
            mqrt_lane_requeue(&worker->pq->lane, slot);
    }
}

/* Without `failure`, by what the worker has answered. */
static void conclude(mqrt_worker *worker, const char *failure, const mqrt_slot *skipped)
{
    mqrt_pq *pq = worker->pq;
    if (worker->answered)
        return;
    worker->answered = true;
    if (worker->question) {
        mqrt_question_answer(worker->question, !failure);
    } else if (!pq) {
        mqrt_notice_finish(worker);
    } else {
        pq->calls--;
        if (worker->generation != pq->generation)
            return;
        pq->lane.jobs--;
        if (worker->job.kind == MQRT_JOB_KEYS)
            take_keys(worker, !failure);
        else if (skipped)
            skip_message(worker, skipped);
        else
            take_verdicts(worker, failure);
    }
}

static void conclude_late(mqrt_worker *worker, const mqrt_slot *skipped)
{
    int64_t allowed_ms = worker->deadline_ms - worker->started_us / 1000;
    char *why = mqrt_format("the handler ran past its timeout of %g s", (double)allowed_ms / 1000);
    conclude(worker, why, skipped);
    free(why);
}

static void interrupt(mqrt_worker *worker)
{
    if (!worker->late)
        mqrt_wake(worker->core, worker->owner, true);
    worker->late = true;
}

static void on_deadline(mqrt_timer *timer)
{
    mqrt_worker *worker = MQRT_OWNER(timer, mqrt_worker, timer);
    mqrt_core *core = worker->core;
    if (!worker->claimed || worker->late)
        return;
    if (worker->deadline_ms > core->now_ms) {
        mqrt_after(core, timer, worker->deadline_ms - core->now_ms, on_deadline);
        return;
    }
    interrupt(worker);
    if (worker->claimed->kind == MQRT_JOB_MESSAGES) {
        worker->group->inbox.tally.timeouts++;
        /* Running it again beside the call that is still out would break the order. */
        if (worker->group->order != MQRT_UNORDERED)
            return;
    }
    conclude_late(worker, NULL);
    if (worker->pq)
        mqrt_pq_step(worker->pq);
}

bool mqrt_worker_skip(mqrt_worker *worker, const mqrt_slot *skipped)
{
    MQRT_EACH (slot, worker->slots) {
        if (slot == skipped && !worker->answered) {
            interrupt(worker);
            conclude_late(worker, skipped);
            return true;
        }
    }
    return false;
}

static void tidy_up(mqrt_worker *worker)
{
    mqrt_pq *pq = worker->pq;
    if (worker->question)
        worker->question->release(worker->question);
    MQRT_EACH (delivery, worker->deliveries)
        free(delivery.detail);
    MQRT_EACH (slot, worker->slots)
        mqrt_batch_release(slot->batch);
    worker->slots.count = worker->deliveries.count = 0;
    worker->question = NULL;
    worker->claimed = NULL;
    worker->pq = NULL;
    if (pq)
        mqrt_pq_step(pq);
}

void mqrt_worker_finish(mqrt_worker *worker)
{
    MQRT_CHECK(worker->claimed);
    if (worker->claimed->kind == MQRT_JOB_MESSAGES)
        mqrt_tally_time(&worker->group->inbox.tally, worker->core->now_us - worker->started_us);
    if (worker->late)
        conclude_late(worker, NULL);
    else
        conclude(worker, NULL, NULL);
    tidy_up(worker);
}

void mqrt_worker_free(mqrt_worker *worker)
{
    if (!worker)
        return;
    if (worker->claimed) {
        conclude(worker, "its worker was lost", NULL);
        tidy_up(worker);
    }
    mqrt_worker_rollback(worker);
    mqrt_worker_retire(worker);
    mqrt_list_remove(&worker->enrolled);
    mqrt_cancel(worker->core, &worker->timer);
    free(worker->notices.at);
    free(worker->queues.at);
    free(worker->slots.at);
    free(worker->deliveries.at);
    free(worker);
}

/* ---- Claiming one ---- */

static void add_delivery(mqrt_worker *worker, mqrt_slot *slot)
{
    slot->batch->references++;
    MQRT_PUSH(worker->slots, slot);
    MQRT_PUSH(worker->deliveries, (mqrt_delivery){.record = slot->record,
                                                  .queue = mqrt_slot_queue(slot),
                                                  .offset = mqrt_slot_offset(slot),
                                                  .retries = slot->retries,
                                                  .verdict = MQRT_RETRY,
                                                  .delay_ms = -1});
}

static void claim_keys(mqrt_worker *worker, mqrt_lane *lane)
{
    worker->job.kind = MQRT_JOB_KEYS;
    lane->keying = true;
    size_t most = lane->slow_keys ? 1 : KEYS_PER_JOB;
    lane->slow_keys -= lane->slow_keys > 0;
    while (lane->unkeyed.first && worker->slots.count < most) {
        mqrt_slot *slot = MQRT_LINKED(mqrt_list_shift(&lane->unkeyed), mqrt_slot, in_lane);
        add_delivery(worker, slot);
        /* This stands if a reload has taken the script's own function away. */
        mqrt_record record = mqrt_slot_record(slot);
        worker->deliveries.at[worker->deliveries.count - 1].key = mqrt_default_key(&record);
    }
}

static void claim_messages(mqrt_worker *worker, mqrt_lane *lane)
{
    mqrt_inbox *inbox = &worker->group->inbox;
    size_t most = mqrt_inbox_job_size(inbox);
    worker->job.kind = MQRT_JOB_MESSAGES;
    for (mqrt_slot *slot; worker->slots.count < most && (slot = mqrt_lane_next(lane));) {
        mqrt_slot_set_state(slot, MQRT_SLOT_RUNNING);
        add_delivery(worker, slot);
    }
    mqrt_inbox_charge(inbox, worker->slots.count);
    mqrt_lane_prefetch(lane);
}

static mqrt_job *claim_from_lane(mqrt_worker *worker)
{
    mqrt_lane *lane = mqrt_inbox_take_turn(&worker->group->inbox);
    if (!lane)
        return NULL;
    if (mqrt_lane_wants_keys(lane))
        claim_keys(worker, lane);
    else
        claim_messages(worker, lane);

    mqrt_pq *pq = MQRT_OWNER(lane, mqrt_pq, lane);
    worker->pq = pq;
    worker->generation = pq->generation;
    worker->job.deliveries = worker->deliveries.at;
    worker->job.count = worker->deliveries.count;
    pq->calls++;
    lane->jobs++;
    mqrt_lane_review(lane);
    mqrt_puller_review(&pq->puller);
    return &worker->job;
}

static mqrt_job *find_job(mqrt_worker *worker)
{
    if (mqrt_notice_is_due(worker))
        return mqrt_notice_claim(worker);
    worker->question = MQRT_LINKED(mqrt_list_shift(&worker->desk->questions), mqrt_question, link);
    if (worker->question)
        return &worker->question->job;
    return worker->group ? claim_from_lane(worker) : NULL;
}

mqrt_job *mqrt_worker_claim(mqrt_worker *worker)
{
    MQRT_CHECK(!worker->claimed);
    mqrt_core *core = worker->core;
    if (worker->retired)
        return NULL;
    mqrt_list_remove(&worker->idle);
    worker->claimed = find_job(worker);
    if (!worker->claimed) {
        mqrt_list_append(&worker->desk->idle, &worker->idle);
        return NULL;
    }
    if (worker->group)
        mqrt_inbox_stir(&worker->group->inbox);

    int64_t timeout_ms = worker->group ? worker->group->tuning.timeout_ms : MQRT_POLICY_TIMEOUT_MS;
    worker->late = worker->answered = false;
    worker->started_us = core->now_us;
    worker->deadline_ms = core->now_ms + timeout_ms;
    mqrt_within(core, &worker->timer, timeout_ms, on_deadline);
    return worker->claimed;
}
