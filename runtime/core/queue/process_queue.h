/* A process queue: this member's state for one queue of a topic. There is one for each queue that
 * the group has heard of, owned or not.
 *
 * Its state is split by lifetime:
 *
 * - The fields of mqrt_pq itself last as long as the core.
 * - `own` lasts from taking the queue until giving it up, or losing its lock.
 * - `gen`, a generation, lasts until the buffered messages are dropped: at a seek, a reset or a
 *   hand-over. A result that belongs to an earlier generation is ignored.
 *
 * lifecycle/ begins and ends the last two, and zeroes each as a whole. It is driven by conditions,
 * not events: code that changes something calls mqrt_pq_mark, and the queue is stepped before the
 * core returns to its caller. So no callback ever sees its own part freed. */
#ifndef MQRT_CORE_QUEUE_PROCESS_QUEUE_H
#define MQRT_CORE_QUEUE_PROCESS_QUEUE_H

#include "core/member/session.h"
#include "core/queue/source.h"
#include "core/rules/checkpoint.h"
#include "core/rules/commit_rule.h"
#include "core/rules/log_history.h"
#include "core/rules/ordering.h"

/* The queue id under which a member pops from all the queues of a broker. */
enum { MQRT_EVERY_QUEUE = -1 };

/* What stands in place of an offset. */
enum { MQRT_OFFSET_NONE = -1, MQRT_OFFSET_UNKNOWN = -2 };

typedef enum mqrt_pq_state {
    MQRT_PQ_UNOWNED,
    MQRT_PQ_WAITING,  /* For the lock. */
    MQRT_PQ_STARTING, /* Finding its offset. */
    MQRT_PQ_RUNNING,
    MQRT_PQ_DRAINING,   /* Finishing the messages before the furthest one that has finished. */
    MQRT_PQ_REVOKING,   /* Waiting for on_revoke. */
    MQRT_PQ_COMMITTING, /* Waiting for the reply to the last commit. */
    MQRT_PQ_RELEASING,  /* Waiting for the reply to the unlock. */
} mqrt_pq_state;

/* The queue's lock at the broker. It outlasts `own` until the unlock. Belongs to lock.c. */
typedef struct mqrt_lease {
    bool is_requested; /* The broker may have recorded this member as the holder. */
    bool is_granted;   /* The broker's last answer was yes. */
    bool is_waived;    /* The queue runs without the lock, because its holder must be dead. */
    bool wants_test;   /* See mqrt_lock_test. */
    bool is_lost; /* It was granted and then refused, and the queue has not been stepped yet. */
    int64_t granted_ms, trusted_until_ms;
    int64_t request_at_ms;
    int64_t refused_since_ms; /* 0 unless the last answer was no. */
} mqrt_lease;

/* What this member knows about popping one queue. It is kept in the queue's pulled entry, because a
 * popped entry may stand for all the queues of a broker. See source/pop_start.h. */
typedef struct mqrt_pop_history {
    mqrt_log_history log; /* Of the messages that it popped. */
    bool has_limit;
    int64_t limit; /* Its next pop must not start after this offset. */
} mqrt_pop_history;

typedef enum mqrt_adoption_state {
    MQRT_ADOPTION_NONE,
    MQRT_ADOPTION_UNTESTED,
    MQRT_ADOPTION_SEEN_FREE,
    MQRT_ADOPTION_ADOPTED,
} mqrt_adoption_state;

/* For a queue that the strategy does not give to this member. See rebalance/adoption.h. */
typedef struct mqrt_adoption {
    bool is_allowed; /* By the last rebalance. */
    mqrt_adoption_state state;
    bool is_unexplained; /* The log has not yet said that it was adopted. */
    int64_t due_ms;      /* Of the next test; if adopted, of the next offer. */
    int64_t keep_ms;     /* The time from the last adoption to its offer. 0 before the first. */
} mqrt_adoption;

/* The offset of the first message that was stored at or after an instant. See rebalance/load.h. */
typedef struct mqrt_timed_offset {
    int64_t epoch_s;
    int64_t offset;      /* Or MQRT_OFFSET_UNKNOWN. */
    uint64_t connection; /* Over which it came. */
} mqrt_timed_offset;

typedef struct mqrt_pq_ownership {
    bool has_start;          /* The window has an offset. */
    bool has_initial_offset; /* This member has just stored the offset, so `resume` is not asked. */
    bool is_announced;       /* The workers have been told on_assign, and not on_revoke. */
    int64_t rewind_to;       /* For the next step to carry out, or MQRT_OFFSET_NONE. */
    bool is_paused;
    int64_t paused_ms;            /* When it was last paused. */
    int64_t find_master_until_ms; /* A last commit on a replica may wait for its master so long. */

    mqrt_store_position store_position; /* As far as is known. */
    bool must_read_store;               /* For the next step, which starts the queue again. */

    /* These belong to source/. */
    int64_t max_offset; /* The queue's end, as of the last reply. */
    int64_t to_offset;  /* The offset that `to` stands for, or MQRT_NEVER while unknown. */
    size_t reply_bytes; /* The cost of the last reply, as an estimate of the next. */
    struct mqrt_log_check *log_check;
    struct mqrt_pop_start *pop_start;

    /* These belong to retry/. */
    char *last_error;
    int64_t last_error_offset;
    struct mqrt_copy_history *copies; /* NULL until a failed message has been copied. */

    struct mqrt_committer *committer;
    struct mqrt_starter *starter;
} mqrt_pq_ownership;

typedef struct mqrt_pq_generation {
    mqrt_window window;
    mqrt_ordering ordering;
    mqrt_list uncommitted;   /* See commit_rule.h, for this and the next. */
    int64_t read_again_from; /* Belongs to source/log_check.c. */
    int64_t finished_ms;     /* When a message last finished. */
    int64_t wait_until_ms;   /* No message starts before then. */
    bool waits_to_retry;     /* That wait is for a retry, not one that a handler asked for. */
    mqrt_timer step_timer;
    mqrt_checkpoint inherited; /* What had finished before this generation began. */

    /* These belong to source/. */
    struct mqrt_fetcher *fetcher;
    struct mqrt_rereader *rereader;
    int64_t slow_calls_due_ms;

    /* These belong to offsets/. Each was mqrt_pq_finished_end: at the last look, and before it. */
    int64_t seen_end, aged_end;

    /* These belong to dispatch/. */
    size_t jobs;    /* Jobs of this generation whose results are still awaited. */
    mqrt_link turn; /* In the dispatcher's list, while a job can start. */
    MQRT_VEC(uint64_t) skipped_keys;
} mqrt_pq_generation;

struct mqrt_pq {
    /* Its identity. */
    mqrt_queue name;
    const mqrt_source *source; /* The same queue with the other source is another entry. */
    mqrt_env *env;
    mqrt_member *member;
    mqrt_subscription *subscription;
    mqrt_session *session;
    bool is_newer_than_member; /* The queue was created while this member was running. */

    /* Its place in the lifecycle. */
    bool is_assigned; /* By the latest rebalance, or by adoption. */
    mqrt_adoption adoption;
    mqrt_pq_state state;
    int64_t since_ms;
    bool is_overdue; /* The time limit of a hand-over's state has passed. */
    mqrt_timer deadline;
    mqrt_link marked;
    mqrt_link in_member, in_session; /* In their `queues`, while owned. */
    uint64_t generation;             /* Counts the generations that have ended. */
    mqrt_lease lease;

    /* What is known about the queue, also while it is not owned. */
    int64_t stored_offset;        /* As far as is known; or MQRT_OFFSET_NONE. */
    mqrt_buf stored_checkpoint;   /* The same; its bytes, or none. */
    mqrt_log_history log_history; /* Of what was pulled. Kept only with local offsets. */
    mqrt_pop_history pop_history;
    MQRT_VEC(mqrt_timed_offset) timed_offsets;
    struct mqrt_pop_retry *pop_retry; /* Belongs to rebalance/pop_retry.c. */

    /* What workers may still hold after a generation has ended. */
    size_t jobs;        /* Jobs of any generation whose results are still awaited. */
    size_t revocations; /* Workers that have not finished on_revoke. */
    mqrt_list batches;
    size_t buffered_bytes; /* Of those batches. */

    mqrt_pq_ownership own;
    mqrt_pq_generation gen;
};

typedef MQRT_VEC(mqrt_pq *) mqrt_pqs;

/* For printf. */
#define MQRT_PQ_FORMAT "%s: %s/%s/%d"
#define MQRT_PQ_ARGS(pq) (pq)->member->name, (pq)->name.topic, (pq)->name.broker, (pq)->name.id

/* Finds or adds it. */
mqrt_pq *mqrt_pq_of(mqrt_subscription *subscription, mqrt_broker *broker, int32_t id,
                    const mqrt_source *source);

/* An entry for each readable queue in the subscription's route, sorted. Free their `at`. */
mqrt_pqs mqrt_pqs_in_route(mqrt_subscription *subscription, const mqrt_source *source);

const char *mqrt_pq_state_name(mqrt_pq_state state);

/* Has the queue stepped before the core returns to its caller. It is always safe. */
static inline void mqrt_pq_mark(mqrt_pq *pq)
{
    if (!pq->marked.list)
        mqrt_list_append(&pq->member->process->marked_queues, &pq->marked);
}

/* Has an owned queue stepped at that time, or earlier. A step that comes early must ask again. */
void mqrt_pq_mark_at(mqrt_pq *pq, int64_t when_ms);

/* ---- Changes. Each marks the queue. ---- */

void mqrt_pq_assign(mqrt_pq *pq, bool is_assigned);
void mqrt_pq_pause(mqrt_pq *pq, bool is_paused);

/* Starts no message for `delay_ms`. */
void mqrt_pq_wait(mqrt_pq *pq, int64_t delay_ms, bool to_retry);
void mqrt_pq_end_wait(mqrt_pq *pq);

/* These two are for all the queues of the member. */
void mqrt_pqs_wait(mqrt_member *member, int64_t delay_ms);
void mqrt_pqs_mark(mqrt_member *member);

/* Ends the search for where to start. */
void mqrt_pq_set_start(mqrt_pq *pq, int64_t offset);

/* Drops what is buffered or running, and goes on from `offset`. False if it cannot rewind now. */
bool mqrt_pq_rewind(mqrt_pq *pq, int64_t offset);

/* Drops what is buffered or running, and goes on from where the script's store has the queue. */
void mqrt_pq_restart_from_store(mqrt_pq *pq);

/* Rewinds for an operator's reset, with a log line. A store's position outranks the reset. */
bool mqrt_pq_reset(mqrt_pq *pq, int64_t offset);

/* Keeps a reset for a queue that is waiting for its lock. */
void mqrt_pq_reset_when_locked(mqrt_pq *pq, int64_t offset);

/* The next pop of `pq`, a pulled entry, must not start after `offset`. This member has pulled past
 * it without handling the messages, and a member that is already popping may skip them. */
void mqrt_pq_limit_pop(mqrt_pq *pq, int64_t offset);

/* ---- Questions ---- */

/* NULL unless the member is consuming that queue. */
mqrt_pq *mqrt_pq_find_open(const mqrt_member *member, const mqrt_queue *queue);

static inline bool mqrt_pq_is_adopted(const mqrt_pq *pq)
{
    return pq->adoption.state == MQRT_ADOPTION_ADOPTED && pq->is_assigned;
}

/* See source/inheritance.h. */
static inline bool mqrt_pq_is_proving_keys(const mqrt_pq *pq)
{
    return pq->gen.inherited.keys.count > 0;
}

static inline int64_t mqrt_pq_commit_point(const mqrt_pq *pq)
{
    int64_t unproven_from = mqrt_pq_is_proving_keys(pq) ? pq->gen.inherited.start : MQRT_NEVER;
    return mqrt_commit_point(&pq->gen.window, &pq->gen.uncommitted,
                             MQRT_MIN(pq->gen.read_again_from, unproven_from));
}

/* True if this member reads the queue by offset, and knows its offset. */
static inline bool mqrt_pq_has_offset(const mqrt_pq *pq)
{
    return pq->own.has_start && pq->source->has_offsets;
}

static inline bool mqrt_pq_is_open(const mqrt_pq *pq)
{
    return pq->state == MQRT_PQ_STARTING || pq->state == MQRT_PQ_RUNNING;
}

static inline bool mqrt_pq_can_rewind(const mqrt_pq *pq)
{
    return pq->source->has_offsets && pq->state >= MQRT_PQ_STARTING &&
           pq->state <= MQRT_PQ_COMMITTING;
}

/* True if every message that it has in memory is finished, and committed by its pull consumer. */
static inline bool mqrt_pq_is_empty(const mqrt_pq *pq)
{
    return pq->gen.window.slots.count == 0 && pq->gen.uncommitted.count == 0;
}

static inline const mqrt_group_config *mqrt_pq_config(const mqrt_pq *pq)
{
    return mqrt_member_config(pq->member);
}

static inline mqrt_broker *mqrt_pq_broker(const mqrt_pq *pq)
{
    return pq->session->broker;
}

/* The present connection to its broker, or 0. Each connection may lead to another log. */
static inline uint64_t mqrt_pq_connection(const mqrt_pq *pq)
{
    return mqrt_pq_broker(pq)->peer->connection;
}

#endif
