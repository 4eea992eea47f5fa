#include "core/source/log_search.h"

static void on_middle_message(mqrt_probe *probe, const mqrt_probe_result *result);

static void bisect(mqrt_log_search *search)
{
    if (mqrt_probe_middle(&search->probe, search->probe.pq, search->range, on_middle_message))
        return;
    mqrt_log_history_truncate(&search->history, search->range.low);
    const mqrt_fingerprint *common = mqrt_log_history_last(&search->last_common);
    if (common)
        mqrt_log_history_add(&search->history, *common);
    search->done(search, MQRT_LOG_TRUNCATED);
}

static void on_middle_message(mqrt_probe *probe, const mqrt_probe_result *result)
{
    mqrt_log_search *search = MQRT_OWNER(probe, mqrt_log_search, probe);
    bool is_common = result->record && mqrt_log_history_contains(&search->history, result->record);
    if (is_common)
        mqrt_log_history_add_record(&search->last_common, result->record);
    mqrt_bisection_narrow(&search->range, result, is_common);
    bisect(search);
}

static void on_last_message(mqrt_probe *probe, const mqrt_probe_result *result)
{
    mqrt_log_search *search = MQRT_OWNER(probe, mqrt_log_search, probe);
    const mqrt_record *record = result->record;
    search->min = result->min;
    /* The broker deletes old messages, and compaction deletes replaced ones. */
    bool was_deleted = result->offset < result->min || (record && record->offset > result->offset);
    if (was_deleted || (record && mqrt_log_history_is_last(&search->history, record))) {
        search->done(search, MQRT_LOG_SAME);
    } else if (!mqrt_pq_broker(probe->pq)->is_master) {
        search->done(search, MQRT_LOG_BEHIND);
    } else {
        search->range = (mqrt_bisection){result->min, MQRT_MIN(result->offset, result->max)};
        bisect(search);
    }
}

void mqrt_log_search_begin(mqrt_log_search *search, mqrt_pq *pq, const mqrt_log_history *history,
                           mqrt_log_searched_fn *done)
{
    search->done = done;
    search->history = *history;
    search->last_common = (mqrt_log_history){0};
    mqrt_probe_record(&search->probe, pq, mqrt_log_history_last(history)->offset, on_last_message);
}
