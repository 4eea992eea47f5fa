#include "base/buf.h"

#include <stdio.h>
#include <stdlib.h>

enum { FIRST_CAPACITY = 512 };

void mqrt_buf_deinit(mqrt_buf *buf)
{
    free(mqrt_buf_take(buf).at);
}

void mqrt_buf_grow(mqrt_buf *buf, size_t bytes)
{
    buf->capacity = MQRT_MAX(MQRT_MAX(buf->capacity * 2, FIRST_CAPACITY), buf->size + bytes);
    buf->at = mqrt_realloc(buf->at, buf->capacity);
}

void mqrt_buf_add(mqrt_buf *buf, mqrt_str bytes)
{
    if (bytes.size == 0)
        return;
    memcpy(mqrt_buf_reserve(buf, bytes.size), bytes.at, bytes.size);
    buf->size += bytes.size;
}

void mqrt_buf_add_text(mqrt_buf *buf, const char *text)
{
    mqrt_buf_add(buf, mqrt_str_of(text));
}

void mqrt_buf_add_decimal(mqrt_buf *buf, int64_t value)
{
    char digits[20];
    size_t first = sizeof digits;
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
    do
        digits[--first] = (char)('0' + rest % 10);
    while (rest /= 10);
    if (value < 0)
        digits[--first] = '-';
    mqrt_buf_add(buf, (mqrt_str){digits + first, sizeof digits - first});
}

void mqrt_buf_add_be(mqrt_buf *buf, uint64_t value, size_t bytes)
{
    char *to = mqrt_buf_reserve(buf, bytes);
    buf->size += bytes;
    for (; bytes > 0; value >>= 8)
        to[--bytes] = (char)value;
}

void mqrt_buf_printf(mqrt_buf *buf, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    mqrt_buf_vprintf(buf, format, args);
    va_end(args);
}

void mqrt_buf_vprintf(mqrt_buf *buf, const char *format, va_list args)
{
    va_list again;
    va_copy(again, args);
    char *to = mqrt_buf_reserve(buf, 1);
    size_t room = buf->capacity - buf->size;
    int length = vsnprintf(to, room, format, args);
    MQRT_CHECK(length >= 0);
    size_t needed = (size_t)length + 1;
    if (needed > room)
        vsnprintf(mqrt_buf_reserve(buf, needed), needed, format, again);
    va_end(again);
    buf->size += (size_t)length;
}

const char *mqrt_buf_text(mqrt_buf *buf)
{
    *mqrt_buf_reserve(buf, 1) = '\0';
    return buf->at;
}
