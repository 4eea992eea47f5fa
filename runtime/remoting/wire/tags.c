#include "remoting/wire/tags.h"
#include "remoting/wire/utf16.h"

bool mqrt_tags_match_all(mqrt_str expression)
{
    return expression.size == 0 || mqrt_str_is(expression, "*");
}

/* As Java's String.trim, to which every control character is a space. */
static mqrt_str trim(mqrt_str text)
{
    while (text.size > 0 && (uint8_t)text.at[0] <= ' ')
        text = (mqrt_str){text.at + 1, text.size - 1};
    while (text.size > 0 && (uint8_t)text.at[text.size - 1] <= ' ')
        text.size--;
    return text;
}

bool mqrt_tags_next(mqrt_str *rest, mqrt_str *tag)
{
    while (rest->size > 0) {
        const char *bars = memmem(rest->at, rest->size, "||", 2);
        *tag = trim(mqrt_take(rest, bars ? (size_t)(bars - rest->at) : rest->size));
        mqrt_take(rest, 2);
        if (tag->size > 0)
            return true;
    }
    return false;
}

bool mqrt_tags_match(mqrt_str expression, mqrt_str tag)
{
    if (mqrt_tags_match_all(expression))
        return true;
    for (mqrt_str wanted; mqrt_tags_next(&expression, &wanted);)
        if (mqrt_str_equal(wanted, tag))
            return true;
    return false;
}

int32_t mqrt_tag_code(mqrt_str tag)
{
    uint32_t hash = 0;
    mqrt_utf16 text = {tag, 0};
    for (int32_t unit; (unit = mqrt_utf16_next(&text)) >= 0;)
        hash = 31 * hash + (uint32_t)unit;
    return (int32_t)hash;
}
