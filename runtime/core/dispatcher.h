/* A group's work, as its workers see it. Queues take turns, so that a new one never waits behind
 * another's backlog. */
#ifndef MQRT_DISPATCHER_H
#define MQRT_DISPATCHER_H

#include "core/job_queue.h"
#include "core/ordering.h"

/* Upper bounds of the handler-time histogram, in microseconds. One more bucket takes the rest. */
#define MQRT_HANDLER_BOUNDS_US 100, 1000, 5000, 25000, 100000, 500000, 2500000, 10000000, 60000000
enum { MQRT_HANDLER_BUCKETS = 10 };

typedef struct mqrt_stats {
    int64_t done, retried, waited, dead, timeouts;
    int64_t calls[MQRT_HANDLER_BUCKETS];
    int64_t handler_us;
} mqrt_stats;

typedef struct mqrt_dispatcher {
    mqrt_job_queue job_queue;
    mqrt_list workers;
    mqrt_list turns; /* Lanes that have something to start. */
    mqrt_link marked_ready;
    size_t notices; /* That workers have yet to claim. */
    int64_t notices_due_ms;

    bool paused;
    int64_t wait_until_ms;
    double next_start_us; /* Under a rate. */
    mqrt_timer timer;

    mqrt_stats stats;
} mqrt_dispatcher;

void mqrt_dispatcher_deinit(mqrt_dispatcher *dispatcher);

/* Takes up the group's new tuning. */
void mqrt_dispatcher_retune(mqrt_dispatcher *dispatcher);

/* There may be a job. The core calls mqrt_dispatcher_wake before its driver next lets go of it. */
void mqrt_dispatcher_mark_ready(mqrt_dispatcher *dispatcher);
void mqrt_dispatcher_mark_ready_at(mqrt_dispatcher *dispatcher, int64_t when_ms);
void mqrt_dispatcher_wake(mqrt_dispatcher *dispatcher);

/* The ordering whose turn it is to start a job, or NULL. Reviewing it gives it its next turn. */
mqrt_ordering *mqrt_dispatcher_take_turn(mqrt_dispatcher *dispatcher);

/* How many messages one job may have, and the price of starting them under a rate. */
size_t mqrt_dispatcher_job_size(const mqrt_dispatcher *dispatcher);
void mqrt_dispatcher_charge(mqrt_dispatcher *dispatcher, size_t messages);

/* Starts nothing in any queue for `delay_ms`. */
void mqrt_dispatcher_wait(mqrt_dispatcher *dispatcher, int64_t delay_ms);

/* Dead-letters the head of a window, even if it is running. False if it is on its way already. */
bool mqrt_dispatcher_skip(mqrt_dispatcher *dispatcher, mqrt_slot *head);

void mqrt_stats_time(mqrt_stats *stats, int64_t elapsed_us);

#endif
