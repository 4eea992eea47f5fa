#include "sandbox/broker/filter.h"
#include "remoting/wire/sql.h"
#include "remoting/wire/tags.h"

void sb_filter_deinit(sb_filter *filter)
{
    free(filter->codes.at);
    free(filter->sql);
    memset(filter, 0, sizeof *filter);
}

void sb_filter_copy(sb_filter *to, const sb_filter *from)
{
    sb_filter_deinit(to);
    to->version_4 = from->version_4;
    to->by_tag = from->by_tag;
    to->sql = from->sql ? mqrt_strdup(from->sql) : NULL;
    MQRT_EACH (code, from->codes)
        MQRT_PUSH(to->codes, code);
}

bool sb_filter_is_sql(mqrt_str type)
{
    return type.size > 0 && !mqrt_str_is(type, "TAG");
}

/* Java's split gives an empty list for such an expression. That is the only invalid tag
 * expression. */
static bool is_only_bars(mqrt_str expression)
{
    for (size_t i = 0; i < expression.size; i++)
        if (expression.at[i] != '|')
            return false;
    return expression.size % 2 == 0;
}

bool sb_filter_compile(sb_filter *filter, mqrt_str type, mqrt_str expression, bool version_4)
{
    sb_filter_deinit(filter);
    filter->version_4 = version_4;
    if (sb_filter_is_sql(type)) {
        if (mqrt_str_is(type, "SQL92") && mqrt_sql_check(expression, version_4, NULL))
            filter->sql = mqrt_str_dup(expression);
        return filter->sql;
    }
    if (mqrt_tags_match_all(expression))
        return true;
    filter->by_tag = !is_only_bars(expression);
    for (mqrt_str tag; mqrt_tags_next(&expression, &tag);)
        MQRT_PUSH(filter->codes, mqrt_tag_code(tag));
    return filter->by_tag;
}

bool sb_filter_passes(const sb_filter *filter, int32_t tag_code, mqrt_str record_bytes)
{
    mqrt_record record;
    if (filter->sql)
        return mqrt_record_read(&record_bytes, &record) &&
               mqrt_sql_matches(mqrt_str_of(filter->sql), filter->version_4, record.properties);
    MQRT_EACH (code, filter->codes)
        if (code == tag_code)
            return true;
    return !filter->by_tag;
}
