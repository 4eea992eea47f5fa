/* The core's side of a worker. What a script sees of it is in work.h. */
#ifndef MQRT_WORKER_H
#define MQRT_WORKER_H

#include "core/job_queue.h"
#include "core/window.h"

typedef struct mqrt_notice {
    mqrt_job_kind kind;
    mqrt_pq *pq;
} mqrt_notice;

struct mqrt_worker {
    mqrt_core *core;
    mqrt_group *group; /* NULL for a policy worker. */
    mqrt_job_queue *job_queue;
    void *owner;
    mqrt_link in_group, idle;
    bool retired;
    MQRT_VEC(mqrt_notice) notices;
    size_t notices_claimed;
    mqrt_list uncommitted;
    mqrt_list claims, spare_claims;
};

/* The core's side of a job. */
typedef struct mqrt_claim {
    mqrt_worker *worker;
    mqrt_link link;
    bool late;
    bool answered; /* The core has drawn its conclusions, and the finish only tidies up. */
    int64_t started_us, deadline_ms;
    mqrt_timer timer; /* Set no later than the deadline, but not for every job. */

    /* What the job is made of: a question, or notices, or slots of one queue. */
    mqrt_queued_job *queued_job;
    mqrt_job job;
    MQRT_VEC(const mqrt_queue *) queues;
    mqrt_pq *pq;
    uint64_t generation;
    MQRT_VEC(mqrt_slot *) slots;
    MQRT_VEC(mqrt_delivery) deliveries;
} mqrt_claim;

void mqrt_worker_wake(mqrt_worker *worker);

/* If the worker's job has `slot`, ends the job, dead-letters that, and returns true. */
bool mqrt_worker_skip(mqrt_worker *worker, const mqrt_slot *slot);

#endif
