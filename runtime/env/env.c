#include "env/env.h"

enum { THROTTLE_MS = 30000 };

void mqrt_env_deinit(mqrt_env *env)
{
    for (mqrt_effect effect; mqrt_env_next_effect(env, &effect);)
        mqrt_buf_deinit(&effect.bytes);
    mqrt_timers_deinit(&env->timers);
    free(env->effects.at);
    free(env->wakeups.at);
}

/* ---- Time ---- */

void mqrt_env_fire_timers(mqrt_env *env)
{
    while (mqrt_timers_fire(&env->timers, env->now_ms))
        continue;
}

void mqrt_env_cancel_timers(mqrt_env *env)
{
    while (env->timers.heap.count)
        mqrt_cancel(env, env->timers.heap.at[env->timers.heap.count - 1]);
}

int64_t mqrt_env_deadline(const mqrt_env *env)
{
    if (env->effects_taken < env->effects.count)
        return 0;
    int64_t due_ms = mqrt_timers_next(&env->timers);
    return due_ms == MQRT_NEVER ? MQRT_NEVER : due_ms * 1000;
}

/* ---- The log ---- */

/* True if this line was logged recently. Otherwise it is remembered as logged now. */
static bool throttle(mqrt_env *env, mqrt_str line)
{
    uint64_t hash = mqrt_str_hash(line);
    size_t oldest = 0;
    for (size_t i = 0; i < MQRT_COUNT(env->throttled); i++) {
        if (env->throttled[i].hash == hash && env->throttled[i].quiet_until_ms > env->now_ms)
            return true;
        if (env->throttled[i].quiet_until_ms < env->throttled[oldest].quiet_until_ms)
            oldest = i;
    }
    env->throttled[oldest].hash = hash;
    env->throttled[oldest].quiet_until_ms = env->now_ms + THROTTLE_MS;
    return false;
}

MQRT_PRINTF(4, 0)
static void log_line(mqrt_env *env, mqrt_level level, bool is_throttled, const char *format,
                     va_list args)
{
    if (level < env->log_level)
        return;
    mqrt_effect effect = {.kind = MQRT_EFFECT_LOG, .level = level};
    mqrt_buf_vprintf(&effect.bytes, format, args);
    if (is_throttled && throttle(env, mqrt_buf_str(&effect.bytes)))
        mqrt_buf_deinit(&effect.bytes);
    else
        mqrt_env_emit(env, effect);
}

void mqrt_log(mqrt_env *env, mqrt_level level, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    log_line(env, level, false, format, args);
    va_end(args);
}

void mqrt_log_throttled(mqrt_env *env, mqrt_level level, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    log_line(env, level, true, format, args);
    va_end(args);
}

/* ---- Effects and wake-ups ---- */

void mqrt_env_emit(mqrt_env *env, mqrt_effect effect)
{
    MQRT_PUSH(env->effects, effect);
}

void mqrt_env_wake(mqrt_env *env, mqrt_wakeup wakeup)
{
    MQRT_PUSH(env->wakeups, wakeup);
}

bool mqrt_env_next_effect(mqrt_env *env, mqrt_effect *effect)
{
    if (env->effects_taken == env->effects.count) {
        env->effects_taken = env->effects.count = 0;
        return false;
    }
    *effect = env->effects.at[env->effects_taken++];
    return true;
}

bool mqrt_env_next_wakeup(mqrt_env *env, mqrt_wakeup *wakeup)
{
    if (env->wakeups_taken == env->wakeups.count) {
        env->wakeups_taken = env->wakeups.count = 0;
        return false;
    }
    *wakeup = env->wakeups.at[env->wakeups_taken++];
    return true;
}
