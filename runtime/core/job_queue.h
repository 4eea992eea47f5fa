/* Where workers wait, and where questions wait for a worker. A question is a job that stands on its
 * own memory, so that whoever asked may stop caring while a script is still working on it. */
#ifndef MQRT_JOB_QUEUE_H
#define MQRT_JOB_QUEUE_H

#include "base/list.h"
#include "core/work.h"

typedef struct mqrt_queued_job mqrt_queued_job;
struct mqrt_queued_job {
    mqrt_link link;
    mqrt_job job;
    /* Called once, unless withdrawn. Unless `in_time`, the job's answers must not be read. */
    void (*answered)(mqrt_queued_job *queued_job, bool in_time);
    void (*release)(mqrt_queued_job *queued_job);
    void *asker;
};

/* Zeroed, it is empty and ready. */
typedef struct mqrt_job_queue {
    mqrt_list jobs;
    mqrt_list idle; /* Workers whose last claim found nothing. */
} mqrt_job_queue;

/* Takes `question`. */
void mqrt_job_queue_add(mqrt_job_queue *job_queue, mqrt_queued_job *queued_job);

/* Wakes a worker if a question is waiting. */
void mqrt_job_queue_wake(mqrt_job_queue *job_queue);

/* Wakes the worker that went idle last, whose caches are warmest. False if none is idle. */
bool mqrt_job_queue_wake_one(mqrt_job_queue *job_queue);

/* Releases the questions that wait, unanswered. Their askers must not use them again. */
void mqrt_job_queue_clear(mqrt_job_queue *job_queue);

/* Clears `*question`, which may be NULL already. No answer will come. */
void mqrt_queued_job_withdraw(mqrt_queued_job **queued_job);

/* Gives the asker its answer, if it has had none and still cares. */
void mqrt_queued_job_answer(mqrt_queued_job *queued_job, bool in_time);

#endif
