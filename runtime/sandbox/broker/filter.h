/* Which messages a broker sends to a consumer: by the hash codes of tags, or by an SQL92
 * expression. */
#ifndef MQRT_SANDBOX_FILTER_H
#define MQRT_SANDBOX_FILTER_H

#include "base/vec.h"
#include "remoting/wire/record.h"

/* A zeroed filter passes every message. */
typedef struct sb_filter {
    bool by_tag;
    MQRT_VEC(int32_t) codes;
    char *sql;
    bool version_4;
} sb_filter;

/* Leaves it zeroed. */
void sb_filter_deinit(sb_filter *filter);
void sb_filter_copy(sb_filter *to, const sb_filter *from);

/* Whether an expression of this type, which may be absent, is SQL92. */
bool sb_filter_is_sql(mqrt_str type);

/* Replaces the filter. If `expression` is invalid, returns false, and the filter passes every
 * message. */
bool sb_filter_compile(sb_filter *filter, mqrt_str type, mqrt_str expression, bool version_4);

bool sb_filter_passes(const sb_filter *filter, int32_t tag_code, mqrt_str record_bytes);

#endif
