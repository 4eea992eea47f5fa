/* RocketMQ's delay levels: the default ones, from 1 s to 2 h, and a broker's own. */
#ifndef MQRT_DELAY_H
#define MQRT_DELAY_H

#include "base/str.h"

enum { MQRT_DELAY_LEVELS = 18, MQRT_FIRST_RETRY_LEVEL = 3 };

/* In milliseconds. Levels count from 1. One out of range means the nearest. */
int64_t mqrt_delay_of_level(int64_t level);

/* The first level at least `delay_ms` long, or the last level. */
int mqrt_delay_level(int64_t delay_ms);

enum { MQRT_DELAY_TABLE_LEVELS = 128 };

typedef struct mqrt_delay_table {
    int64_t delays_ms[MQRT_DELAY_TABLE_LEVELS]; /* Of level 1 and so on, in any order. */
    int count;
} mqrt_delay_table;

/* Reads messageDelayLevel from a broker's configuration, which is lines of "name=value". Without
 * that line, the table has the default levels. */
void mqrt_delay_table_read(mqrt_delay_table *table, mqrt_str configuration);

/* The shortest level that is at least `delay_ms` long, or 0 if there is none. */
int mqrt_delay_table_level(const mqrt_delay_table *table, int64_t delay_ms);

#endif
