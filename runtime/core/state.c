#include "core/state.h"

enum { COMPLAINT_INTERVAL_MS = 30000 };

void mqrt_emit(mqrt_core *core, mqrt_effect effect)
{
    MQRT_PUSH(core->effects, effect);
}

void mqrt_wake(mqrt_core *core, mqrt_wakeup wakeup)
{
    MQRT_PUSH(core->wakeups, wakeup);
}

void mqrt_announce(mqrt_core *core, mqrt_news news)
{
    if (!core->news && core->owner)
        mqrt_wake(core, (mqrt_wakeup){MQRT_WAKEUP_NEWS, core->owner, 0});
    core->news |= news;
}

/* Whether these words were logged a moment ago. If not, they count as logged now. */
static bool is_repeated(mqrt_core *core, mqrt_str text)
{
    uint64_t hash = mqrt_str_hash(text);
    size_t oldest = 0;
    for (size_t i = 0; i < MQRT_COUNT(core->complaints); i++) {
        if (core->complaints[i].hash == hash && core->complaints[i].quiet_until_ms > core->now_ms)
            return true;
        if (core->complaints[i].quiet_until_ms < core->complaints[oldest].quiet_until_ms)
            oldest = i;
    }
    core->complaints[oldest].hash = hash;
    core->complaints[oldest].quiet_until_ms = core->now_ms + COMPLAINT_INTERVAL_MS;
    return false;
}

MQRT_PRINTF(4, 0)
static void log_line(mqrt_core *core, mqrt_level level, bool once, const char *format, va_list args)
{
    if (level < core->log_level)
        return;
    mqrt_effect effect = {.kind = MQRT_EFFECT_LOG, .level = level};
    mqrt_buf_vprintf(&effect.bytes, format, args);
    if (once && is_repeated(core, mqrt_buf_str(&effect.bytes)))
        mqrt_buf_deinit(&effect.bytes);
    else
        mqrt_emit(core, effect);
}

void mqrt_say(mqrt_core *core, mqrt_level level, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    log_line(core, level, false, format, args);
    va_end(args);
}

void mqrt_complain(mqrt_core *core, mqrt_level level, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    log_line(core, level, true, format, args);
    va_end(args);
}
