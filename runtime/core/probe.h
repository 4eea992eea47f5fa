/* Reads a queue's bounds, or one of its messages, without consuming it. It keeps trying until the
 * broker answers.
 *
 * A probe is a pull, which ACL allows to any consumer and which all versions answer alike. */
#ifndef MQRT_PROBE_H
#define MQRT_PROBE_H

#include "core/rpc.h"
#include "remoting/wire/record.h"

typedef struct mqrt_probe_result {
    int64_t offset; /* The one that was asked for. */
    int64_t min, max;
    bool was_missing; /* An earlier attempt found no topic, so this may be a new one. */
    /* NULL if only the bounds were asked for, or the queue has no such offset. In a compacted queue
     * it may be a later message. Valid during the callback. */
    const mqrt_record *record;
} mqrt_probe_result;

typedef struct mqrt_probe mqrt_probe;
typedef void mqrt_probe_fn(mqrt_probe *probe, const mqrt_probe_result *result);

/* Embed it in its owner, zeroed, and cancel it before the owner goes. */
struct mqrt_probe {
    mqrt_pq *pq;
    mqrt_probe_fn *done;
    int64_t offset;
    bool wants_record, was_missing;
    mqrt_rpc rpc;
    mqrt_timer timer;
    int64_t backoff_ms;
};

/* Each calls `done` once, unless cancelled, and never before returning. */
void mqrt_probe_bounds(mqrt_probe *probe, mqrt_pq *pq, mqrt_probe_fn *done);
void mqrt_probe_record(mqrt_probe *probe, mqrt_pq *pq, int64_t offset, mqrt_probe_fn *done);
void mqrt_probe_cancel(mqrt_probe *probe);

#endif
