/* What the C tests of the core's rules share. A test aborts at the first MQRT_CHECK that fails. */
#ifndef SPEC_CORE_TEST_H
#define SPEC_CORE_TEST_H

#include "base/base.h"

#include <stdio.h>

enum { SEEDS = 300 };

/* Prints the name first, so that the output ends with the test that failed. */
#define RUN(test) (puts(#test), fflush(stdout), test())

static inline void run_seeds(const char *name, void (*test)(uint64_t *random))
{
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        uint64_t random = seed;
        printf("%s, seed %d\n", name, (int)seed);
        fflush(stdout);
        test(&random);
    }
}

#define RUN_SEEDS(test) run_seeds(#test, test)

/* A number from 0 to `count` - 1. */
static inline size_t pick(uint64_t *random, size_t count)
{
    return (size_t)(mqrt_random(random) % count);
}

#endif
