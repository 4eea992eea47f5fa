#include "core/member/version.h"

mqrt_version *mqrt_version_new(mqrt_versions *versions, const mqrt_group_config *config)
{
    mqrt_group_config copy = *config;
    copy.batch_size = MQRT_MAX(copy.batch_size, 1);
    mqrt_version initial = {.config = copy, .references = 1};
    mqrt_version *version = memcpy(mqrt_alloc(sizeof initial), &initial, sizeof initial);
    mqrt_list_append(&versions->live, &version->link);
    return version;
}

mqrt_version *mqrt_version_retain(mqrt_version *version)
{
    version->references++;
    return version;
}

static void add_stats(mqrt_stats *sum, const mqrt_stats *stats)
{
    sum->done += stats->done;
    sum->retried += stats->retried;
    sum->waited += stats->waited;
    sum->dead += stats->dead;
    sum->timeouts += stats->timeouts;
    sum->handler_us += stats->handler_us;
    for (size_t i = 0; i < MQRT_HANDLER_BUCKETS; i++)
        sum->calls[i] += stats->calls[i];
}

void mqrt_version_release(mqrt_version *version)
{
    if (!version || --version->references > 0)
        return;
    add_stats(&MQRT_OWNER(version->link.list, mqrt_versions, live)->of_freed, &version->stats);
    mqrt_list_remove(&version->link);
    free(version);
}

mqrt_stats mqrt_versions_total(const mqrt_versions *versions)
{
    mqrt_stats total = versions->of_freed;
    MQRT_LIST_EACH (version, versions->live, mqrt_version, link)
        add_stats(&total, &version->stats);
    return total;
}

void mqrt_stats_add_call(mqrt_stats *stats, int64_t elapsed_us)
{
    static const int64_t bounds_us[MQRT_HANDLER_BUCKETS] = {MQRT_HANDLER_BOUNDS_US, INT64_MAX};
    size_t bucket = 0;
    while (elapsed_us > bounds_us[bucket])
        bucket++;
    stats->calls[bucket]++;
    stats->handler_us += elapsed_us;
}
