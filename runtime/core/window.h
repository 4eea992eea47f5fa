/* A queue's unfinished messages, in offset order. Finished ones leave it in any order, so its head
 * is as far as the queue may be committed. */
#ifndef MQRT_WINDOW_H
#define MQRT_WINDOW_H

#include "core/state.h"
#include "remoting/wire/record.h"

typedef enum mqrt_slot_state {
    MQRT_SLOT_UNKEYED, /* The script has yet to say what its key is. */
    MQRT_SLOT_BLOCKED, /* Behind an earlier message of its key. */
    MQRT_SLOT_READY,
    MQRT_SLOT_RUNNING,
    MQRT_SLOT_RETRYING,  /* It runs again here after a pause. */
    MQRT_SLOT_WAITING,   /* The same, because the handler asked to wait. */
    MQRT_SLOT_RETURNING, /* The broker has yet to accept it back, or to accept its ack. */
    MQRT_SLOT_STATES,
} mqrt_slot_state;

typedef struct mqrt_batch mqrt_batch;

/* One message. */
typedef struct mqrt_slot {
    mqrt_link in_window;
    mqrt_link in_ordering;
    mqrt_batch *batch;
    mqrt_str record;
    int64_t place; /* Its offset; in a popped queue, a count of its own. */
    int32_t retries;
    mqrt_slot_state state;
    struct mqrt_key *key;
    struct mqrt_slot *next_of_key;
    struct mqrt_retry_state *retry_state; /* Once it has failed or waited. */
    struct mqrt_receipt *receipt;         /* If it was popped. */
} mqrt_slot;

/* One reply, and the slots that point into it. It lasts while any is unfinished or in a job. */
struct mqrt_batch {
    mqrt_pq *pq;
    mqrt_frame *reply;
    int64_t arrived_ms;
    size_t references;
    size_t count;
    mqrt_slot slots[];
};

typedef struct mqrt_window {
    mqrt_list slots;
    size_t counts[MQRT_SLOT_STATES];
    size_t bytes; /* Of its batches, including those that only a stale job still holds. */
    int64_t end;  /* Everything before this offset is finished or in `slots`. */
} mqrt_window;

/* Takes `reply`, with room for `capacity` slots. The caller holds one reference. */
mqrt_batch *mqrt_batch_new(mqrt_pq *pq, mqrt_frame *reply, size_t capacity);
void mqrt_batch_release(mqrt_batch *batch);

/* How many whole records `body` starts with, judging by their sizes alone. */
size_t mqrt_batch_capacity(mqrt_str body);

/* Appends a record of `batch` to the window of its queue, unkeyed. */
mqrt_slot *mqrt_window_add(mqrt_batch *batch, const mqrt_record *record, int64_t place);

/* May free `slot`. */
void mqrt_window_remove(mqrt_slot *slot);

void mqrt_slot_set_state(mqrt_slot *slot, mqrt_slot_state state);
mqrt_record mqrt_slot_record(const mqrt_slot *slot);

/* Where the message was read. */
const mqrt_queue *mqrt_slot_queue(const mqrt_slot *slot);
int64_t mqrt_slot_offset(const mqrt_slot *slot);

static inline mqrt_slot *mqrt_window_head(const mqrt_window *window)
{
    return MQRT_LINKED(window->slots.first, mqrt_slot, in_window);
}

#endif
