/* A broker's topics, queues and messages. Topics and queues are never freed before their store, so
 * anything may point to them. */
#include "sandbox/broker/state.h"

void sb_topics_clear(sb_map *topics)
{
    SB_EACH (topic, *topics, sb_topic) {
        MQRT_EACH (queue, topic->queues) {
            free(queue->entries.at);
            free(queue);
        }
        free(topic->queues.at);
    }
    sb_map_clear(topics);
}

bool sb_name_is_valid(mqrt_str name, size_t max_bytes)
{
    for (size_t i = 0; i < name.size; i++) {
        char c = name.at[i];
        bool letter = (c | 0x20) >= 'a' && (c | 0x20) <= 'z', digit = c >= '0' && c <= '9';
        if (!letter && !digit && c != '_' && c != '-' && c != '%' && c != '|')
            return false;
    }
    return name.size > 0 && name.size <= max_bytes;
}

sb_topic *sb_topic_set(sb_store *store, mqrt_str name, int32_t read_queues, int32_t write_queues)
{
    sb_topic *topic = sb_map_get(&store->topics, name);
    if (!topic) {
        SB_ENSURE(&store->master->sandbox->topic_names, name, sb_topic_name);
        sb_map_move(&store->deleted_topics, &store->topics, name);
        topic = SB_ENSURE(&store->topics, name, sb_topic);
        topic->perm = MQRT_PERM_READ | MQRT_PERM_WRITE;
    }
    topic->read_queues = read_queues;
    topic->write_queues = write_queues;
    sb_topic_grow(topic, MQRT_MAX(MQRT_MAX(read_queues, write_queues), 1));
    return topic;
}

void sb_topic_grow(sb_topic *topic, int32_t queues)
{
    while (topic->queues.count < (size_t)queues)
        MQRT_PUSH(topic->queues, MQRT_NEW(sb_queue));
}

sb_topic *sb_topic_of_group(sb_store *store, const char *prefix, mqrt_str name, int64_t queues)
{
    mqrt_buf whole = {0};
    mqrt_buf_add_text(&whole, prefix);
    mqrt_buf_add(&whole, name);
    sb_topic *topic = sb_map_get(&store->topics, mqrt_buf_str(&whole));
    int32_t count = (int32_t)MQRT_CLAMP(queues, 0, MQRT_SANDBOX_MAX_QUEUES);
    if (!topic && count > 0)
        topic = sb_topic_set(store, mqrt_buf_str(&whole), count, count);
    mqrt_buf_deinit(&whole);
    return topic;
}

sb_queue *sb_queue_of(const sb_topic *topic, int64_t id)
{
    return topic && id >= 0 && (size_t)id < topic->queues.count ? topic->queues.at[id] : NULL;
}

int64_t sb_queue_end(const mqrt_node *node, const sb_queue *queue)
{
    int64_t end = queue ? sb_queue_max(queue) : 0;
    while (node->lagging && end > 0 && end > queue->min &&
           queue->entries.at[end - 1].log_offset >= node->copied_end)
        end--;
    return end;
}

bool sb_queue_read(const sb_queue *queue, int64_t offset, mqrt_record *record)
{
    if (!queue || offset < queue->min || offset >= sb_queue_max(queue))
        return false;
    mqrt_str bytes = queue->entries.at[offset].bytes;
    return mqrt_record_read(&bytes, record);
}

/* The offset of the first message stored after `time_ms`, or with `inclusive` at that time. `end`
 * if there is none. */
static int64_t search_first(const sb_queue *queue, int64_t end, int64_t time_ms, bool inclusive)
{
    int64_t low = queue->min, high = end;
    while (low < high) {
        int64_t middle = (low + high) / 2, stored_ms = queue->entries.at[middle].stored_ms;
        if (stored_ms > time_ms || (inclusive && stored_ms == time_ms))
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* 4.x returns any message with exactly that time, or else the message nearest in time. */
static int64_t search_nearest(const sb_queue *queue, int64_t end, int64_t time_ms)
{
    const sb_entry *entries = queue->entries.at;
    int64_t low = queue->min, last = end - 1, high = last;
    if (low > high)
        return 0;
    while (low <= high) {
        int64_t middle = (low + high) / 2;
        if (entries[middle].stored_ms == time_ms)
            return middle;
        if (entries[middle].stored_ms > time_ms)
            high = middle - 1;
        else
            low = middle + 1;
    }
    if (high < queue->min || low > last)
        return MQRT_MIN(low, last);
    return time_ms - entries[high].stored_ms > entries[low].stored_ms - time_ms ? low : high;
}

int64_t sb_queue_search(const mqrt_node *node, const sb_queue *queue, int64_t time_ms, bool upper)
{
    if (!queue)
        return 0;
    int64_t end = sb_queue_end(node, queue);
    if (sb_is_4(node))
        return search_nearest(queue, end, time_ms);
    int64_t first = search_first(queue, end, time_ms, !upper);
    return upper ? MQRT_MAX(first - 1, queue->min) : first;
}
