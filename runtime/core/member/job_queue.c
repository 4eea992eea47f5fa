#include "core/member/job_queue.h"

void mqrt_job_queue_add(mqrt_job_queue *queue, mqrt_queued_job *queued)
{
    mqrt_list_append(&queue->jobs, &queued->link);
    mqrt_job_queue_wake_one(queue);
}

void mqrt_job_queue_clear(mqrt_job_queue *queue)
{
    while (queue->jobs.first) {
        mqrt_queued_job *queued = MQRT_LINKED(mqrt_list_shift(&queue->jobs), mqrt_queued_job, link);
        queued->release(queued);
    }
}

void mqrt_job_queue_wake(mqrt_job_queue *queue, mqrt_idle_worker *worker)
{
    mqrt_list_remove(&worker->link);
    mqrt_env_wake(queue->env, (mqrt_wakeup){.kind = MQRT_WAKEUP_WORK, .owner = worker->owner});
}

bool mqrt_job_queue_wake_one(mqrt_job_queue *queue)
{
    mqrt_idle_worker *worker = MQRT_LINKED(queue->idle_workers.last, mqrt_idle_worker, link);
    if (worker)
        mqrt_job_queue_wake(queue, worker);
    return worker != NULL;
}

void mqrt_job_queue_wake_if_needed(mqrt_job_queue *queue)
{
    if (queue->jobs.count)
        mqrt_job_queue_wake_one(queue);
}

void mqrt_queued_job_withdraw(mqrt_queued_job **queued)
{
    mqrt_queued_job *withdrawn = *queued;
    *queued = NULL;
    if (!withdrawn)
        return;
    withdrawn->requester = NULL;
    if (withdrawn->link.list) {
        mqrt_list_remove(&withdrawn->link);
        withdrawn->release(withdrawn);
    }
}

void mqrt_queued_job_answer(mqrt_queued_job *queued, bool in_time)
{
    if (queued->requester)
        queued->answered(queued, in_time);
    queued->requester = NULL;
}
