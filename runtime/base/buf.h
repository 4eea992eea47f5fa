/* A growable byte buffer. A zeroed buffer is empty and ready to use. */
#ifndef MQRT_BUF_H
#define MQRT_BUF_H

#include "base/str.h"

#include <stdarg.h>

typedef struct mqrt_buf {
    char *at;
    size_t size;
    size_t capacity;
} mqrt_buf;

/* Leaves the buffer empty and ready. */
void mqrt_buf_deinit(mqrt_buf *buf);

void mqrt_buf_grow(mqrt_buf *buf, size_t bytes);

/* Room for `bytes` more, valid until the buffer next grows. Add to `size` what you write there. */
static inline char *mqrt_buf_reserve(mqrt_buf *buf, size_t bytes)
{
    if (!buf->at || buf->capacity - buf->size < bytes)
        mqrt_buf_grow(buf, bytes);
    return buf->at + buf->size;
}

static inline void mqrt_buf_add_char(mqrt_buf *buf, char c)
{
    *mqrt_buf_reserve(buf, 1) = c;
    buf->size++;
}

void mqrt_buf_add(mqrt_buf *buf, mqrt_str bytes);
void mqrt_buf_add_text(mqrt_buf *buf, const char *text);
void mqrt_buf_add_decimal(mqrt_buf *buf, int64_t value);
/* The low `bytes` of `value`, big-endian. */
void mqrt_buf_add_be(mqrt_buf *buf, uint64_t value, size_t bytes);
void mqrt_buf_printf(mqrt_buf *buf, const char *format, ...) MQRT_PRINTF(2, 3);
void mqrt_buf_vprintf(mqrt_buf *buf, const char *format, va_list args) MQRT_PRINTF(2, 0);

/* The contents with a terminator, which `size` does not count. */
const char *mqrt_buf_text(mqrt_buf *buf);

static inline mqrt_str mqrt_buf_str(const mqrt_buf *buf)
{
    return (mqrt_str){buf->at ? buf->at : "", buf->size};
}

/* Moves the contents out, leaving the buffer empty. */
static inline mqrt_buf mqrt_buf_take(mqrt_buf *buf)
{
    mqrt_buf taken = *buf;
    *buf = (mqrt_buf){0};
    return taken;
}

#endif
