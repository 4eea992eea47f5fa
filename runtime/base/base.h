/* What every file needs: invariants, allocation and a few macros. */
#ifndef MQRT_BASE_H
#define MQRT_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MQRT_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define MQRT_EXPORT __attribute__((visibility("default")))

#define MQRT_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MQRT_MIN(a, b) ((a) < (b) ? (a) : (b))
#define MQRT_MAX(a, b) ((a) > (b) ? (a) : (b))
#define MQRT_CLAMP(value, low, high) MQRT_MIN(MQRT_MAX(value, low), high)

/* The struct of `type` whose `member` is at `pointer`. */
#define MQRT_OWNER(pointer, type, member)                                                          \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* A time later than any deadline. */
#define MQRT_NEVER INT64_MAX

/* Aborts on a broken invariant, in release builds too. */
#define MQRT_CHECK(condition) ((condition) ? (void)0 : mqrt_broken(__FILE__, __LINE__, #condition))
void mqrt_broken(const char *file, int line, const char *condition) __attribute__((noreturn));

/* These never return NULL. When memory runs out, the process prints a message and exits with 1. No
 * message is lost: what was not committed is delivered again. Release the results with free(). */
void *mqrt_alloc(size_t bytes) __attribute__((returns_nonnull)); /* Zeroed. */
void *mqrt_realloc(void *block, size_t bytes) __attribute__((returns_nonnull));
char *mqrt_strdup(const char *text) __attribute__((returns_nonnull));
char *mqrt_format(const char *format, ...) MQRT_PRINTF(1, 2) __attribute__((returns_nonnull));

/* Exits in the same way. For a library's failed allocation. */
void mqrt_out_of_memory(void) __attribute__((noreturn));

#define MQRT_NEW(type) ((type *)mqrt_alloc(sizeof(type)))

/* One reading of both clocks. Deadlines use the steady one, which never jumps. */
typedef struct mqrt_clock {
    int64_t steady_us;
    int64_t epoch_us;
} mqrt_clock;

/* The next number of the sequence that `state` seeds (SplitMix64). Not for secrets. */
uint64_t mqrt_random(uint64_t *state);

#endif
