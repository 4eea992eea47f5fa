/* The process-queue table: one entry for each queue that a group has heard of, and the state
 * machine that takes a queue and gives it up.
 *
 *   idle → waiting → starting → running → draining → revoking → committing → releasing → idle
 *
 * The machine is driven by levels, not events. Whoever changes something that it depends on calls
 * mqrt_pq_step, which moves on as far as it can and is always safe to call. */
#ifndef MQRT_PROCESS_QUEUE_H
#define MQRT_PROCESS_QUEUE_H

#include "core/commit.h"
#include "core/fetcher.h"
#include "core/locker.h"
#include "core/log_check.h"
#include "core/ordering.h"
#include "core/pop_retry.h"
#include "core/pop_start.h"
#include "core/start.h"

/* The id under which a member pops from all the queues of a broker. */
enum { MQRT_EVERY_QUEUE = -1 };

typedef enum mqrt_pq_state {
    MQRT_PQ_UNOWNED,  /* Not ours. */
    MQRT_PQ_WAITING,  /* For the lock. */
    MQRT_PQ_STARTING, /* For its offset. */
    MQRT_PQ_RUNNING,
    MQRT_PQ_DRAINING,   /* For running handlers, and for the gaps below the furthest message. */
    MQRT_PQ_REVOKING,   /* For on_revoke. */
    MQRT_PQ_COMMITTING, /* For the reply to the last commit. */
    MQRT_PQ_RELEASING,  /* For the reply to the unlock. */
} mqrt_pq_state;

struct mqrt_pq {
    mqrt_queue name;
    bool popped; /* The same queue, pulled, is another entry. */
    mqrt_group *group;
    mqrt_subscribed_topic *subscription;
    mqrt_session *session;

    mqrt_pq_state state;
    int64_t since_ms;
    mqrt_link held, in_session; /* In the group's and the session's lists, unless idle. */
    bool wanted;
    bool chosen; /* By the latest rebalance, which sets all of these before any `wanted`. */
    bool stepping;
    bool has_start; /* The window has an offset. */
    bool announced; /* Workers have had on_assign, and no on_revoke since. */
    bool overdue;   /* The hand-over has waited long enough in this state. */
    mqrt_timer timer;

    /* Changes whenever the window is thrown away. A result from another generation is dropped. */
    uint64_t generation;
    size_t calls;       /* Handlers at work on it, of any generation. */
    size_t revocations; /* Workers that have yet to finish on_revoke. */

    mqrt_lease lease;
    mqrt_starter starter;
    mqrt_log_check log_check;
    mqrt_fetcher fetcher;
    mqrt_window window;
    mqrt_ordering ordering;
    mqrt_committer committer;

    mqrt_pop_start pop_start;     /* In a popped entry. */
    mqrt_pop_history pop_history; /* In a pulled entry. */
    mqrt_pop_retry pop_retry;     /* In an entry of a POP retry topic. */
};

/* For printf. */
#define MQRT_PQ_FORMAT "%s: %s/%s/%d"
#define MQRT_PQ_ARGS(pq) (pq)->group->name, (pq)->name.topic, (pq)->name.broker, (pq)->name.id

mqrt_pq *mqrt_pq_of(mqrt_subscribed_topic *subscription, mqrt_broker *broker, int32_t id,
                    bool popped);
void mqrt_pq_deinit(mqrt_pq *pq);

void mqrt_pq_want(mqrt_pq *pq, bool wanted);
void mqrt_pq_step(mqrt_pq *pq);

/* Ends the search for where to start. */
void mqrt_pq_set_start(mqrt_pq *pq, int64_t offset);

/* Another member has the lock: drops the queue without committing. */
void mqrt_pq_lose_lock(mqrt_pq *pq);

/* Forget what is buffered or running, and go on from there. False if the queue is not ours. */
bool mqrt_pq_rewind(mqrt_pq *pq, int64_t offset);
bool mqrt_pq_reset(mqrt_pq *pq, int64_t offset); /* At an operator's word. */
bool mqrt_pq_seek(mqrt_pq *pq, mqrt_position position);

const char *mqrt_pq_state_name(mqrt_pq_state state);

/* Adds the fields that name `pq` and its group to a request. */
void mqrt_pq_address(const mqrt_pq *pq, mqrt_frame *request);

static inline bool mqrt_pq_is_open(const mqrt_pq *pq)
{
    return pq->state == MQRT_PQ_STARTING || pq->state == MQRT_PQ_RUNNING;
}

/* Running, at its end, and with nothing unfinished. */
static inline bool mqrt_pq_is_caught_up(const mqrt_pq *pq)
{
    return pq->state == MQRT_PQ_RUNNING && pq->fetcher.at_end && pq->window.slots.count == 0;
}

#endif
