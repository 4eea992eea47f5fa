#include "remoting/topics.h"

char *mqrt_retry_topic(const char *group)
{
    return mqrt_format("%s%s", MQRT_RETRY_PREFIX, group);
}

char *mqrt_dead_letter_topic(const char *group)
{
    return mqrt_format("%s%s", MQRT_DLQ_PREFIX, group);
}

bool mqrt_is_retry_topic(const char *topic)
{
    return mqrt_str_starts(mqrt_str_of(topic), MQRT_RETRY_PREFIX);
}

char *mqrt_pop_retry_topic(const char *group, const char *topic, int form)
{
    return mqrt_format("%s%s%c%s", MQRT_RETRY_PREFIX, group, form == 1 ? '_' : '+', topic);
}
