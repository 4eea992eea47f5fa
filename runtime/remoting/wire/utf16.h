/* UTF-8 text as Java sees it, which is how it hashes tags and sorts names. */
#ifndef MQRT_UTF16_H
#define MQRT_UTF16_H

#include "remoting/wire/bytes.h"

typedef struct mqrt_utf16 {
    mqrt_str rest;
    int32_t low; /* The second half of a surrogate pair, or 0. */
} mqrt_utf16;

/* The next UTF-16 unit, or -1 at the end. A byte that is not UTF-8 gives U+FFFD. */
static inline int32_t mqrt_utf16_next(mqrt_utf16 *text)
{
    int32_t low = text->low;
    text->low = 0;
    if (low || text->rest.size == 0)
        return low ? low : -1;
    uint32_t code_point = 0xFFFD;
    size_t size = mqrt_str_utf8(text->rest, &code_point);
    mqrt_take(&text->rest, MQRT_MAX(size, 1));
    if (code_point < 0x10000)
        return (int32_t)code_point;
    text->low = (int32_t)(0xDC00 + (code_point & 0x3FF));
    return (int32_t)(0xD800 + ((code_point - 0x10000) >> 10));
}

#endif
