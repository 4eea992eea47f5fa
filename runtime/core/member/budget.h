/* A group's share of buffer_mb: the memory of its buffered messages, and of the replies that it
 * expects. */
#ifndef MQRT_CORE_MEMBER_BUDGET_H
#define MQRT_CORE_MEMBER_BUDGET_H

#include "base/list.h"
#include "env/env.h"

/* Waits for room. Remove `link` to stop waiting. */
typedef struct mqrt_budget_waiter {
    mqrt_link link;
    /* Called for the first waiter when there may be room. It returns false to keep waiting. */
    bool (*try_again)(struct mqrt_budget_waiter *waiter);
} mqrt_budget_waiter;

typedef struct mqrt_budget {
    mqrt_env *env;
    size_t limit_bytes;
    size_t buffered_bytes, reserved_bytes;
    mqrt_list waiters;
    mqrt_timer timer;
} mqrt_budget;

/* A huge reply needs only half of the budget to be free. Otherwise one stuck message would keep it
 * out for ever. */
static inline bool mqrt_budget_fits(const mqrt_budget *budget, size_t bytes)
{
    size_t used = budget->buffered_bytes + budget->reserved_bytes;
    return used + MQRT_MIN(bytes, budget->limit_bytes / 2) <= budget->limit_bytes;
}

void mqrt_budget_buffer(mqrt_budget *budget, size_t bytes);
void mqrt_budget_unbuffer(mqrt_budget *budget, size_t bytes);

/* Changes the reservation that `*reserved_bytes` records to `bytes`. */
void mqrt_budget_reserve(mqrt_budget *budget, size_t *reserved_bytes, size_t bytes);

void mqrt_budget_wait(mqrt_budget *budget, mqrt_budget_waiter *waiter);
void mqrt_budget_stop_waiting(mqrt_budget *budget, mqrt_budget_waiter *waiter);

#endif
