/* The loop "send, log the failure, back off, send again". The owner supplies the function that
 * sends, so each attempt uses current values. */
#ifndef MQRT_REMOTING_RESENDER_H
#define MQRT_REMOTING_RESENDER_H

#include "remoting/rpc.h"

typedef struct mqrt_resender mqrt_resender;
typedef void mqrt_resend_fn(mqrt_resender *resender);

/* Embed it in its owner, zeroed, and cancel it before the owner is freed. */
struct mqrt_resender {
    mqrt_rpc rpc;       /* Send each attempt with this. */
    int64_t backoff_ms; /* The last pause. Zero it after a success. */
    mqrt_timer timer;
    mqrt_env *env;
    mqrt_resend_fn *send;
};

/* Logs, throttled, "<format>, and will try again: <explanation>". */
void mqrt_log_failure(const mqrt_reply *reply, const char *format, ...) MQRT_PRINTF(2, 3);

/* Logs in the same way, and calls `send` after the next back-off. */
void mqrt_resend_failed(mqrt_resender *resender, const mqrt_reply *reply, mqrt_resend_fn *send,
                        const char *format, ...) MQRT_PRINTF(4, 5);

/* These call `send` without a log line: after the next back-off, or after `delay_ms`. */
void mqrt_resend(mqrt_resender *resender, mqrt_env *env, mqrt_resend_fn *send);
void mqrt_resend_after(mqrt_resender *resender, mqrt_env *env, int64_t delay_ms,
                       mqrt_resend_fn *send);

/* Cancels the request or the pause. The back-off stays. */
void mqrt_resender_cancel(mqrt_resender *resender);

#endif
