#include "base/base.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void mqrt_broken(const char *file, int line, const char *condition)
{
    fprintf(stderr, "mqrt: internal error at %s:%d: %s is false\n", file, line, condition);
    abort();
}

void mqrt_out_of_memory(void)
{
    fputs("mqrt: out of memory; uncommitted messages will be delivered again\n", stderr);
    _Exit(1);
}

static void *allocated(void *block)
{
    if (!block)
        mqrt_out_of_memory();
    return block;
}

void *mqrt_alloc(size_t bytes)
{
    return allocated(calloc(1, bytes ? bytes : 1));
}

void *mqrt_realloc(void *block, size_t bytes)
{
    return allocated(realloc(block, bytes ? bytes : 1));
}

char *mqrt_strdup(const char *text)
{
    return allocated(strdup(text));
}

char *mqrt_format(const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    return allocated(length < 0 ? NULL : text);
}

uint64_t mqrt_random(uint64_t *state)
{
    uint64_t bits = *state += 0x9E3779B97F4A7C15U;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31);
}
