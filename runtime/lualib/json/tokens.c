#include "lualib/json/tokens.h"

static bool is_punctuation(char c)
{
    return c == '{' || c == '}' || c == '[' || c == ']' || c == ':' || c == ',';
}

static size_t end_of_token(mqrt_str text, size_t at)
{
    if (is_punctuation(text.at[at]))
        return at + 1;
    if (text.at[at] == '"') {
        for (at++; at < text.size && text.at[at] != '"'; at++)
            at += text.at[at] == '\\';
        return at + 1;
    }
    while (at < text.size && !is_punctuation(text.at[at]) && !mqrt_json_is_space(text.at[at]))
        at++;
    return at;
}

static void add_start(mqrt_buf *storage, size_t at)
{
    mqrt_buf_add(storage, (mqrt_str){(const char *)&(uint32_t){(uint32_t)at}, sizeof(uint32_t)});
}

mqrt_json_tokens mqrt_json_find_tokens(mqrt_str text, mqrt_buf *storage)
{
    size_t count = 0;
    for (size_t at = 0; at < text.size;) {
        if (mqrt_json_is_space(text.at[at])) {
            at++;
        } else {
            add_start(storage, at);
            count++;
            at = end_of_token(text, at);
        }
    }
    add_start(storage, text.size);
    return (mqrt_json_tokens){text.at, (const uint32_t *)(void *)storage->at, count};
}
