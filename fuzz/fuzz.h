/* What every fuzz target shares. A target fails by a sanitizer's report or by MQRT_CHECK. */
#ifndef MQRT_FUZZ_H
#define MQRT_FUZZ_H

#include "base/str.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline mqrt_str fuzz_input(const uint8_t *data, size_t size)
{
    return (mqrt_str){(const char *)data, size};
}

static inline bool fuzz_is_utf8(mqrt_str text)
{
    for (size_t step; (step = mqrt_str_utf8(text, NULL));)
        text = (mqrt_str){text.at + step, text.size - step};
    return text.size == 0;
}

#endif
