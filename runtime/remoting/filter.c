/* Subscriptions: their JSON, and comparing them. */
#include "remoting/private.h"
#include "remoting/wire/tags.h"

#include <ctype.h>

void mqrt_filter_write(mqrt_buf *json, const mqrt_filter *filter)
{
    mqrt_str tags = mqrt_str_of(filter->expression), tag;
    if (filter->sql || mqrt_tags_match_all(tags))
        tags = (mqrt_str){0};

    mqrt_json_write(json, "{'topic':%s,'subString':%s,'expressionType':%s,'subVersion':%l,",
                    filter->topic, filter->expression, mqrt_filter_type(filter), filter->version);
    mqrt_json_write(json, "'classFilterMode':false,'tagsSet':[");
    for (mqrt_str rest = tags; rest.at && mqrt_tags_next(&rest, &tag);)
        mqrt_json_write(json, "%,%S", tag);
    mqrt_json_write(json, "],'codeSet':[");
    for (mqrt_str rest = tags; rest.at && mqrt_tags_next(&rest, &tag);)
        mqrt_json_write(json, "%,%d", mqrt_tag_code(tag));
    mqrt_json_write(json, "]}");
}

void mqrt_filters_write(mqrt_buf *json, const mqrt_filters *filters)
{
    mqrt_json_write(json, "[");
    MQRT_EACH (filter, *filters) {
        mqrt_json_write(json, "%,");
        mqrt_filter_write(json, &filter);
    }
    mqrt_json_write(json, "]");
}

mqrt_filter mqrt_filter_read(const char *topic, const mqrt_json *json)
{
    return (mqrt_filter){
        .topic = topic ? topic : "",
        .expression = mqrt_json_get_text(json, "subString"),
        .sql = mqrt_json_get_is(json, "expressionType", "SQL92"),
        .version = mqrt_json_get_int(json, "subVersion", 0),
    };
}

/* Whether `expression` matches every tag that `other` matches. */
static bool includes_tags(mqrt_str expression, mqrt_str other)
{
    if (mqrt_tags_match_all(other))
        return mqrt_tags_match_all(expression);
    for (mqrt_str tag; mqrt_tags_next(&other, &tag);)
        if (!mqrt_tags_match(expression, tag))
            return false;
    return true;
}

/* Spaces inside quoted strings stay. */
static mqrt_buf without_spaces(mqrt_str sql)
{
    mqrt_buf text = {0};
    bool quoted = false;
    for (size_t i = 0; i < sql.size; i++) {
        quoted ^= sql.at[i] == '\'';
        if (quoted || !isspace((unsigned char)sql.at[i]))
            mqrt_buf_add_char(&text, sql.at[i]);
    }
    return text;
}

static bool is_same_sql(mqrt_str a, mqrt_str b)
{
    mqrt_buf left = without_spaces(a), right = without_spaces(b);
    bool is_same = mqrt_str_equal(mqrt_buf_str(&left), mqrt_buf_str(&right));
    mqrt_buf_deinit(&left);
    mqrt_buf_deinit(&right);
    return is_same;
}

bool mqrt_filter_equal(const mqrt_filter *a, const mqrt_filter *b)
{
    mqrt_str left = mqrt_str_of(a->expression), right = mqrt_str_of(b->expression);
    if (a->sql != b->sql)
        return false;
    return a->sql ? is_same_sql(left, right)
                  : includes_tags(left, right) && includes_tags(right, left);
}
