/* What code that does no I/O asks its driver to do. */
#ifndef MQRT_ENV_EFFECT_H
#define MQRT_ENV_EFFECT_H

#include "base/buf.h"
#include "base/log.h"

typedef enum mqrt_effect_kind {
    MQRT_EFFECT_OPEN,  /* Connect `connection` to `bytes`: "host:port", "[v6]:port" or "v6:port". */
    MQRT_EFFECT_WRITE, /* Write `bytes`. Only after the driver has reported the connection open. */
    MQRT_EFFECT_CLOSE, /* Close it, or stop connecting. The driver does not report back. */
    MQRT_EFFECT_LOG,   /* Log `bytes` at `level`. They are not escaped. */
} mqrt_effect_kind;

typedef struct mqrt_effect {
    mqrt_effect_kind kind;
    uint64_t connection; /* Never 0, and never used twice. */
    mqrt_level level;
    mqrt_buf bytes; /* The driver frees them. */
} mqrt_effect;

typedef enum mqrt_wakeup_kind {
    MQRT_WAKEUP_NEWS, /* mqrt_core_news has something. */
    MQRT_WAKEUP_WORK, /* A worker whose last claim found nothing may find a job now. */
    MQRT_WAKEUP_LATE, /* The job with `token` has run out of time, or was skipped. */
    MQRT_WAKEUP_DONE, /* The call with `token` has its outcome. */
} mqrt_wakeup_kind;

/* Tells an `owner`, as given to the core, a worker or a call, what has happened. */
typedef struct mqrt_wakeup {
    mqrt_wakeup_kind kind;
    void *owner;
    uint64_t token;
} mqrt_wakeup;

#endif
