#include "remoting/wire/delay.h"

enum { SECOND = 1000, MINUTE = 60 * SECOND, HOUR = 60 * MINUTE };

static const int32_t delays_ms[MQRT_DELAY_LEVELS] = {
    1 * SECOND, 5 * SECOND,  10 * SECOND, 30 * SECOND, 1 * MINUTE, 2 * MINUTE,
    3 * MINUTE, 4 * MINUTE,  5 * MINUTE,  6 * MINUTE,  7 * MINUTE, 8 * MINUTE,
    9 * MINUTE, 10 * MINUTE, 20 * MINUTE, 30 * MINUTE, 1 * HOUR,   2 * HOUR,
};

int64_t mqrt_delay_of_level(int64_t level)
{
    return delays_ms[MQRT_CLAMP(level, 1, MQRT_DELAY_LEVELS) - 1];
}

int mqrt_delay_level(int64_t delay_ms)
{
    int level = 1;
    while (level < MQRT_DELAY_LEVELS && mqrt_delay_of_level(level) < delay_ms)
        level++;
    return level;
}

/* Like "30s" or "2h". 0 if it is malformed, so that the level is never chosen. */
static int64_t parse_delay(mqrt_str text)
{
    static const char units[] = {'s', 'm', 'h', 'd'};
    static const int64_t units_ms[] = {SECOND, MINUTE, HOUR, 24 * (int64_t)HOUR};
    const char *unit = text.size ? memchr(units, text.at[text.size - 1], sizeof units) : NULL;
    int64_t count;
    if (!unit || !mqrt_str_to_int((mqrt_str){text.at, text.size - 1}, &count))
        return 0;
    return MQRT_CLAMP(count, 0, INT32_MAX) * units_ms[unit - units];
}

void mqrt_delay_table_read(mqrt_delay_table *table, mqrt_str configuration)
{
    table->count = 0;
    while (configuration.at) {
        mqrt_str line = mqrt_str_split(&configuration, '\n');
        if (!mqrt_str_is(mqrt_str_split(&line, '='), "messageDelayLevel"))
            continue;
        while (line.at && table->count < MQRT_DELAY_TABLE_LEVELS)
            table->delays_ms[table->count++] = parse_delay(mqrt_str_split(&line, ' '));
        return;
    }
    for (; table->count < MQRT_DELAY_LEVELS; table->count++)
        table->delays_ms[table->count] = delays_ms[table->count];
}

int mqrt_delay_table_level(const mqrt_delay_table *table, int64_t delay_ms)
{
    int best = 0;
    for (int i = 0; i < table->count; i++)
        if (table->delays_ms[i] >= delay_ms &&
            (!best || table->delays_ms[i] < table->delays_ms[best - 1]))
            best = i + 1;
    return best;
}
