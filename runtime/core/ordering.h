/* Which of a queue's messages may start now. This is where order is kept: one message at a time for
 * the queue, or for each key.
 *
 * None of these functions steps the queue; their callers do, once. */
#ifndef MQRT_ORDERING_H
#define MQRT_ORDERING_H

#include "core/window.h"

/* The unfinished messages of one key, chained from the one whose turn it is. */
typedef struct mqrt_key {
    struct mqrt_key *next; /* In its bucket. */
    uint64_t hash;
    mqrt_slot *last;
    size_t followers;
    bool stalled; /* Its first message has failed or is waiting. */
} mqrt_key;

/* The first message of a queue that a pull consumer has polled and not committed. */
typedef struct mqrt_uncommitted {
    mqrt_link in_ordering, in_worker;
    const struct mqrt_worker *worker;
    mqrt_pq *pq;
    int64_t offset;
} mqrt_uncommitted;

typedef struct mqrt_ordering {
    mqrt_list ready;   /* By offset. */
    mqrt_list unkeyed; /* By offset. */
    mqrt_list uncommitted;
    mqrt_key **keys;
    mqrt_slot *barrier; /* See mqrt_ordering_set_barrier. */
    size_t slow_keys; /* How many unkeyed messages get a job each, after a job of keys timed out. */
    size_t stalled;   /* Messages behind stalled keys. */
    size_t jobs;      /* Of this generation, and in time. */
    bool keying;      /* One of them computes keys. */
    bool paused;
    int64_t paused_ms;   /* When it, or its group, last was. */
    int64_t finished_ms; /* When a message last was. */
    int64_t wait_until_ms;
    bool waits_to_retry; /* Rather than because a handler asked. */
    int64_t reach;       /* The furthest finished message. */
    mqrt_link turn;      /* In the dispatcher, while it has something to start. */
    mqrt_timer timer;

    /* These outlast mqrt_ordering_clear. */
    char *last_error;
    int64_t last_error_offset;
} mqrt_ordering;

/* Empties the ordering and the window. */
void mqrt_ordering_clear(mqrt_ordering *ordering);
void mqrt_ordering_deinit(mqrt_ordering *ordering);

/* Takes in a slot that is new in the window. `record` is its own. */
void mqrt_ordering_admit(mqrt_ordering *ordering, mqrt_slot *slot, const mqrt_record *record);
void mqrt_ordering_set_key(mqrt_ordering *ordering, mqrt_slot *slot, uint64_t hash);

/* The script could not give the slot's key, so it may have any. It runs alone: after every earlier
 * message of the queue, and before every later one, which stays unkeyed until then. */
void mqrt_ordering_set_barrier(mqrt_ordering *ordering, mqrt_slot *slot);

/* The hash of the sharding key, or else of the first key. */
uint64_t mqrt_default_key(const mqrt_record *record);

/* Makes a slot that has been out ready again. */
void mqrt_ordering_requeue(mqrt_ordering *ordering, mqrt_slot *slot);

/* The slot has met a retry state, so what is behind it does not count as work in hand. */
void mqrt_ordering_stall(mqrt_ordering *ordering, const mqrt_slot *slot);

/* Finishes the slot, which may free it. */
void mqrt_ordering_finish(mqrt_ordering *ordering, mqrt_slot *slot);

/* Starts nothing for `delay_ms`. */
void mqrt_ordering_wait(mqrt_ordering *ordering, int64_t delay_ms, bool to_retry);

/* Steps the queue in the next run, for a caller that is in the middle of another's results. */
void mqrt_ordering_step_soon(mqrt_ordering *ordering);

/* Puts the ordering in the dispatcher's turns, or takes it out. */
void mqrt_dispatcher_offer(mqrt_ordering *ordering);

/* Whether a job could start now: of keys, or else of messages. */
bool mqrt_ordering_wants_keys(const mqrt_ordering *ordering);
bool mqrt_ordering_can_start(mqrt_ordering *ordering);

/* The next message of a job that is starting, or NULL. */
mqrt_slot *mqrt_ordering_next(const mqrt_ordering *ordering);

/* The next message was last touched by another thread. This has it in the cache by its turn. */
void mqrt_ordering_prefetch(const mqrt_ordering *ordering);

/* Messages in hand that workers will get to without waiting for a retry state to pass. */
size_t mqrt_ordering_backlog(const mqrt_ordering *ordering);

/* Whether waiting any longer would bring a hand-over no nearer to repeating nothing. */
bool mqrt_ordering_is_quiet(const mqrt_ordering *ordering);

void mqrt_uncommitted_free(mqrt_uncommitted *hold);

#endif
