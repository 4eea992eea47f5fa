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
    worker->job_queue = group ? &group->dispatcher.job_queue : core->job_queue;
    worker->owner = owner;
    if (group) {
        mqrt_list_append(&group->dispatcher.workers, &worker->in_group);
        mqrt_notice_catch_up(worker);
    }
    return worker;
}

void mqrt_worker_wake(mqrt_worker *worker)
{
    mqrt_list_remove(&worker->idle);
    mqrt_wake(worker->core, (mqrt_wakeup){MQRT_WAKEUP_WORK, worker->owner, 0});
}

void mqrt_worker_retire(mqrt_worker *worker)
{
    worker->retired = true;
    mqrt_list_remove(&worker->idle);
    mqrt_notice_drop_all(worker);
    /* It may have been woken for a job that it will not claim now. */
    mqrt_job_queue_wake(worker->job_queue);
    if (worker->group)
        mqrt_dispatcher_mark_ready(&worker->group->dispatcher);
}

bool mqrt_job_is_late(const mqrt_job *job)
{
    return MQRT_OWNER(job, mqrt_claim, job)->late;
}

bool mqrt_worker_is_sole(const mqrt_worker *worker)
{
    return worker->group && worker->group->dispatcher.workers.count == 1 &&
           worker->core->groups.count == 1;
}

/* ---- What pull consumers have polled ---- */

static void hold(mqrt_claim *claim, const mqrt_slot *slot)
{
    mqrt_pq *pq = claim->pq;
    MQRT_LIST_EACH (held, pq->ordering.uncommitted, mqrt_uncommitted, in_ordering) {
        if (held->worker == claim->worker) {
            held->offset = MQRT_MIN(held->offset, slot->place);
            return;
        }
    }
    mqrt_uncommitted *held = MQRT_NEW(mqrt_uncommitted);
    held->worker = claim->worker;
    held->pq = pq;
    held->offset = slot->place;
    mqrt_list_append(&pq->ordering.uncommitted, &held->in_ordering);
    mqrt_list_append(&claim->worker->uncommitted, &held->in_worker);
}

void mqrt_worker_commit(mqrt_worker *worker)
{
    while (worker->uncommitted.first) {
        mqrt_uncommitted *held =
            MQRT_LINKED(mqrt_list_shift(&worker->uncommitted), mqrt_uncommitted, in_worker);
        mqrt_pq *pq = held->pq;
        mqrt_uncommitted_free(held);
        mqrt_pq_step(pq);
    }
}

void mqrt_worker_rollback(mqrt_worker *worker)
{
    while (worker->uncommitted.first) {
        mqrt_pq *pq =
            MQRT_LINKED(mqrt_list_shift(&worker->uncommitted), mqrt_uncommitted, in_worker)->pq;
        mqrt_pq_rewind(pq, mqrt_commit_point(pq));
    }
}

/* ---- Drawing conclusions from a job ---- */

/* A late job may still be writing its answers, so none is read. Its messages are asked about again
 * one by one, which finds the message whose key takes too long. */
static void take_keys(mqrt_claim *claim, bool in_time)
{
    mqrt_ordering *ordering = &claim->pq->ordering;
    mqrt_slot **slots = claim->slots.at;
    size_t count = claim->slots.count, taken = 0;
    ordering->keying = false;
    for (; in_time && taken < count && !claim->deliveries.at[taken].key_failed; taken++)
        mqrt_ordering_set_key(ordering, slots[taken], claim->deliveries.at[taken].key);
    if (!in_time && count > 1)
        ordering->slow_keys = count;
    else if (taken < count)
        mqrt_ordering_set_barrier(ordering, slots[taken++]);
    while (count > taken)
        mqrt_list_insert(&ordering->unkeyed, &slots[--count]->in_ordering, ordering->unkeyed.first);
}

/* With `failure`, every message has failed for that reason. */
static void take_verdicts(mqrt_claim *claim, const char *failure)
{
    mqrt_group *group = claim->worker->group;
    bool blocked = false;
    for (size_t i = 0; i < claim->slots.count; i++) {
        mqrt_slot *slot = claim->slots.at[i];
        const mqrt_delivery *delivery = &claim->deliveries.at[i];
        mqrt_verdict verdict = failure ? MQRT_RETRY : delivery->verdict;
        /* In an ordered queue, what follows a message that comes again must follow it again. */
        if (blocked && mqrt_retry_is_final(slot, verdict)) {
            mqrt_ordering_requeue(&claim->pq->ordering, slot);
            continue;
        }
        if (group->tuning.polled && verdict == MQRT_DONE)
            hold(claim, slot);
        mqrt_retry_judge(slot, verdict, failure ? -1 : delivery->delay_ms,
                         failure ? failure : delivery->detail);
        blocked |= group->order == MQRT_BY_QUEUE && slot->state == MQRT_SLOT_READY;
    }
}

static void skip_message(mqrt_claim *claim, const mqrt_slot *skipped)
{
    MQRT_EACH (slot, claim->slots) {
        if (slot == skipped)
            mqrt_retry_skip(slot);
        else
            mqrt_ordering_requeue(&claim->pq->ordering, slot);
    }
}

/* Without `failure`, by what the worker has answered. */
static void conclude(mqrt_claim *claim, const char *failure, const mqrt_slot *skipped)
{
    mqrt_pq *pq = claim->pq;
    if (claim->answered)
        return;
    claim->answered = true;
    if (claim->queued_job) {
        mqrt_queued_job_answer(claim->queued_job, !failure);
    } else if (!pq) {
        mqrt_notice_finish(claim->worker);
    } else {
        pq->calls--;
        if (claim->generation != pq->generation)
            return;
        pq->ordering.jobs--;
        if (claim->job.kind == MQRT_JOB_KEYS)
            take_keys(claim, !failure);
        else if (skipped)
            skip_message(claim, skipped);
        else
            take_verdicts(claim, failure);
    }
}

static void conclude_late(mqrt_claim *claim, const mqrt_slot *skipped)
{
    int64_t allowed_ms = claim->deadline_ms - claim->started_us / 1000;
    char *why = mqrt_format("the handler ran past its timeout of %g s", (double)allowed_ms / 1000);
    conclude(claim, why, skipped);
    free(why);
}

static void interrupt(mqrt_claim *claim)
{
    if (!claim->late)
        mqrt_wake(claim->worker->core,
                  (mqrt_wakeup){MQRT_WAKEUP_LATE, claim->worker->owner, claim->job.token});
    claim->late = true;
}

static void on_deadline(mqrt_timer *timer)
{
    mqrt_claim *claim = MQRT_OWNER(timer, mqrt_claim, timer);
    mqrt_worker *worker = claim->worker;
    mqrt_core *core = worker->core;
    if (claim->link.list != &worker->claims || claim->late)
        return;
    if (claim->deadline_ms > core->now_ms) {
        mqrt_after(core, timer, claim->deadline_ms - core->now_ms, on_deadline);
        return;
    }
    interrupt(claim);
    if (claim->job.kind == MQRT_JOB_MESSAGES) {
        worker->group->dispatcher.stats.timeouts++;
        /* Running it again beside the call that is still out would break the order. */
        if (worker->group->order != MQRT_UNORDERED)
            return;
    }
    conclude_late(claim, NULL);
    if (claim->pq)
        mqrt_pq_step(claim->pq);
}

bool mqrt_worker_skip(mqrt_worker *worker, const mqrt_slot *skipped)
{
    MQRT_LIST_EACH (claim, worker->claims, mqrt_claim, link)
        MQRT_EACH (slot, claim->slots) {
            if (slot == skipped && !claim->answered) {
                interrupt(claim);
                conclude_late(claim, skipped);
                return true;
            }
        }
    return false;
}

static void recycle(mqrt_claim *claim)
{
    mqrt_pq *pq = claim->pq;
    if (claim->queued_job)
        claim->queued_job->release(claim->queued_job);
    MQRT_EACH (delivery, claim->deliveries)
        free(delivery.detail);
    MQRT_EACH (slot, claim->slots)
        mqrt_batch_release(slot->batch);
    claim->slots.count = claim->deliveries.count = 0;
    claim->queued_job = NULL;
    mqrt_list_remove(&claim->link);
    mqrt_list_append(&claim->worker->spare_claims, &claim->link);
    claim->pq = NULL;
    if (pq)
        mqrt_pq_step(pq);
}

void mqrt_job_finish(mqrt_job *job)
{
    mqrt_claim *claim = MQRT_OWNER(job, mqrt_claim, job);
    mqrt_worker *worker = claim->worker;
    MQRT_CHECK(claim->link.list == &worker->claims);
    if (claim->job.kind == MQRT_JOB_MESSAGES)
        mqrt_stats_time(&worker->group->dispatcher.stats, worker->core->now_us - claim->started_us);
    if (claim->late)
        conclude_late(claim, NULL);
    else
        conclude(claim, NULL, NULL);
    recycle(claim);
}

void mqrt_worker_free(mqrt_worker *worker)
{
    if (!worker)
        return;
    MQRT_LIST_EACH (claim, worker->claims, mqrt_claim, link) {
        conclude(claim, "its worker was lost", NULL);
        recycle(claim);
    }
    mqrt_worker_rollback(worker);
    mqrt_worker_retire(worker);
    mqrt_list_remove(&worker->in_group);
    free(worker->notices.at);
    MQRT_LIST_EACH (claim, worker->spare_claims, mqrt_claim, link) {
        mqrt_cancel(worker->core, &claim->timer);
        free(claim->queues.at);
        free(claim->slots.at);
        free(claim->deliveries.at);
        free(claim);
    }
    free(worker);
}

/* ---- Claiming one ---- */

static void add_delivery(mqrt_claim *claim, mqrt_slot *slot)
{
    slot->batch->references++;
    MQRT_PUSH(claim->slots, slot);
    MQRT_PUSH(claim->deliveries, (mqrt_delivery){.record = slot->record,
                                                 .queue = mqrt_slot_queue(slot),
                                                 .offset = mqrt_slot_offset(slot),
                                                 .retries = slot->retries,
                                                 .verdict = MQRT_RETRY,
                                                 .delay_ms = -1});
}

static void claim_keys(mqrt_claim *claim, mqrt_ordering *ordering)
{
    claim->job.kind = MQRT_JOB_KEYS;
    ordering->keying = true;
    size_t most = ordering->slow_keys ? 1 : KEYS_PER_JOB;
    ordering->slow_keys -= ordering->slow_keys > 0;
    while (ordering->unkeyed.first && claim->slots.count < most) {
        mqrt_slot *slot = MQRT_LINKED(mqrt_list_shift(&ordering->unkeyed), mqrt_slot, in_ordering);
        add_delivery(claim, slot);
        /* This stands if a reload has taken the script's own function away. */
        mqrt_record record = mqrt_slot_record(slot);
        claim->deliveries.at[claim->deliveries.count - 1].key = mqrt_default_key(&record);
    }
}

static void claim_messages(mqrt_claim *claim, mqrt_ordering *ordering)
{
    mqrt_dispatcher *dispatcher = &claim->worker->group->dispatcher;
    size_t most = mqrt_dispatcher_job_size(dispatcher);
    claim->job.kind = MQRT_JOB_MESSAGES;
    for (mqrt_slot *slot; claim->slots.count < most && (slot = mqrt_ordering_next(ordering));) {
        mqrt_slot_set_state(slot, MQRT_SLOT_RUNNING);
        add_delivery(claim, slot);
    }
    mqrt_dispatcher_charge(dispatcher, claim->slots.count);
    mqrt_ordering_prefetch(ordering);
}

static mqrt_job *claim_from_ordering(mqrt_claim *claim)
{
    mqrt_worker *worker = claim->worker;
    mqrt_ordering *ordering = mqrt_dispatcher_take_turn(&worker->group->dispatcher);
    if (!ordering)
        return NULL;
    if (mqrt_ordering_wants_keys(ordering))
        claim_keys(claim, ordering);
    else
        claim_messages(claim, ordering);

    mqrt_pq *pq = MQRT_OWNER(ordering, mqrt_pq, ordering);
    claim->pq = pq;
    claim->generation = pq->generation;
    claim->job.deliveries = claim->deliveries.at;
    claim->job.count = claim->deliveries.count;
    pq->calls++;
    ordering->jobs++;
    mqrt_dispatcher_offer(ordering);
    mqrt_fetcher_fetch(&pq->fetcher);
    return &claim->job;
}

static bool find_job(mqrt_claim *claim, bool notice_is_due)
{
    mqrt_worker *worker = claim->worker;
    if (notice_is_due) {
        mqrt_notice_claim(claim);
        return true;
    }
    claim->queued_job =
        MQRT_LINKED(mqrt_list_shift(&worker->job_queue->jobs), mqrt_queued_job, link);
    if (claim->queued_job)
        claim->job = claim->queued_job->job;
    return claim->queued_job || (worker->group && claim_from_ordering(claim));
}

mqrt_job *mqrt_worker_claim(mqrt_worker *worker)
{
    mqrt_core *core = worker->core;
    if (worker->retired)
        return NULL;
    mqrt_list_remove(&worker->idle);
    bool notice_is_due = mqrt_notice_is_due(worker);
    if (worker->claims.count && (notice_is_due || worker->notices_claimed)) {
        mqrt_dispatcher_mark_ready(&worker->group->dispatcher);
        return NULL;
    }
    if (!worker->spare_claims.count) {
        mqrt_claim *spare = MQRT_NEW(mqrt_claim);
        spare->worker = worker;
        mqrt_list_append(&worker->spare_claims, &spare->link);
    }
    mqrt_claim *claim = MQRT_OWNER(worker->spare_claims.last, mqrt_claim, link);
    claim->job = (mqrt_job){.group_index = worker->group ? worker->group->index : 0};
    if (!find_job(claim, notice_is_due)) {
        mqrt_list_append(&worker->job_queue->idle, &worker->idle);
        return NULL;
    }
    mqrt_list_remove(&claim->link);
    mqrt_list_append(&worker->claims, &claim->link);
    if (worker->group)
        mqrt_dispatcher_mark_ready(&worker->group->dispatcher);

    int64_t timeout_ms = worker->group ? worker->group->tuning.timeout_ms : MQRT_POLICY_TIMEOUT_MS;
    claim->late = claim->answered = false;
    claim->started_us = core->now_us;
    claim->deadline_ms = core->now_ms + timeout_ms;
    mqrt_within(core, &claim->timer, timeout_ms, on_deadline);
    return &claim->job;
}
