/* What every part of the core shares: the clock, timers, the log and the way out to the driver.
 *
 * Peers, brokers, routes, groups, feeds, sessions and process queues are made on first use and live
 * as long as the core, so a pointer to one is always good; only a route that was borrowed may go
 * sooner. Everything else is owned by one of those,
 * which cancels its timers and requests before letting go of it. */
#ifndef MQRT_STATE_H
#define MQRT_STATE_H

#include "base/list.h"
#include "base/timer.h"
#include "core/core.h"

enum { MQRT_RPC_BUCKETS = 256, MQRT_REMEMBERED_COMPLAINTS = 64 };

typedef struct mqrt_peer mqrt_peer;
typedef struct mqrt_broker mqrt_broker;
typedef struct mqrt_route mqrt_route;
typedef struct mqrt_subscribed_topic mqrt_subscribed_topic;
typedef struct mqrt_session mqrt_session;
typedef struct mqrt_pq mqrt_pq;

struct mqrt_core {
    char *id;
    char *access_key, *secret_key;
    const struct mqrt_signer *signer;
    size_t buffer_bytes;
    mqrt_level log_level;
    void *owner;

    int64_t now_us, now_ms; /* Steady. */
    int64_t epoch_ms;
    int64_t started_ms, started_epoch_ms;
    mqrt_timers timers; /* In steady milliseconds. */

    MQRT_VEC(mqrt_effect) effects;
    size_t effects_taken;
    MQRT_VEC(mqrt_wakeup) wakeups;
    size_t wakeups_taken;
    unsigned news;
    bool ready, finished, stopping, stopped, unsaved;

    struct {
        uint64_t hash;
        int64_t quiet_until_ms;
    } complaints[MQRT_REMEMBERED_COMPLAINTS];

    MQRT_VEC(mqrt_peer *) peers;
    mqrt_list unflushed;                 /* Peers that have bytes to write. */
    mqrt_list awaited[MQRT_RPC_BUCKETS]; /* Requests in flight, by opaque. */
    uint64_t last_connection;
    uint32_t last_opaque;
    mqrt_buf explanation; /* Behind mqrt_reply_explain. */

    MQRT_VEC(mqrt_peer *) namesrv;
    size_t favourite_namesrv;
    MQRT_VEC(mqrt_broker *) brokers;
    MQRT_VEC(mqrt_route *) routes;
    mqrt_list unused_routes; /* The longest unused comes first. */

    MQRT_VEC(mqrt_group *) groups;
    mqrt_list marked_ready;           /* Inboxes that may have a job for an idle worker. */
    struct mqrt_job_queue *job_queue; /* Where the policy workers wait. */

    uint64_t id_bits[2], sent_count; /* What message ids are made of. */
};

/* Sets `timer` to fire in `delay_ms`. With 0 it fires in the next run, after what is already due,
 * which gathers many causes into one effect. */
static inline void mqrt_after(mqrt_core *core, mqrt_timer *timer, int64_t delay_ms,
                              mqrt_timer_fn *fire)
{
    mqrt_timer_set(&core->timers, timer, core->now_ms + delay_ms, fire);
}

/* The same, unless the timer would fire sooner anyway. */
static inline void mqrt_within(mqrt_core *core, mqrt_timer *timer, int64_t delay_ms,
                               mqrt_timer_fn *fire)
{
    if (!mqrt_timer_is_set(timer) || timer->due > core->now_ms + delay_ms)
        mqrt_after(core, timer, delay_ms, fire);
}

static inline void mqrt_cancel(mqrt_core *core, mqrt_timer *timer)
{
    mqrt_timer_cancel(&core->timers, timer);
}

/* The next pause between attempts, from milliseconds up to a second. Zero `last_ms` on success. */
static inline int64_t mqrt_backoff(int64_t *last_ms)
{
    return *last_ms = MQRT_CLAMP(*last_ms * 2, 5, 1000);
}

void mqrt_emit(mqrt_core *core, mqrt_effect effect);
void mqrt_wake(mqrt_core *core, mqrt_wakeup wakeup);
void mqrt_announce(mqrt_core *core, mqrt_news news);

void mqrt_say(mqrt_core *core, mqrt_level level, const char *format, ...) MQRT_PRINTF(3, 4);

/* For what goes wrong at every attempt: the same words are logged once in half a minute. */
void mqrt_complain(mqrt_core *core, mqrt_level level, const char *format, ...) MQRT_PRINTF(3, 4);

/* A group has become ready, has finished or has stopped: announces it if they all have. */
void mqrt_core_announce_progress(mqrt_core *core);

#endif
