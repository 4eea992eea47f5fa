/* The core runs once in each turn of the loop, just before the loop sleeps. Timers and pokes only
 * have to cause a turn. */
#include "driver/uv/loop.h"

#include "driver/uv/helm.h"
#include "host/log.h"

#include <pthread.h>

enum { JOIN_SECONDS = 1 };

typedef struct errand {
    void (*run)(uv_loop_t *uv, void *argument);
    void *argument;
    bool done;
} errand;

struct mqrt_loop {
    uv_loop_t uv;
    uv_thread_t thread;
    mqrt_helm helm;
    const atomic_bool *is_stand_in_woken; /* NULL but in a stand-in's turn. */
    uv_async_t poked;
    uv_timer_t due;
    uv_prepare_t before_sleep;
    mqrt_host *host;
    mqrt_net *net;
    MQRT_VEC(mqrt_effect) effects;

    uv_mutex_t errand_lock;
    uv_cond_t errand_changed;
    errand *errand;
};

/* While this thread is awake the core will run anyway, so nobody need poke it. */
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
    if (loop->is_stand_in_woken && *loop->is_stand_in_woken)
        uv_stop(&loop->uv);
}

static void on_poked(uv_async_t *async)
{
    mqrt_loop *loop = MQRT_OWNER(async, mqrt_loop, poked);
    uv_mutex_lock(&loop->errand_lock);
    if (loop->errand) {
        loop->errand->run(&loop->uv, loop->errand->argument);
        loop->errand->done = true;
        loop->errand = NULL;
        uv_cond_broadcast(&loop->errand_changed);
    }
    uv_mutex_unlock(&loop->errand_lock);
}

void mqrt_loop_poke(mqrt_loop *loop)
{
    uv_async_send(&loop->poked);
}

bool mqrt_loop_borrow(mqrt_loop *loop)
{
    return mqrt_helm_borrow(&loop->helm);
}

void mqrt_loop_give_back(mqrt_loop *loop)
{
    mqrt_helm_give_back(&loop->helm);
}

bool mqrt_loop_stand_in(mqrt_loop *loop, const atomic_bool *is_woken)
{
    while (!*is_woken) {
        if (!mqrt_helm_begin_turn(&loop->helm))
            return false;
        loop->is_stand_in_woken = is_woken;
        uv_run(&loop->uv, UV_RUN_ONCE);
        loop->is_stand_in_woken = NULL;
        /* Left to the next turn, what has just come would cost a poll of its own. */
        if (loop->net)
            run_core(loop);
        mqrt_helm_end_turn(&loop->helm);
    }
    return true;
}

void mqrt_loop_call(mqrt_loop *loop, void (*run)(uv_loop_t *uv, void *argument), void *argument)
{
    errand mine = {run, argument, false};
    uv_mutex_lock(&loop->errand_lock);
    while (loop->errand)
        uv_cond_wait(&loop->errand_changed, &loop->errand_lock);
    loop->errand = &mine;
    mqrt_loop_poke(loop);
    while (!mine.done)
        uv_cond_wait(&loop->errand_changed, &loop->errand_lock);
    MQRT_CHECK(loop->errand != &mine);
    uv_mutex_unlock(&loop->errand_lock);
}

typedef struct connecting {
    const mqrt_tls_options *tls;
    char *error;
} connecting;

static void connect_net(uv_loop_t *uv, void *argument)
{
    mqrt_loop *loop = MQRT_OWNER(uv, mqrt_loop, uv);
    connecting *how = argument;
    if (loop->net)
        return;
    loop->net = mqrt_net_new(uv, how->tls, (mqrt_net_hooks){enter_awake, leave, loop}, &how->error);
    if (loop->net)
        uv_prepare_start(&loop->before_sleep, on_before_sleep);
}

char *mqrt_loop_connect(mqrt_loop *loop, const mqrt_tls_options *tls)
{
    connecting how = {tls, NULL};
    mqrt_loop_call(loop, connect_net, &how);
    return how.error;
}

static void run_thread(void *helm)
{
    mqrt_helm_keep(helm);
}

mqrt_loop *mqrt_loop_new(mqrt_host *host, const char **error)
{
    mqrt_loop *loop = MQRT_NEW(mqrt_loop);
    loop->host = host;
    uv_mutex_init(&loop->errand_lock);
    uv_cond_init(&loop->errand_changed);
    int status = uv_loop_init(&loop->uv);
    if (status == 0)
        status = uv_async_init(&loop->uv, &loop->poked, on_poked);
    if (status == 0)
        status = mqrt_helm_init(&loop->helm, &loop->uv);
    if (status == 0) {
        uv_timer_init(&loop->uv, &loop->due);
        uv_prepare_init(&loop->uv, &loop->before_sleep);
        status = uv_thread_create(&loop->thread, run_thread, &loop->helm);
    }
    if (status == 0)
        return loop;
    *error = uv_strerror(status);
    free(loop);
    return NULL;
}

/* The core's last words, such as log lines, are not lost. */
static void close_net(uv_loop_t *uv, void *argument)
{
    mqrt_loop *loop = argument;
    (void)uv;
    if (!loop->net)
        return;
    run_core(loop);
    uv_prepare_stop(&loop->before_sleep);
    mqrt_net_close(loop->net);
    loop->net = NULL;
}

void mqrt_loop_disconnect(mqrt_loop *loop)
{
    mqrt_loop_call(loop, close_net, loop);
}

static void close_handles(uv_loop_t *uv, void *argument)
{
    mqrt_loop *loop = argument;
    uv_close((uv_handle_t *)&loop->before_sleep, NULL);
    uv_close((uv_handle_t *)&loop->due, NULL);
    uv_close((uv_handle_t *)&loop->poked, NULL);
    uv_close((uv_handle_t *)&loop->helm.bell, NULL);
    (void)uv;
}

bool mqrt_loop_free(mqrt_loop *loop)
{
    mqrt_loop_call(loop, close_handles, loop);
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += JOIN_SECONDS;
    if (pthread_timedjoin_np(loop->thread, NULL, &until) != 0)
        return false;
    MQRT_CHECK(uv_loop_close(&loop->uv) == 0);
    mqrt_helm_deinit(&loop->helm);
    uv_cond_destroy(&loop->errand_changed);
    uv_mutex_destroy(&loop->errand_lock);
    free(loop->effects.at);
    free(loop);
    return true;
}
