/* Which of a queue's messages may start now. This is where order is kept: one message at a time for
 * the queue, or for each key.
 *
 * None of these functions steps the queue; their callers do, once. */
#ifndef MQRT_LANE_H
#define MQRT_LANE_H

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
typedef struct mqrt_hold {
    mqrt_link in_lane, in_worker;
    const struct mqrt_worker *worker;
    mqrt_pq *pq;
    int64_t offset;
} mqrt_hold;

typedef struct mqrt_lane {
    mqrt_list ready;   /* By offset. */
    mqrt_list unkeyed; /* By offset. */
    mqrt_list holds;
    mqrt_key **keys;
    mqrt_slot *barrier; /* See mqrt_lane_set_barrier. */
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
    mqrt_link turn;      /* In the inbox, while it has something to start. */
    mqrt_timer timer;

    /* These outlast mqrt_lane_clear. */
    char *last_error;
    int64_t last_error_offset;
} mqrt_lane;

/* Empties the lane and the window. */
void mqrt_lane_clear(mqrt_lane *lane);
void mqrt_lane_deinit(mqrt_lane *lane);

/* Takes in a slot that is new in the window. `record` is its own. */
void mqrt_lane_admit(mqrt_lane *lane, mqrt_slot *slot, const mqrt_record *record);
void mqrt_lane_set_key(mqrt_lane *lane, mqrt_slot *slot, uint64_t hash);

/* The script could not give the slot's key, so it may have any. It runs alone: after every earlier
 * message of the queue, and before every later one, which stays unkeyed until then. */
void mqrt_lane_set_barrier(mqrt_lane *lane, mqrt_slot *slot);

/* The hash of the sharding key, or else of the first key. */
uint64_t mqrt_default_key(const mqrt_record *record);

/* Makes a slot that has been out ready again. */
void mqrt_lane_requeue(mqrt_lane *lane, mqrt_slot *slot);

/* The slot has met a setback, so what is behind it does not count as work in hand. */
void mqrt_lane_stall(mqrt_lane *lane, const mqrt_slot *slot);

/* Finishes the slot, which may free it. */
void mqrt_lane_finish(mqrt_lane *lane, mqrt_slot *slot);

/* Starts nothing for `delay_ms`. */
void mqrt_lane_wait(mqrt_lane *lane, int64_t delay_ms, bool to_retry);

/* Steps the queue in the next run, for a caller that is in the middle of another's results. */
void mqrt_lane_step_soon(mqrt_lane *lane);

/* Puts the lane in the inbox's turns, or takes it out. */
void mqrt_lane_review(mqrt_lane *lane);

/* Whether a job could start now: of keys, or else of messages. */
bool mqrt_lane_wants_keys(const mqrt_lane *lane);
bool mqrt_lane_can_start(mqrt_lane *lane);

/* The next message of a job that is starting, or NULL. */
mqrt_slot *mqrt_lane_next(const mqrt_lane *lane);

/* The next message was last touched by another thread. This has it in the cache by its turn. */
void mqrt_lane_prefetch(const mqrt_lane *lane);

/* Messages in hand that workers will get to without waiting for a setback to pass. */
size_t mqrt_lane_stock(const mqrt_lane *lane);

/* Whether waiting any longer would bring a hand-over no nearer to repeating nothing. */
bool mqrt_lane_is_quiet(const mqrt_lane *lane);

void mqrt_hold_free(mqrt_hold *hold);

#endif
