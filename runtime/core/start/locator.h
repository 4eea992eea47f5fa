/* Turns a position, or a policy's answer, into an offset. It keeps trying until it has one.
 *
 * It searches by time with probes. The broker's own search may be forbidden, and on 4.x its result
 * may be on either side of the time. */
#ifndef MQRT_CORE_START_LOCATOR_H
#define MQRT_CORE_START_LOCATOR_H

#include "core/queue/probe.h"
#include "core/start/start_time.h"

typedef struct mqrt_locator mqrt_locator;
typedef void mqrt_located_fn(mqrt_locator *locator, int64_t offset);

/* Embed it in its owner, zeroed, and cancel it before the owner is freed. */
struct mqrt_locator {
    mqrt_pq *pq;
    mqrt_located_fn *done;
    mqrt_start_request request; /* Already answered, unless a policy must be asked. */
    mqrt_start_request result;  /* The same, with the bounds and the answer. */
    uint64_t connection;        /* Over which the bounds came. */
    bool is_guess; /* "last" could not tell when the group started, and chose "first". */
    mqrt_bisection range;
    mqrt_probe probe;
    mqrt_start_time_waiter waiter;
    mqrt_queued_job *job;
    mqrt_timer timer;
};

void mqrt_locate(mqrt_locator *locator, mqrt_pq *pq, mqrt_position position, mqrt_located_fn *done);
void mqrt_locate_by_policy(mqrt_locator *locator, mqrt_pq *pq, mqrt_reason reason, int64_t stored,
                           mqrt_located_fn *done);

/* True if the broker may have another log now than when the search began. */
bool mqrt_locator_is_outdated(const mqrt_locator *locator);

void mqrt_locator_cancel(mqrt_locator *locator);

#endif
