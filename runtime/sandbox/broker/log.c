/* A broker's commit log: the records of all its topics, in the order of their arrival. Queues only
 * point into it, so a crash or a fail-over that shortens the log shortens every queue. */
#include "remoting/wire/tags.h"
#include "sandbox/broker/request.h"

sb_log_entry *sb_log_append(sb_store *store, sb_topic *topic, mqrt_record *record)
{
    record->topic = topic->name;
    record->log_offset = store->log_end;
    record->store_host = store->master->host;
    if (record->stored_ms == 0)
        record->stored_ms = sb_epoch_ms(store->master);

    mqrt_buf written = {0};
    mqrt_record_write(&written, record);
    mqrt_str bytes = {mqrt_realloc(written.at, written.size), written.size};
    MQRT_PUSH(store->log, (sb_log_entry){store->log_end, bytes, topic, .delayed_at = -1});
    store->log_end += (int64_t)bytes.size;
    MQRT_CHECK(mqrt_record_read(&bytes, record));
    return &store->log.at[store->log.count - 1];
}

sb_log_entry *sb_store_put(sb_store *store, sb_topic *topic, mqrt_record *record)
{
    sb_queue *queue = sb_queue_of(topic, record->queue_id);
    MQRT_CHECK(queue);
    record->offset = sb_queue_max(queue);
    sb_log_entry *logged = sb_log_append(store, topic, record);
    logged->queue = queue;
    sb_entry entry = {
        .bytes = logged->bytes,
        .log_offset = logged->log_offset,
        .stored_ms = record->stored_ms,
        .tag_code = mqrt_tag_code(mqrt_properties_get(record->properties, "TAGS")),
    };
    MQRT_PUSH(queue->entries, entry);
    sb_pulls_wake(queue);
    sb_pops_wake(topic);
    return logged;
}

static int by_log_offset(const void *key, const void *element)
{
    int64_t a = *(const int64_t *)key, b = ((const sb_log_entry *)element)->log_offset;
    return (a > b) - (a < b);
}

static sb_log_entry *find(const sb_store *store, int64_t log_offset)
{
    if (store->log.count == 0)
        return NULL;
    return bsearch(&log_offset, store->log.at, store->log.count, sizeof(sb_log_entry),
                   by_log_offset);
}

bool sb_log_read(const mqrt_node *node, int64_t log_offset, mqrt_record *record)
{
    const sb_log_entry *logged = find(node->store, log_offset);
    if (!logged || (node->lagging && log_offset >= node->copied_end))
        return false;
    mqrt_str bytes = logged->bytes;
    return bytes.at && mqrt_record_read(&bytes, record);
}

int64_t sb_log_end_without(const sb_store *store, int64_t count)
{
    size_t lost = (size_t)MQRT_CLAMP(count, 0, (int64_t)store->log.count);
    return lost > 0 ? store->log.at[store->log.count - lost].log_offset : store->log_end;
}

/* If the topic has been deleted, its queue no longer has the message. */
static void remove_from_queue(const sb_log_entry *logged)
{
    sb_queue *queue = logged->queue;
    if (!queue || queue->entries.count == 0 ||
        queue->entries.at[queue->entries.count - 1].log_offset != logged->log_offset)
        return;
    queue->entries.count--;
    queue->min = MQRT_MIN(queue->min, sb_queue_max(queue));
}

sb_log_entry sb_log_remove_last(sb_store *store)
{
    sb_log_entry last = store->log.at[--store->log.count];
    remove_from_queue(&last);
    free((char *)last.bytes.at);
    last.bytes = (mqrt_str){0};
    store->log_end = last.log_offset;
    return last;
}

void sb_log_trim(sb_store *store, sb_queue *queue, int64_t min)
{
    for (; queue->min < MQRT_MIN(min, sb_queue_max(queue)); queue->min++) {
        sb_entry *entry = &queue->entries.at[queue->min];
        sb_log_entry *logged = find(store, entry->log_offset);
        free((char *)logged->bytes.at);
        logged->bytes = entry->bytes = (mqrt_str){0};
    }
}

void sb_log_clear(sb_store *store)
{
    MQRT_EACH (logged, store->log)
        free((char *)logged.bytes.at);
    free(store->log.at);
}
