/* Reading big-endian fields. A read past the end makes `rest` absent, and every later read gives
 * nothing, so a decoder checks once, after its last field. */
#ifndef MQRT_BYTES_H
#define MQRT_BYTES_H

#include "base/str.h"

static inline mqrt_str mqrt_take(mqrt_str *rest, size_t bytes)
{
    if (!rest->at || bytes > rest->size)
        return *rest = (mqrt_str){0};
    mqrt_str taken = {rest->at, bytes};
    *rest = (mqrt_str){rest->at + bytes, rest->size - bytes};
    return taken;
}

/* An unsigned integer of up to 8 bytes. */
static inline uint64_t mqrt_take_be(mqrt_str *rest, size_t bytes)
{
    const uint8_t *at = (const uint8_t *)mqrt_take(rest, bytes).at;
    if (!at)
        return 0;
    uint64_t value = 0;
#pragma GCC unroll 8
    for (size_t i = 0; i < bytes; i++)
        value = value << 8 | at[i];
    return value;
}

/* Bytes that follow their length. */
static inline mqrt_str mqrt_take_sized(mqrt_str *rest, size_t length_bytes)
{
    return mqrt_take(rest, mqrt_take_be(rest, length_bytes));
}

/* Fills in a field that was left open until its value was known. */
static inline void mqrt_put_be(char *to, uint64_t value, size_t bytes)
{
    for (; bytes > 0; value >>= 8)
        to[--bytes] = (char)value;
}

#endif
