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

/* Tells `owner` that something it waits for has happened. */
typedef struct mqrt_wakeup {
    void *owner;
    uint64_t token; /* Which call or job this is about, as the owner numbered it; or 0. */
    bool interrupt; /* The job has run out of time, and must be stopped. */
} mqrt_wakeup;

#endif
