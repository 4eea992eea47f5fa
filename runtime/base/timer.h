/* Timers on a clock that the owner supplies, in any one unit. Timers due at the same time fire in
 * the order in which they were set, so that one input gives one trace. */
#ifndef MQRT_TIMER_H
#define MQRT_TIMER_H

#include "base/vec.h"

typedef struct mqrt_timer mqrt_timer;
typedef void mqrt_timer_fn(mqrt_timer *timer);

/* Embed it in its owner, zeroed. Cancel it before the owner is freed. */
struct mqrt_timer {
    mqrt_timer_fn *fire;
    int64_t due;
    uint64_t serial;
    size_t place; /* Its position in the heap, from 1; 0 while it is not set. */
};

/* Zeroed, it is empty and ready. */
typedef struct mqrt_timers {
    MQRT_VEC(mqrt_timer *) heap;
    uint64_t serial;
} mqrt_timers;

/* Does not touch the timers that are still set. */
void mqrt_timers_deinit(mqrt_timers *timers);

/* When the first timer is due, or MQRT_NEVER. */
int64_t mqrt_timers_next(const mqrt_timers *timers);

/* Fires the first timer if it is due by `now`, and says whether it was. */
bool mqrt_timers_fire(mqrt_timers *timers, int64_t now);

/* Sets `timer` to fire once, replacing any earlier setting. */
void mqrt_timer_set(mqrt_timers *timers, mqrt_timer *timer, int64_t due, mqrt_timer_fn *fire);
void mqrt_timer_cancel(mqrt_timers *timers, mqrt_timer *timer);

static inline bool mqrt_timer_is_set(const mqrt_timer *timer)
{
    return timer->place != 0;
}

#endif
