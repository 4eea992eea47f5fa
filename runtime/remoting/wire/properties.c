/* A message's properties: name, byte 1, value, byte 2, and so on, with no escaping. */
#include "remoting/wire/record.h"

#include <stdio.h>

enum { AFTER_NAME = 1, AFTER_VALUE = 2 };

bool mqrt_properties_next(mqrt_str *rest, mqrt_str *name, mqrt_str *value)
{
    while (rest->size > 0) {
        *value = mqrt_str_split(rest, AFTER_VALUE);
        *name = mqrt_str_split(value, AFTER_NAME);
        if (name->size > 0 && value->size > 0)
            return true;
    }
    return false;
}

mqrt_str mqrt_properties_get(mqrt_str properties, const char *name)
{
    size_t size = strlen(name);
    while (properties.size > 0) {
        mqrt_str pair = mqrt_str_split(&properties, AFTER_VALUE);
        if (pair.size > size + 1 && pair.at[size] == AFTER_NAME && memcmp(pair.at, name, size) == 0)
            return (mqrt_str){pair.at + size + 1, pair.size - size - 1};
    }
    return (mqrt_str){0};
}

void mqrt_properties_add(mqrt_buf *out, const char *name, mqrt_str value)
{
    if (value.size == 0)
        return;
    /* Properties that came from elsewhere may lack their last separator. */
    if (out->size > 0 && out->at[out->size - 1] != AFTER_VALUE)
        mqrt_buf_add_char(out, AFTER_VALUE);
    mqrt_buf_add_text(out, name);
    mqrt_buf_add_char(out, AFTER_NAME);
    mqrt_buf_add(out, value);
    mqrt_buf_add_char(out, AFTER_VALUE);
}

void mqrt_properties_add_int(mqrt_buf *out, const char *name, int64_t value)
{
    char text[24];
    snprintf(text, sizeof text, "%lld", (long long)value);
    mqrt_properties_add(out, name, mqrt_str_of(text));
}

mqrt_str mqrt_retried_topic(mqrt_str properties)
{
    mqrt_str topic = mqrt_properties_get(properties, MQRT_TOPIC_PROPERTY);
    return topic.at ? topic : mqrt_properties_get(properties, "RETRY_TOPIC");
}

bool mqrt_property_is_single_use(mqrt_str name)
{
    /* clang-format off */
    static const char *const names[] = {
        "DELAY", "TIMER_DELAY_MS", "TIMER_DELAY_SEC", "TIMER_DELIVER_MS", "TIMER_DEL_UNIQKEY",
        "TIMER_OUT_MS", "TIMER_ENQUEUE_MS", "TIMER_DEQUEUE_MS", "TIMER_ROLL_TIMES", "REAL_TOPIC",
        "REAL_QID", "INNER_BASE", "INNER_NUM", "INNER_MULTI_DISPATCH", "INNER_MULTI_QUEUE_OFFSET",
        "__LITE_TOPIC", "_SYS_MSG_PRIORITY_", "TRAN_MSG", "POP_CK", "DUP_INFO", "WAIT", "__CRC32#",
        "RECONSUME_TIME", "MAX_RECONSUME_TIMES", MQRT_UNCLAIMED_PROPERTY,
    };
    /* clang-format on */
    for (size_t i = 0; i < MQRT_COUNT(names); i++)
        if (mqrt_str_is(name, names[i]))
            return true;
    return false;
}
