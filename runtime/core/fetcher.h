/* Pulling, within the group's share of buffer_mb.
 *
 * A queue reads ahead only as far as keeps the workers busy. A broker gives 32 messages a pull, so
 * while a queue has a backlog and keeps running dry, it asks for the following ranges at once.
 * Replies come in any order, and one is taken only if it starts where the window ends.
 *
 * A pull that expects messages reserves room for them, and waits in the pull queue if there is
 * none. A long poll cannot, so a reply that finds no room is dropped and asked for again.
 *
 * With enableNetWorkFlowControl, a broker drops a reply while it is still writing another. So a
 * pull that is far later than the broker's other replies is sent again, and read-ahead stops. */
#ifndef MQRT_PULL_QUEUE_H
#define MQRT_PULL_QUEUE_H

#include "core/rpc.h"

/* A group's pulls. */
typedef struct mqrt_pull_queue {
    mqrt_list waiting;   /* Pullers, for room. */
    mqrt_list abandoned; /* Pulls whose replies matter only if they carry a reset. */
    size_t buffered_bytes, reserved_bytes;
    mqrt_timer timer;
} mqrt_pull_queue;

/* One queue's pulls. */
typedef struct mqrt_fetcher {
    mqrt_list pulls; /* By offset. */
    mqrt_link waiting;
    mqrt_timer pause;
    int64_t backoff_ms;
    mqrt_timer watch; /* For a first pull whose reply was dropped. */
    int losses;       /* Such pulls in a row. */
    int64_t heard_ms;
    int64_t broker_clock_ms; /* When popping: the broker's time of day, less our steady time. */

    int64_t max;   /* The queue's end, when last heard. */
    int64_t bound; /* The offset that `to` comes to, or MQRT_NEVER while unknown. */
    bool at_end, at_bound, out_of_range;

    size_t reply_bytes; /* What the last reply cost, and so the next may. */
    int64_t stride;     /* How many offsets it covered, if it had a message for each. */
    size_t streak;      /* Replies in a row that were just like it. */
    size_t depth;       /* How many ranges to ask for beyond the first. */
    size_t fed;         /* Replies since the queue last ran dry. */
} mqrt_fetcher;

/* One request, of a pulled or a popped queue. */
typedef struct mqrt_fetch {
    mqrt_rpc rpc;
    mqrt_link link;
    mqrt_pq *pq;
    int64_t offset;
    int64_t range;   /* 0: as many as the broker gives. */
    bool held;       /* It is a long poll. */
    bool is_checked; /* Its reply has caused a check of the log. */
    int64_t sent_epoch_ms;
    size_t reserved_bytes;
    mqrt_frame *reply; /* That came before its turn. */
} mqrt_fetch;

void mqrt_pull_queue_deinit(mqrt_pull_queue *queue);

/* Room has been freed. */
void mqrt_pull_queue_review(mqrt_pull_queue *queue);

/* Sends the pulls that the queue's state calls for. */
void mqrt_fetcher_fetch(mqrt_fetcher *fetcher);

/* Stops caring for the pulls in flight. */
void mqrt_fetcher_abandon(mqrt_fetcher *fetcher);

/* The same, and forgets what it knew of the window's end. */
void mqrt_fetcher_reset(mqrt_fetcher *fetcher);

/* Whether the queue has stopped pulling because its messages have no room. */
bool mqrt_fetcher_is_full(const mqrt_fetcher *fetcher);

/* What keeping a reply takes from the budget. */
size_t mqrt_pull_cost(const mqrt_frame *reply);

/* For pull.c and pop.c, which send the requests and read the replies. */
void mqrt_pull_send(mqrt_fetch *pull);
/* Takes the replies that were waiting for a check of the log, and steps the queue. */
void mqrt_pull_resume(mqrt_pq *pq);
void mqrt_pop_send(mqrt_fetch *pull);
bool mqrt_fetch_is_abandoned(const mqrt_fetch *pull);
/* Whether the budget can take `reply`. If not, the next pull reserves room for it. */
bool mqrt_fetch_has_room(mqrt_fetch *pull, const mqrt_frame *reply);
void mqrt_fetch_free(mqrt_fetch *pull);
/* Logs a failed request, and has the route looked up again. */
void mqrt_fetcher_report(mqrt_fetcher *fetcher, const mqrt_reply *reply);
/* Abandons the pulls in flight, and pauses. `reply` is NULL if there is nothing to report. */
void mqrt_fetcher_fail(mqrt_fetcher *fetcher, const mqrt_reply *reply);
void mqrt_fetcher_set_at_end(mqrt_fetcher *fetcher, bool at_end);
/* Learns from a reply that is about to be taken in. `stride` is 0 unless it was dense. */
void mqrt_fetcher_adapt(mqrt_fetcher *fetcher, int64_t stride);

#endif
