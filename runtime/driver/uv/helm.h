/* Says which thread turns a libuv loop. It is its keeper's, but another thread may borrow it, to
 * wait for input there and so spare the keeper being woken only to wake it in turn.
 *
 * The borrower may go away for as long as it likes. A loop that has not been turned for a tick is
 * taken back, so it is never unattended for more than two. */
#ifndef MQRT_HELM_H
#define MQRT_HELM_H

#include <stdbool.h>
#include <uv.h>

enum { MQRT_HELM_TICK_MS = 10 };

typedef struct mqrt_helm {
    uv_async_t bell; /* Stops whoever is in the loop. Close it like any other handle. */
    uv_mutex_t lock;
    uv_cond_t changed;
    enum { MQRT_HELM_KEPT, MQRT_HELM_ASKED_FOR, MQRT_HELM_LENT, MQRT_HELM_RECALLED } state;
    bool is_turning; /* A borrower is in the loop. */
    bool was_turned; /* In this tick. */
} mqrt_helm;

/* Returns 0, or libuv's error. */
int mqrt_helm_init(mqrt_helm *helm, uv_loop_t *uv);
void mqrt_helm_deinit(mqrt_helm *helm);

/* The keeper's whole life: runs the loop, or stands by, until no handle is left. */
void mqrt_helm_keep(mqrt_helm *helm);

/* Waits until the keeper has stepped aside. False if the loop is not the keeper's to lend. */
bool mqrt_helm_borrow(mqrt_helm *helm);
void mqrt_helm_give_back(mqrt_helm *helm);

/* Between these, the loop is the borrower's alone. False if it has been taken back. */
bool mqrt_helm_begin_turn(mqrt_helm *helm);
void mqrt_helm_end_turn(mqrt_helm *helm);

#endif
