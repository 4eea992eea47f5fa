#include "core/start_log.h"

#include "core/group.h"
#include "core/process_queue.h"

enum { GATHER_MS = 200 };

void mqrt_start_log_flush(mqrt_subscribed_topic *subscription)
{
    const mqrt_group *group = subscription->group;
    const mqrt_start_log *log = &subscription->start_log;
    const char *plural = log->queues == 1 ? "" : "s";
    if (log->has_guess && log->to_read > 0)
        mqrt_say(group->core, MQRT_WARN,
                 "%s: has no offset in %zu queue%s of %s, and cannot tell when the group started; "
                 "reading %lld old messages, so that none is lost",
                 group->name, log->queues, plural, subscription->route->topic,
                 (long long)log->to_read);
    else if (log->to_read > 0 || log->skipped > 0)
        mqrt_say(group->core, group->mode == MQRT_PEEK ? MQRT_DEBUG : MQRT_INFO,
                 "%s: has no offset in %zu queue%s of %s; reading %lld old messages, and skipping "
                 "%lld",
                 group->name, log->queues, plural, subscription->route->topic,
                 (long long)log->to_read, (long long)log->skipped);
    mqrt_cancel(group->core, &subscription->start_log.timer);
    subscription->start_log = (mqrt_start_log){0};
}

static void on_timer(mqrt_timer *timer)
{
    mqrt_start_log_flush(MQRT_OWNER(timer, mqrt_subscribed_topic, start_log.timer));
}

/* The bounds are the broker's word, so the sum may not fit. */
static void add(int64_t *sum, int64_t count)
{
    *sum += MQRT_MIN(count, INT64_MAX - *sum);
}

void mqrt_start_log_add(const mqrt_locator *locator, int64_t offset)
{
    mqrt_subscribed_topic *subscription = locator->pq->subscription;
    mqrt_start_log *log = &subscription->start_log;
    if (subscription->is_retry)
        return;
    log->queues++;
    add(&log->to_read, locator->origin.max - offset);
    add(&log->skipped, offset - locator->origin.min);
    log->has_guess |= locator->is_guess;
    mqrt_after(subscription->group->core, &log->timer, GATHER_MS, on_timer);
}
