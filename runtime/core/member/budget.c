#include "core/member/budget.h"

static void on_room(mqrt_timer *timer)
{
    mqrt_budget *budget = MQRT_OWNER(timer, mqrt_budget, timer);
    while (budget->waiters.first) {
        mqrt_budget_waiter *waiter = MQRT_OWNER(budget->waiters.first, mqrt_budget_waiter, link);
        if (!waiter->try_again(waiter))
            return;
        mqrt_list_remove(&waiter->link);
    }
}

static void call_waiters_soon(mqrt_budget *budget)
{
    if (budget->waiters.count)
        mqrt_within(budget->env, &budget->timer, 0, on_room);
}

void mqrt_budget_buffer(mqrt_budget *budget, size_t bytes)
{
    budget->buffered_bytes += bytes;
}

void mqrt_budget_unbuffer(mqrt_budget *budget, size_t bytes)
{
    budget->buffered_bytes -= bytes;
    call_waiters_soon(budget);
}

void mqrt_budget_reserve(mqrt_budget *budget, size_t *reserved_bytes, size_t bytes)
{
    budget->reserved_bytes = budget->reserved_bytes - *reserved_bytes + bytes;
    *reserved_bytes = bytes;
    if (bytes == 0)
        call_waiters_soon(budget);
}

void mqrt_budget_wait(mqrt_budget *budget, mqrt_budget_waiter *waiter)
{
    mqrt_list_append(&budget->waiters, &waiter->link);
}

void mqrt_budget_stop_waiting(mqrt_budget *budget, mqrt_budget_waiter *waiter)
{
    mqrt_list_remove(&waiter->link);
    call_waiters_soon(budget);
}
