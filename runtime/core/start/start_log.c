#include "core/start/start_log.h"

enum { GATHER_MS = 200 };

typedef struct mqrt_start_log {
    mqrt_subscription *subscription;
    size_t queues;
    int64_t to_read, skipped;
    bool has_guess;
    mqrt_timer timer;
} mqrt_start_log;

void mqrt_start_log_flush(mqrt_subscription *subscription)
{
    const mqrt_member *member = subscription->member;
    mqrt_start_log *log = subscription->start_log;
    if (!log)
        return;
    const char *topic = subscription->route->topic, *plural = log->queues == 1 ? "" : "s";
    if (log->has_guess && log->to_read > 0)
        mqrt_log(member->env, MQRT_WARN,
                 "%s: has no offset in %zu queue%s of %s, and cannot tell when the group started; "
                 "reading %lld old messages, so that none is lost",
                 member->name, log->queues, plural, topic, (long long)log->to_read);
    else if (log->to_read > 0 || log->skipped > 0)
        mqrt_log(member->env, member->mode == MQRT_PEEK ? MQRT_DEBUG : MQRT_INFO,
                 "%s: has no offset in %zu queue%s of %s; reading %lld old messages, and skipping "
                 "%lld",
                 member->name, log->queues, plural, topic, (long long)log->to_read,
                 (long long)log->skipped);
    mqrt_cancel(member->env, &log->timer);
    free(log);
    subscription->start_log = NULL;
}

static void on_timer(mqrt_timer *timer)
{
    mqrt_start_log_flush(MQRT_OWNER(timer, mqrt_start_log, timer)->subscription);
}

/* The bounds come from the broker, so the sum could overflow. */
static void add(int64_t *sum, int64_t count)
{
    *sum += MQRT_MIN(count, INT64_MAX - *sum);
}

void mqrt_start_log_add(const mqrt_locator *locator, int64_t offset)
{
    mqrt_subscription *subscription = locator->pq->subscription;
    if (subscription->is_retry)
        return;
    if (!subscription->start_log)
        subscription->start_log = MQRT_NEW(mqrt_start_log);
    mqrt_start_log *log = subscription->start_log;
    log->subscription = subscription;
    log->queues++;
    add(&log->to_read, locator->result.max - offset);
    add(&log->skipped, offset - locator->result.min);
    log->has_guess |= locator->is_guess;
    mqrt_after(locator->pq->env, &log->timer, GATHER_MS, on_timer);
}
