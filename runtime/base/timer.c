/* A binary heap whose timers know their place, so that cancelling one needs no search. */
#include "base/timer.h"

static bool earlier(const mqrt_timer *a, const mqrt_timer *b)
{
    return a->due != b->due ? a->due < b->due : a->serial < b->serial;
}

static mqrt_timer *at(const mqrt_timers *timers, size_t place)
{
    return timers->heap.at[place - 1];
}

static void put(mqrt_timers *timers, size_t place, mqrt_timer *timer)
{
    timers->heap.at[place - 1] = timer;
    timer->place = place;
}

/* Moves `timer` up or down from the free `place` to where it belongs. */
static void sift(mqrt_timers *timers, size_t place, mqrt_timer *timer)
{
    for (; place > 1 && earlier(timer, at(timers, place / 2)); place /= 2)
        put(timers, place, at(timers, place / 2));
    for (size_t child; (child = place * 2) <= timers->heap.count; place = child) {
        if (child < timers->heap.count && earlier(at(timers, child + 1), at(timers, child)))
            child++;
        if (!earlier(at(timers, child), timer))
            break;
        put(timers, place, at(timers, child));
    }
    put(timers, place, timer);
}

void mqrt_timers_deinit(mqrt_timers *timers)
{
    free(timers->heap.at);
    *timers = (mqrt_timers){0};
}

int64_t mqrt_timers_next(const mqrt_timers *timers)
{
    return timers->heap.count ? at(timers, 1)->due : MQRT_NEVER;
}

bool mqrt_timers_fire(mqrt_timers *timers, int64_t now)
{
    if (timers->heap.count == 0 || at(timers, 1)->due > now)
        return false;
    mqrt_timer *timer = at(timers, 1);
    mqrt_timer_cancel(timers, timer);
    timer->fire(timer);
    return true;
}

void mqrt_timer_set(mqrt_timers *timers, mqrt_timer *timer, int64_t due, mqrt_timer_fn *fire)
{
    *timer = (mqrt_timer){fire, due, timers->serial++, timer->place};
    if (!mqrt_timer_is_set(timer)) {
        MQRT_PUSH(timers->heap, timer);
        timer->place = timers->heap.count;
    }
    sift(timers, timer->place, timer);
}

void mqrt_timer_cancel(mqrt_timers *timers, mqrt_timer *timer)
{
    if (!mqrt_timer_is_set(timer))
        return;
    mqrt_timer *last = timers->heap.at[--timers->heap.count];
    if (last != timer)
        sift(timers, timer->place, last);
    timer->place = 0;
}
