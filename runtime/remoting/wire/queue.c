#include "remoting/wire/queue.h"
#include "remoting/wire/utf16.h"

int mqrt_name_compare(const char *a, const char *b)
{
    /* Names are nearly always ASCII, whose bytes are their units. */
    while (*a && *a == *b && (uint8_t)*a < 0x80)
        a++, b++;
    if ((uint8_t)*a < 0x80 || (uint8_t)*b < 0x80)
        return (uint8_t)*a - (uint8_t)*b;

    mqrt_utf16 left = {mqrt_str_of(a), 0}, right = {mqrt_str_of(b), 0};
    for (;;) {
        int32_t x = mqrt_utf16_next(&left), y = mqrt_utf16_next(&right);
        if (x != y)
            return x - y;
        if (x < 0)
            return strcmp(a, b); /* Names may differ only in invalid bytes. */
    }
}

int mqrt_queue_compare(const mqrt_queue *a, const mqrt_queue *b)
{
    int order = mqrt_name_compare(a->topic, b->topic);
    if (order == 0)
        order = mqrt_name_compare(a->broker, b->broker);
    return order ? order : (a->id > b->id) - (a->id < b->id);
}

bool mqrt_queue_read(const mqrt_json *json, mqrt_queue *queue)
{
    const char *topic = mqrt_json_text(mqrt_json_get(json, "topic"));
    const char *broker = mqrt_json_text(mqrt_json_get(json, "brokerName"));
    int64_t id = mqrt_json_int(mqrt_json_get(json, "queueId"), INT64_MAX);
    if (!topic || !broker || id != (int32_t)id)
        return false;
    *queue = (mqrt_queue){topic, broker, (int32_t)id};
    return true;
}

void mqrt_queue_write(mqrt_buf *out, const mqrt_queue *queue)
{
    mqrt_json_write(out, "{'brokerName':%s,'queueId':%d,'topic':%s}", queue->broker, queue->id,
                    queue->topic);
}
