#include "remoting/resender.h"

MQRT_PRINTF(2, 0)
static void log_failure(const mqrt_reply *reply, const char *format, va_list args)
{
    mqrt_buf what = {0};
    mqrt_buf_vprintf(&what, format, args);
    mqrt_log_throttled(reply->peer->remoting->env, mqrt_reply_level(reply),
                       "%s, and will try again: %s", mqrt_buf_text(&what),
                       mqrt_reply_explain(reply));
    mqrt_buf_deinit(&what);
}

void mqrt_log_failure(const mqrt_reply *reply, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    log_failure(reply, format, args);
    va_end(args);
}

static void on_timer(mqrt_timer *timer)
{
    mqrt_resender *resender = MQRT_OWNER(timer, mqrt_resender, timer);
    resender->send(resender);
}

void mqrt_resend_after(mqrt_resender *resender, mqrt_env *env, int64_t delay_ms,
                       mqrt_resend_fn *send)
{
    resender->env = env;
    resender->send = send;
    mqrt_after(env, &resender->timer, delay_ms, on_timer);
}

void mqrt_resend(mqrt_resender *resender, mqrt_env *env, mqrt_resend_fn *send)
{
    mqrt_resend_after(resender, env, mqrt_backoff(&resender->backoff_ms), send);
}

void mqrt_resend_failed(mqrt_resender *resender, const mqrt_reply *reply, mqrt_resend_fn *send,
                        const char *format, ...)
{
    va_list args;
    va_start(args, format);
    log_failure(reply, format, args);
    va_end(args);
    mqrt_resend(resender, reply->peer->remoting->env, send);
}

void mqrt_resender_cancel(mqrt_resender *resender)
{
    mqrt_rpc_cancel(&resender->rpc);
    if (resender->env)
        mqrt_cancel(resender->env, &resender->timer);
}
