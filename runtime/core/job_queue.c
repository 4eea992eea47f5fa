#include "core/job_queue.h"

#include "core/worker.h"

void mqrt_job_queue_add(mqrt_job_queue *job_queue, mqrt_queued_job *queued_job)
{
    mqrt_list_append(&job_queue->jobs, &queued_job->link);
    mqrt_job_queue_wake(job_queue);
}

void mqrt_job_queue_wake(mqrt_job_queue *job_queue)
{
    if (job_queue->jobs.count)
        mqrt_job_queue_wake_one(job_queue);
}

bool mqrt_job_queue_wake_one(mqrt_job_queue *job_queue)
{
    mqrt_worker *worker = MQRT_LINKED(job_queue->idle.last, mqrt_worker, idle);
    if (worker)
        mqrt_worker_wake(worker);
    return worker != NULL;
}

void mqrt_job_queue_clear(mqrt_job_queue *job_queue)
{
    while (job_queue->jobs.first) {
        mqrt_queued_job *queued_job =
            MQRT_LINKED(mqrt_list_shift(&job_queue->jobs), mqrt_queued_job, link);
        queued_job->release(queued_job);
    }
}

void mqrt_queued_job_withdraw(mqrt_queued_job **queued_job)
{
    mqrt_queued_job *withdrawn = *queued_job;
    *queued_job = NULL;
    if (!withdrawn)
        return;
    withdrawn->asker = NULL;
    if (withdrawn->link.list) {
        mqrt_list_remove(&withdrawn->link);
        withdrawn->release(withdrawn);
    }
}

void mqrt_queued_job_answer(mqrt_queued_job *queued_job, bool in_time)
{
    if (queued_job->asker)
        queued_job->answered(queued_job, in_time);
    queued_job->asker = NULL;
}
