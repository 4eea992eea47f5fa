/* Reads a queue's bounds, or one of its messages, without consuming it.
 *
 * A probe is a pull, because ACL allows that to any consumer and all versions answer it alike. */
#ifndef MQRT_CORE_QUEUE_PROBE_H
#define MQRT_CORE_QUEUE_PROBE_H

#include "core/queue/requests.h"
#include "remoting/resender.h"

typedef struct mqrt_probe_result {
    int64_t offset; /* The one that was requested. */
    int64_t min, max;
    bool was_missing; /* An earlier attempt found no topic, so this may be a new one. */
    /* NULL if only the bounds were requested, or the queue has no such offset. In a compacted queue
     * it may be a later message. Valid during the callback. */
    const mqrt_record *record;
} mqrt_probe_result;

typedef struct mqrt_probe mqrt_probe;
typedef void mqrt_probe_fn(mqrt_probe *probe, const mqrt_probe_result *result);

/* Embed it in its owner, zeroed, and cancel it before the owner is freed. */
struct mqrt_probe {
    /* The owner may set this, to get each failure or reset in place of the result. Otherwise the
     * probe applies a reset, and tries again until the broker answers. */
    void (*interrupted)(mqrt_probe *probe, const mqrt_reply *reply);

    mqrt_pq *pq;
    mqrt_probe_fn *done;
    int64_t offset;
    bool wants_record, was_missing;
    mqrt_resender resender;
};

/* Each calls `done` once, unless cancelled, and never before returning. */
void mqrt_probe_bounds(mqrt_probe *probe, mqrt_pq *pq, mqrt_probe_fn *done);
void mqrt_probe_record(mqrt_probe *probe, mqrt_pq *pq, int64_t offset, mqrt_probe_fn *done);
void mqrt_probe_cancel(mqrt_probe *probe);

/* A binary search for the first message that has some property. It lies in low..high, inclusive. */
typedef struct mqrt_bisection {
    int64_t low, high;
} mqrt_bisection;

/* Narrows the search by a probe's result. `is_before` says that its record lacks the property. */
void mqrt_bisection_narrow(mqrt_bisection *range, const mqrt_probe_result *result, bool is_before);

/* Probes the middle of the range. Returns false instead if the search has ended, at `low`. */
bool mqrt_probe_middle(mqrt_probe *probe, mqrt_pq *pq, mqrt_bisection range, mqrt_probe_fn *done);

#endif
