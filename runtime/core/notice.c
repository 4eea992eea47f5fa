#include "core/notice.h"

#include "core/group.h"
#include "core/process_queue.h"

/* The queues of one rebalance start a moment apart, and scripts like to hear of them together. */
enum { GATHER_MS = 25 };

static void tell(mqrt_worker *worker, mqrt_pq *pq, mqrt_job_kind kind)
{
    const mqrt_tuning *tuning = &pq->group->tuning;
    if (worker->retired || pq->subscription->is_retry || !(tuning->has_notices || tuning->polled))
        return;
    MQRT_PUSH(worker->notices, (mqrt_notice){kind, pq});
    pq->group->dispatcher.notices++;
    pq->revocations += kind == MQRT_JOB_REVOKE;
}

void mqrt_notice_post(mqrt_pq *pq, mqrt_job_kind kind)
{
    mqrt_dispatcher *dispatcher = &pq->group->dispatcher;
    if (dispatcher->notices == 0)
        dispatcher->notices_due_ms = pq->group->core->now_ms + GATHER_MS;
    MQRT_LIST_EACH (worker, dispatcher->workers, mqrt_worker, in_group)
        tell(worker, pq, kind);
    mqrt_dispatcher_mark_ready(dispatcher);
}

void mqrt_notice_catch_up(mqrt_worker *worker)
{
    MQRT_EACH (subscription, worker->group->subscriptions)
        MQRT_EACH (pq, subscription->queues)
            if (pq->announced)
                tell(worker, pq, MQRT_JOB_ASSIGN);
}

bool mqrt_notice_is_revoking(const mqrt_pq *pq, int64_t stuck_since_ms)
{
    MQRT_LIST_EACH (worker, pq->group->dispatcher.workers, mqrt_worker, in_group) {
        const mqrt_claim *oldest = MQRT_LINKED(worker->claims.first, mqrt_claim, link);
        if (oldest && oldest->started_us / 1000 <= stuck_since_ms)
            continue;
        MQRT_EACH (notice, worker->notices)
            if (notice.kind == MQRT_JOB_REVOKE && notice.pq == pq)
                return true;
    }
    return false;
}

bool mqrt_notice_is_due(mqrt_worker *worker)
{
    if (worker->notices.count == 0)
        return false;
    mqrt_dispatcher *dispatcher = &worker->group->dispatcher;
    if (dispatcher->turns.count || dispatcher->notices_due_ms <= worker->core->now_ms)
        return true;
    MQRT_EACH (notice, worker->notices)
        if (notice.kind == MQRT_JOB_REVOKE)
            return true;
    mqrt_dispatcher_mark_ready_at(dispatcher, dispatcher->notices_due_ms);
    return false;
}

static int by_queue(const void *a, const void *b)
{
    return mqrt_queue_compare(*(const mqrt_queue *const *)a, *(const mqrt_queue *const *)b);
}

void mqrt_notice_claim(mqrt_claim *claim)
{
    mqrt_worker *worker = claim->worker;
    mqrt_job *job = &claim->job;
    job->kind = worker->notices.at[0].kind;
    claim->queues.count = 0;
    MQRT_EACH (notice, worker->notices) {
        if (notice.kind != job->kind)
            break;
        MQRT_PUSH(claim->queues, &notice.pq->name);
    }
    qsort(claim->queues.at, claim->queues.count, sizeof(mqrt_queue *), by_queue);
    job->queues = claim->queues.at;
    job->count = worker->notices_claimed = claim->queues.count;
}

/* Stepping a queue may post more notices, so that is left for later. */
static void remove_notices(mqrt_worker *worker, size_t first, size_t count)
{
    if (count == 0)
        return;
    mqrt_notice *notices = worker->notices.at + first;
    for (size_t i = 0; i < count; i++) {
        if (notices[i].kind == MQRT_JOB_REVOKE) {
            notices[i].pq->revocations--;
            mqrt_ordering_step_soon(&notices[i].pq->ordering);
        }
    }
    worker->group->dispatcher.notices -= count;
    worker->notices.count -= count;
    memmove(notices, notices + count, (worker->notices.count - first) * sizeof *notices);
}

void mqrt_notice_finish(mqrt_worker *worker)
{
    remove_notices(worker, 0, worker->notices_claimed);
    worker->notices_claimed = 0;
}

void mqrt_notice_drop_all(mqrt_worker *worker)
{
    remove_notices(worker, worker->notices_claimed,
                   worker->notices.count - worker->notices_claimed);
}
