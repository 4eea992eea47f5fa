/* Finds the tokens of text that simdjson rejects. Scripts may read text that is not UTF-8. And for
 * text with a damaged string, the error must give the position. */
#ifndef MQRT_JSON_TOKENS_H
#define MQRT_JSON_TOKENS_H

#include "base/buf.h"
#include "lualib/json/library.h"

static inline bool mqrt_json_is_space(char c)
{
    return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

/* Checks nothing. The result borrows from `storage`, which must be empty. */
mqrt_json_tokens mqrt_json_find_tokens(mqrt_str text, mqrt_buf *storage);

#endif
