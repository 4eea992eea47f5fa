#include "driver/uv/loop/handoff.h"

static void on_stop(uv_async_t *stop)
{
    uv_stop(stop->loop);
}

int mqrt_handoff_init(mqrt_handoff *handoff, uv_loop_t *uv)
{
    *handoff = (mqrt_handoff){.state = MQRT_HANDOFF_OWNED};
    uv_mutex_init(&handoff->lock);
    uv_cond_init(&handoff->changed);
    return uv_async_init(uv, &handoff->stop, on_stop);
}

void mqrt_handoff_deinit(mqrt_handoff *handoff)
{
    uv_cond_destroy(&handoff->changed);
    uv_mutex_destroy(&handoff->lock);
}

/* ---- The owner ------------------------------------------------------------------------------ */

/* Locked. Returns once the loop is given back, or a tick has passed without a turn. */
static void lend(mqrt_handoff *handoff)
{
    handoff->state = MQRT_HANDOFF_LENT;
    uv_cond_broadcast(&handoff->changed);
    do {
        handoff->had_turn = false;
        (void)uv_cond_timedwait(&handoff->changed, &handoff->lock,
                                MQRT_HANDOFF_TICK_MS * UINT64_C(1000000));
    } while (handoff->state == MQRT_HANDOFF_LENT && handoff->had_turn);
}

/* Locked. */
static void take_back(mqrt_handoff *handoff)
{
    handoff->state = MQRT_HANDOFF_RECALLED;
    if (handoff->is_in_turn)
        uv_async_send(&handoff->stop);
    while (handoff->is_in_turn)
        uv_cond_wait(&handoff->changed, &handoff->lock);
    handoff->state = MQRT_HANDOFF_OWNED;
}

void mqrt_handoff_run(mqrt_handoff *handoff)
{
    while (uv_run(handoff->stop.loop, UV_RUN_DEFAULT)) {
        uv_mutex_lock(&handoff->lock);
        /* Otherwise the stop was meant for a borrower that had just left the loop. */
        if (handoff->state == MQRT_HANDOFF_REQUESTED) {
            lend(handoff);
            take_back(handoff);
        }
        uv_mutex_unlock(&handoff->lock);
    }
}

/* ---- A borrower ----------------------------------------------------------------------------- */

bool mqrt_handoff_borrow(mqrt_handoff *handoff)
{
    uv_mutex_lock(&handoff->lock);
    bool is_free = handoff->state == MQRT_HANDOFF_OWNED;
    if (is_free) {
        handoff->state = MQRT_HANDOFF_REQUESTED;
        uv_async_send(&handoff->stop);
        while (handoff->state == MQRT_HANDOFF_REQUESTED)
            uv_cond_wait(&handoff->changed, &handoff->lock);
    }
    uv_mutex_unlock(&handoff->lock);
    return is_free;
}

void mqrt_handoff_give_back(mqrt_handoff *handoff)
{
    uv_mutex_lock(&handoff->lock);
    if (handoff->state == MQRT_HANDOFF_LENT) {
        handoff->state = MQRT_HANDOFF_RECALLED;
        uv_cond_broadcast(&handoff->changed);
    }
    uv_mutex_unlock(&handoff->lock);
}

bool mqrt_handoff_begin_turn(mqrt_handoff *handoff)
{
    uv_mutex_lock(&handoff->lock);
    bool may_turn = handoff->state == MQRT_HANDOFF_LENT && !handoff->is_in_turn;
    handoff->is_in_turn |= may_turn;
    uv_mutex_unlock(&handoff->lock);
    return may_turn;
}

void mqrt_handoff_end_turn(mqrt_handoff *handoff)
{
    uv_mutex_lock(&handoff->lock);
    handoff->is_in_turn = false;
    handoff->had_turn = true;
    if (handoff->state == MQRT_HANDOFF_RECALLED)
        uv_cond_broadcast(&handoff->changed);
    uv_mutex_unlock(&handoff->lock);
}
