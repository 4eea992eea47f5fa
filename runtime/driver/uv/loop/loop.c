/* The core runs once in each turn of the loop, just before the loop sleeps. Timers and wakes only
 * have to cause a turn. */
#include "driver/uv/loop/loop.h"

#include "driver/uv/loop/handoff.h"
#include "host/log.h"

#include <pthread.h>

enum { JOIN_SECONDS = 1 };

struct mqrt_loop {
    uv_loop_t uv;
    uv_thread_t thread;
    mqrt_handoff handoff;
    const atomic_bool *is_borrower_woken; /* NULL except during a borrower's turn. */
    uv_async_t woken;
    uv_timer_t due;
    uv_prepare_t before_sleep;
    mqrt_host *host;
    mqrt_net *net;
    MQRT_VEC(mqrt_effect) effects;

    uv_mutex_t pause_lock;
    uv_cond_t pause_changed;
    enum { RUNNING, PAUSE_REQUESTED, PAUSED } pause_state;
};

/* While this thread is awake the core will run anyway, so no other thread has to wake it. */
static mqrt_core *enter_awake(void *context)
{
    mqrt_loop *loop = context;
    mqrt_core *core = mqrt_host_enter(loop->host);
    loop->host->deadline_us = INT64_MIN;
    return core;
}

static void leave(void *context)
{
    mqrt_host_leave(((mqrt_loop *)context)->host);
}

/* Returns the core's next deadline. */
static int64_t collect_effects(mqrt_loop *loop)
{
    int64_t due_us = MQRT_NEVER;
    mqrt_core *core = mqrt_host_enter(loop->host);
    if (core) {
        mqrt_net_deliver(loop->net, core);
        mqrt_core_run(core);
        for (mqrt_effect effect; mqrt_core_effect(core, &effect);)
            MQRT_PUSH(loop->effects, effect);
        due_us = mqrt_core_deadline(core);
    }
    loop->host->deadline_us = due_us;
    mqrt_host_leave(loop->host);
    return due_us;
}

static void perform_effects(mqrt_loop *loop)
{
    for (size_t i = 0; i < loop->effects.count; i++) {
        mqrt_effect *effect = &loop->effects.at[i];
        if (effect->kind == MQRT_EFFECT_LOG) {
            mqrt_host_log(loop->host, effect->level, mqrt_buf_str(&effect->bytes));
            mqrt_buf_deinit(&effect->bytes);
        } else {
            mqrt_net_perform(loop->net, effect);
        }
    }
    loop->effects.count = 0;
    mqrt_net_flush(loop->net);
}

static void on_due(uv_timer_t *timer)
{
    (void)timer;
}

static void run_core(mqrt_loop *loop)
{
    int64_t due_us = collect_effects(loop);
    perform_effects(loop);
    if (due_us == MQRT_NEVER) {
        uv_timer_stop(&loop->due);
        return;
    }
    uv_update_time(&loop->uv);
    int64_t now_us = loop->host->driver->clock(loop->host).steady_us;
    uv_timer_start(&loop->due, on_due,
                   due_us > now_us ? (uint64_t)(due_us - now_us + 999) / 1000 : 0, 0);
}

static void on_before_sleep(uv_prepare_t *prepare)
{
    mqrt_loop *loop = MQRT_OWNER(prepare, mqrt_loop, before_sleep);
    run_core(loop);
    if (loop->is_borrower_woken && *loop->is_borrower_woken)
        uv_stop(&loop->uv);
}

static void on_woken(uv_async_t *async)
{
    mqrt_loop *loop = MQRT_OWNER(async, mqrt_loop, woken);
    uv_mutex_lock(&loop->pause_lock);
    if (loop->pause_state == PAUSE_REQUESTED) {
        loop->pause_state = PAUSED;
        uv_cond_broadcast(&loop->pause_changed);
        while (loop->pause_state == PAUSED)
            uv_cond_wait(&loop->pause_changed, &loop->pause_lock);
    }
    uv_mutex_unlock(&loop->pause_lock);
}

void mqrt_loop_wake(mqrt_loop *loop)
{
    uv_async_send(&loop->woken);
}

bool mqrt_loop_borrow(mqrt_loop *loop)
{
    return mqrt_handoff_borrow(&loop->handoff);
}

void mqrt_loop_give_back(mqrt_loop *loop)
{
    mqrt_handoff_give_back(&loop->handoff);
}

bool mqrt_loop_run_borrowed(mqrt_loop *loop, const atomic_bool *is_woken)
{
    while (!*is_woken) {
        if (!mqrt_handoff_begin_turn(&loop->handoff))
            return false;
        loop->is_borrower_woken = is_woken;
        uv_run(&loop->uv, UV_RUN_ONCE);
        loop->is_borrower_woken = NULL;
        /* Running the core now, and not in the next turn, saves one poll. */
        if (loop->net)
            run_core(loop);
        mqrt_handoff_end_turn(&loop->handoff);
    }
    return true;
}

uv_loop_t *mqrt_loop_pause(mqrt_loop *loop)
{
    uv_mutex_lock(&loop->pause_lock);
    MQRT_CHECK(loop->pause_state == RUNNING);
    loop->pause_state = PAUSE_REQUESTED;
    mqrt_loop_wake(loop);
    while (loop->pause_state != PAUSED)
        uv_cond_wait(&loop->pause_changed, &loop->pause_lock);
    uv_mutex_unlock(&loop->pause_lock);
    return &loop->uv;
}

void mqrt_loop_resume(mqrt_loop *loop)
{
    uv_mutex_lock(&loop->pause_lock);
    loop->pause_state = RUNNING;
    uv_cond_broadcast(&loop->pause_changed);
    uv_mutex_unlock(&loop->pause_lock);
}

char *mqrt_loop_connect(mqrt_loop *loop, const mqrt_tls_options *tls)
{
    char *error = NULL;
    uv_loop_t *uv = mqrt_loop_pause(loop);
    if (!loop->net)
        loop->net = mqrt_net_new(uv, tls, (mqrt_net_hooks){enter_awake, leave, loop}, &error);
    if (loop->net)
        uv_prepare_start(&loop->before_sleep, on_before_sleep);
    mqrt_loop_resume(loop);
    return error;
}

static void run_thread(void *handoff)
{
    mqrt_handoff_run(handoff);
}

mqrt_loop *mqrt_loop_new(mqrt_host *host, const char **error)
{
    mqrt_loop *loop = MQRT_NEW(mqrt_loop);
    loop->host = host;
    uv_mutex_init(&loop->pause_lock);
    uv_cond_init(&loop->pause_changed);
    int status = uv_loop_init(&loop->uv);
    if (status == 0)
        status = uv_async_init(&loop->uv, &loop->woken, on_woken);
    if (status == 0)
        status = mqrt_handoff_init(&loop->handoff, &loop->uv);
    if (status == 0) {
        uv_timer_init(&loop->uv, &loop->due);
        uv_prepare_init(&loop->uv, &loop->before_sleep);
        status = uv_thread_create(&loop->thread, run_thread, &loop->handoff);
    }
    if (status == 0)
        return loop;
    *error = uv_strerror(status);
    free(loop);
    return NULL;
}

void mqrt_loop_disconnect(mqrt_loop *loop)
{
    mqrt_loop_pause(loop);
    if (loop->net) {
        run_core(loop); /* So that its last frames and log lines are not lost. */
        uv_prepare_stop(&loop->before_sleep);
        mqrt_net_close(loop->net);
        loop->net = NULL;
    }
    mqrt_loop_resume(loop);
}

bool mqrt_loop_free(mqrt_loop *loop)
{
    mqrt_loop_pause(loop);
    uv_close((uv_handle_t *)&loop->before_sleep, NULL);
    uv_close((uv_handle_t *)&loop->due, NULL);
    uv_close((uv_handle_t *)&loop->woken, NULL);
    uv_close((uv_handle_t *)&loop->handoff.stop, NULL);
    mqrt_loop_resume(loop);

    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += JOIN_SECONDS;
    if (pthread_timedjoin_np(loop->thread, NULL, &until) != 0)
        return false;
    MQRT_CHECK(uv_loop_close(&loop->uv) == 0);
    mqrt_handoff_deinit(&loop->handoff);
    uv_cond_destroy(&loop->pause_changed);
    uv_mutex_destroy(&loop->pause_lock);
    free(loop->effects.at);
    free(loop);
    return true;
}
