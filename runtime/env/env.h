/* What the core and remoting share: the clock, timers, the log, and the queues of effects and
 * wake-ups that the driver drains. Nothing here does I/O. */
#ifndef MQRT_ENV_ENV_H
#define MQRT_ENV_ENV_H

#include "base/timer.h"
#include "env/effect.h"

enum { MQRT_THROTTLED_LINES = 64 };

/* Zeroed, it is ready, and logs at every level. */
typedef struct mqrt_env {
    int64_t now_us, now_ms; /* The steady clock. */
    int64_t epoch_ms;
    mqrt_level log_level;
    mqrt_timers timers; /* In steady milliseconds. */

    MQRT_VEC(mqrt_effect) effects;
    size_t effects_taken;
    MQRT_VEC(mqrt_wakeup) wakeups;
    size_t wakeups_taken;

    struct {
        uint64_t hash;
        int64_t quiet_until_ms;
    } throttled[MQRT_THROTTLED_LINES];
} mqrt_env;

void mqrt_env_deinit(mqrt_env *env);

/* ---- Time ---- */

/* A step back of the steady clock is ignored. */
static inline void mqrt_env_set_clock(mqrt_env *env, mqrt_clock clock)
{
    env->now_us = MQRT_MAX(env->now_us, clock.steady_us);
    env->now_ms = env->now_us / 1000;
    env->epoch_ms = clock.epoch_us / 1000;
}

/* Sets `timer` to fire in `delay_ms`. With 0 it fires in the next run, after the timers that are
 * already due, so that many events can share one action. */
static inline void mqrt_after(mqrt_env *env, mqrt_timer *timer, int64_t delay_ms,
                              mqrt_timer_fn *fire)
{
    mqrt_timer_set(&env->timers, timer, env->now_ms + delay_ms, fire);
}

/* The same, unless the timer is already set to fire sooner. */
static inline void mqrt_within(mqrt_env *env, mqrt_timer *timer, int64_t delay_ms,
                               mqrt_timer_fn *fire)
{
    if (!mqrt_timer_is_set(timer) || timer->due > env->now_ms + delay_ms)
        mqrt_after(env, timer, delay_ms, fire);
}

static inline void mqrt_cancel(mqrt_env *env, mqrt_timer *timer)
{
    mqrt_timer_cancel(&env->timers, timer);
}

/* The next pause between attempts, from 5 ms up to a second. Zero `last_ms` after a success. */
static inline int64_t mqrt_backoff(int64_t *last_ms)
{
    return *last_ms = MQRT_CLAMP(*last_ms * 2, 5, 1000);
}

void mqrt_env_fire_timers(mqrt_env *env);

/* Lets the owners of timers be freed in any order. */
void mqrt_env_cancel_timers(mqrt_env *env);

/* When the first timer is due, in steady microseconds; 0 while effects wait; or MQRT_NEVER. */
int64_t mqrt_env_deadline(const mqrt_env *env);

/* ---- The log ---- */

void mqrt_log(mqrt_env *env, mqrt_level level, const char *format, ...) MQRT_PRINTF(3, 4);

/* For what fails at every attempt: the same line is logged at most once in 30 s. */
void mqrt_log_throttled(mqrt_env *env, mqrt_level level, const char *format, ...) MQRT_PRINTF(3, 4);

/* ---- Effects and wake-ups ---- */

void mqrt_env_emit(mqrt_env *env, mqrt_effect effect);
void mqrt_env_wake(mqrt_env *env, mqrt_wakeup wakeup);

/* Each takes the oldest one, or returns false if there is none. */
bool mqrt_env_next_effect(mqrt_env *env, mqrt_effect *effect);
bool mqrt_env_next_wakeup(mqrt_env *env, mqrt_wakeup *wakeup);

#endif
