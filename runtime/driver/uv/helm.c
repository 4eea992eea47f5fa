#include "driver/uv/helm.h"

static void on_bell(uv_async_t *bell)
{
    uv_stop(bell->loop);
}

int mqrt_helm_init(mqrt_helm *helm, uv_loop_t *uv)
{
    *helm = (mqrt_helm){.state = MQRT_HELM_KEPT};
    uv_mutex_init(&helm->lock);
    uv_cond_init(&helm->changed);
    return uv_async_init(uv, &helm->bell, on_bell);
}

void mqrt_helm_deinit(mqrt_helm *helm)
{
    uv_cond_destroy(&helm->changed);
    uv_mutex_destroy(&helm->lock);
}

/* ---- The keeper ----------------------------------------------------------------------------- */

/* Locked. Returns once the loop is given back, or a tick has passed without a turn. */
static void stand_by(mqrt_helm *helm)
{
    helm->state = MQRT_HELM_LENT;
    uv_cond_broadcast(&helm->changed);
    do {
        helm->was_turned = false;
        (void)uv_cond_timedwait(&helm->changed, &helm->lock, MQRT_HELM_TICK_MS * UINT64_C(1000000));
    } while (helm->state == MQRT_HELM_LENT && helm->was_turned);
}

/* Locked. */
static void take_back(mqrt_helm *helm)
{
    helm->state = MQRT_HELM_RECALLED;
    if (helm->is_turning)
        uv_async_send(&helm->bell);
    while (helm->is_turning)
        uv_cond_wait(&helm->changed, &helm->lock);
    helm->state = MQRT_HELM_KEPT;
}

void mqrt_helm_keep(mqrt_helm *helm)
{
    while (uv_run(helm->bell.loop, UV_RUN_DEFAULT)) {
        uv_mutex_lock(&helm->lock);
        /* Otherwise the bell was for a borrower, who had just left. */
        if (helm->state == MQRT_HELM_ASKED_FOR) {
            stand_by(helm);
            take_back(helm);
        }
        uv_mutex_unlock(&helm->lock);
    }
}

/* ---- A borrower ----------------------------------------------------------------------------- */

bool mqrt_helm_borrow(mqrt_helm *helm)
{
    uv_mutex_lock(&helm->lock);
    bool is_free = helm->state == MQRT_HELM_KEPT;
    if (is_free) {
        helm->state = MQRT_HELM_ASKED_FOR;
        uv_async_send(&helm->bell);
        while (helm->state == MQRT_HELM_ASKED_FOR)
            uv_cond_wait(&helm->changed, &helm->lock);
    }
    uv_mutex_unlock(&helm->lock);
    return is_free;
}

void mqrt_helm_give_back(mqrt_helm *helm)
{
    uv_mutex_lock(&helm->lock);
    if (helm->state == MQRT_HELM_LENT) {
        helm->state = MQRT_HELM_RECALLED;
        uv_cond_broadcast(&helm->changed);
    }
    uv_mutex_unlock(&helm->lock);
}

bool mqrt_helm_begin_turn(mqrt_helm *helm)
{
    uv_mutex_lock(&helm->lock);
    bool may_turn = helm->state == MQRT_HELM_LENT && !helm->is_turning;
    helm->is_turning |= may_turn;
    uv_mutex_unlock(&helm->lock);
    return may_turn;
}

void mqrt_helm_end_turn(mqrt_helm *helm)
{
    uv_mutex_lock(&helm->lock);
    helm->is_turning = false;
    helm->was_turned = true;
    if (helm->state == MQRT_HELM_RECALLED)
        uv_cond_broadcast(&helm->changed);
    uv_mutex_unlock(&helm->lock);
}
