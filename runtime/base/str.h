/* A borrowed string of bytes. It has no terminator, and may contain NULs. */
#ifndef MQRT_STR_H
#define MQRT_STR_H

#include "base/base.h"

#include <string.h>

typedef struct mqrt_str {
    const char *at; /* NULL means absent, which is not the same as empty. */
    size_t size;
} mqrt_str;

/* For printf's "%.*s". */
#define MQRT_STR_ARGS(str) (int)(str).size, (str).at ? (str).at : ""

/* NULL gives an absent string. */
static inline mqrt_str mqrt_str_of(const char *text)
{
    return (mqrt_str){text, text ? strlen(text) : 0};
}

static inline bool mqrt_str_equal(mqrt_str a, mqrt_str b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.at, b.at, a.size) == 0);
}

static inline bool mqrt_str_is(mqrt_str str, const char *text)
{
    return mqrt_str_equal(str, mqrt_str_of(text));
}

bool mqrt_str_starts(mqrt_str str, const char *prefix);
bool mqrt_str_has(mqrt_str str, const char *part);

/* Takes from `rest` what precedes the next `separator`, or all of it. After the last part `rest`
 * is absent, so `while (rest.at)` visits every part. */
mqrt_str mqrt_str_split(mqrt_str *rest, char separator);

/* Parses `str`, all of which must be a decimal integer that fits. On failure, returns false and
 * does not change `value`. */
bool mqrt_str_to_int(mqrt_str str, int64_t *value);

/* A terminated copy, for the caller to free. */
char *mqrt_str_dup(mqrt_str str);

/* For tables in memory (FNV-1a). */
uint64_t mqrt_str_hash(mqrt_str str);

/* The size of the valid UTF-8 character that starts `str`, or 0. `code_point` may be NULL. */
size_t mqrt_str_utf8(mqrt_str str, uint32_t *code_point);

#endif
