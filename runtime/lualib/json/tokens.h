/* Finds the tokens of text that simdjson refuses: text that is not UTF-8, which scripts may read,
 * and text with a damaged string, whose position the error must give. */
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
