/* Jobs that wait for a worker, and workers that wait for a job. A queued job owns all its memory,
 * so its requester may withdraw while a script is still working on it. Jobs of messages are not
 * queued here: the dispatcher makes them when a worker claims one. */
#ifndef MQRT_CORE_MEMBER_JOB_QUEUE_H
#define MQRT_CORE_MEMBER_JOB_QUEUE_H

#include "base/list.h"
#include "core/work.h"
#include "env/env.h"

typedef struct mqrt_queued_job mqrt_queued_job;
struct mqrt_queued_job {
    mqrt_link link;
    mqrt_job job;
    /* Called once, unless withdrawn. The job's answers may be read only if `in_time`. */
    void (*answered)(mqrt_queued_job *queued, bool in_time);
    void (*release)(mqrt_queued_job *queued);
    void *requester; /* NULL once it has had its answer, or has withdrawn. */
};

/* A worker whose last claim found nothing. */
typedef struct mqrt_idle_worker {
    mqrt_link link;
    void *owner;
} mqrt_idle_worker;

typedef struct mqrt_job_queue {
    mqrt_env *env;
    mqrt_list jobs;
    mqrt_list idle_workers;
} mqrt_job_queue;

/* Takes `queued`, and wakes a worker. */
void mqrt_job_queue_add(mqrt_job_queue *queue, mqrt_queued_job *queued);

/* Releases the waiting jobs without an answer. Their requesters must not use them again. */
void mqrt_job_queue_clear(mqrt_job_queue *queue);

void mqrt_job_queue_wake(mqrt_job_queue *queue, mqrt_idle_worker *worker);

/* Wakes the worker that became idle last, since its caches are warm. False if none is idle. */
bool mqrt_job_queue_wake_one(mqrt_job_queue *queue);

/* The same, if a job is waiting. */
void mqrt_job_queue_wake_if_needed(mqrt_job_queue *queue);

/* Sets `*queued` to NULL, which it may be already. No answer will come. */
void mqrt_queued_job_withdraw(mqrt_queued_job **queued);

/* Gives the requester its answer, unless it has had one or has withdrawn. */
void mqrt_queued_job_answer(mqrt_queued_job *queued, bool in_time);

#endif
