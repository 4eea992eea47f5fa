#include "core/log_history.h"

enum {
    /* How far the clocks of a broker's replicas may differ. */
    CLOCK_SKEW_MS = 60000,
    /* Nobody deletes a topic, creates it and fills it again in less. */
    SHORTEST_REMAKE_MS = 20,
    SMALLEST_RECORD_BYTES = 91,
};

/* 31 bits, so that any program can keep it as a JSON number. */
static int32_t short_hash(mqrt_str text)
{
    uint64_t hash = mqrt_str_hash(text);
    return (int32_t)((hash ^ hash >> 32) & INT32_MAX);
}

static mqrt_mark mark_of(const mqrt_record *record)
{
    return (mqrt_mark){
        .offset = record->offset,
        .log_offset = record->log_offset,
        .stored_ms = record->stored_ms,
        .host_hash = short_hash(record->store_host),
        .id_hash = short_hash(mqrt_properties_get(record->properties, "UNIQ_KEY")),
    };
}

/* `mark_count` if there is none. */
static size_t find_host(const mqrt_log_history *log_history, int32_t host_hash)
{
    size_t index = 0;
    while (index < log_history->mark_count && log_history->marks[index].host_hash != host_hash)
        index++;
    return index;
}

void mqrt_log_history_add(mqrt_log_history *log_history, mqrt_mark mark)
{
    size_t replaced = MQRT_MIN(find_host(log_history, mark.host_hash), MQRT_REMEMBERED_MASTERS - 1);
    log_history->mark_count = MQRT_MAX(log_history->mark_count, replaced + 1);
    memmove(log_history->marks + 1, log_history->marks, replaced * sizeof mark);
    log_history->marks[0] = mark;
}

void mqrt_log_history_note(mqrt_log_history *log_history, const mqrt_record *record)
{
    mqrt_log_history_add(log_history, mark_of(record));
}

void mqrt_log_history_truncate(mqrt_log_history *log_history, int64_t offset)
{
    size_t kept = 0;
    for (size_t i = 0; i < log_history->mark_count; i++)
        if (log_history->marks[i].offset < offset)
            log_history->marks[kept++] = log_history->marks[i];
    log_history->mark_count = kept;
}

/* Tiered storage rewrites the commit-log offset, so that is not compared. */
bool mqrt_log_history_is_last(const mqrt_log_history *log_history, const mqrt_record *record)
{
    const mqrt_mark *last = &log_history->marks[0];
    mqrt_mark mark = mark_of(record);
    return mark.offset == last->offset && mark.stored_ms == last->stored_ms &&
           mark.host_hash == last->host_hash && mark.id_hash == last->id_hash;
}

/* A replicated message keeps the address and the time of the master that stored it. So where that
 * master is known, two times of one clock are compared. */
bool mqrt_log_history_is_old(const mqrt_log_history *log_history, const mqrt_record *record)
{
    size_t index = find_host(log_history, short_hash(record->store_host));
    if (index == log_history->mark_count)
        return record->stored_ms < log_history->marks[0].stored_ms - CLOCK_SKEW_MS;
    return record->offset <= log_history->marks[index].offset &&
           record->stored_ms <= log_history->marks[index].stored_ms;
}

/* To reach this offset, a topic that was made again needs time, and room in the commit log. A queue
 * that is busy, or that has a long history, never shows both between two of its messages. */
bool mqrt_log_history_has_gap(const mqrt_log_history *log_history, const mqrt_record *record)
{
    const mqrt_mark *last = &log_history->marks[0];
    uint64_t log_bytes = (uint64_t)record->log_offset - (uint64_t)last->log_offset;
    uint64_t elapsed_ms = (uint64_t)record->stored_ms - (uint64_t)last->stored_ms;
    return short_hash(record->store_host) != last->host_hash ||
           (elapsed_ms >= SHORTEST_REMAKE_MS &&
            log_bytes / SMALLEST_RECORD_BYTES > (uint64_t)last->offset);
}
