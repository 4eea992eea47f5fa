/* An expression, taken as tags and as SQL92; then a NUL and the properties to try it on. */
#include "fuzz.h"
#include "remoting/wire/queue.h"
#include "remoting/wire/sql.h"
#include "remoting/wire/tags.h"

#include <stdlib.h>

static void check_tags(mqrt_str expression)
{
    MQRT_CHECK(mqrt_tags_match(expression, (mqrt_str){0}) == mqrt_tags_match_all(expression));
    for (mqrt_str rest = expression, tag; mqrt_tags_next(&rest, &tag);) {
        MQRT_CHECK(tag.size > 0 && !mqrt_str_has(tag, "||") && mqrt_tags_match(expression, tag));
        mqrt_tag_code(tag);
    }
}

static void check_sql(mqrt_str expression, bool version_4, mqrt_str properties)
{
    mqrt_str ignored;
    bool valid = mqrt_sql_check(expression, version_4, &ignored);
    bool matches = mqrt_sql_matches(expression, version_4, properties);
    MQRT_CHECK(valid || !matches);
    if (valid) {
        mqrt_str heeded = {expression.at, expression.size - ignored.size};
        MQRT_CHECK(mqrt_sql_matches(heeded, version_4, properties) == matches);
    }
}

static void check_order(mqrt_str first, mqrt_str second)
{
    char *a = mqrt_str_dup(first), *b = mqrt_str_dup(second);
    int forward = mqrt_name_compare(a, b), backward = mqrt_name_compare(b, a);
    MQRT_CHECK((forward == 0) == (strcmp(a, b) == 0) && (forward < 0) == (backward > 0));
    free(a);
    free(b);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    mqrt_str properties = fuzz_input(data, size), expression = mqrt_str_split(&properties, '\0');
    check_tags(expression);
    check_sql(expression, false, properties);
    check_sql(expression, true, properties);
    check_order(expression, properties);
    return 0;
}
