/* Decides which thread runs a libuv loop. Normally its owner does, but another thread may borrow
 * the loop and wait for input there. That saves waking the owner only to wake the borrower next.
 *
 * The borrower may stay away from the loop for any time. The owner takes back a loop that has not
 * run for one tick, so the loop never stands still for more than two ticks. */
#ifndef MQRT_HANDOFF_H
#define MQRT_HANDOFF_H

#include <stdbool.h>
#include <uv.h>

enum { MQRT_HANDOFF_TICK_MS = 10 };

typedef struct mqrt_handoff {
    uv_async_t stop; /* Stops the thread that is running the loop. Close it like any handle. */
    uv_mutex_t lock;
    uv_cond_t changed;
    enum {
        MQRT_HANDOFF_OWNED,
        MQRT_HANDOFF_REQUESTED,
        MQRT_HANDOFF_LENT,
        MQRT_HANDOFF_RECALLED,
    } state;
    bool is_in_turn; /* The borrower is running the loop. */
    bool had_turn;   /* The borrower has run it during this tick. */
} mqrt_handoff;

/* Returns 0, or libuv's error. */
int mqrt_handoff_init(mqrt_handoff *handoff, uv_loop_t *uv);
void mqrt_handoff_deinit(mqrt_handoff *handoff);

/* The body of the owner's thread. It runs the loop or lends it, until no handle is left. */
void mqrt_handoff_run(mqrt_handoff *handoff);

/* Waits until the owner has left the loop. Returns false if the loop is already lent. */
bool mqrt_handoff_borrow(mqrt_handoff *handoff);
void mqrt_handoff_give_back(mqrt_handoff *handoff);

/* Between these, only the borrower uses the loop. Returns false if the owner has taken it back. */
bool mqrt_handoff_begin_turn(mqrt_handoff *handoff);
void mqrt_handoff_end_turn(mqrt_handoff *handoff);

#endif
