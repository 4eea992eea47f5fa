/* Compares a broker's log with what was read from it. It checks that the last message is still
 * there. If it is not, it searches for the first message that differs. */
#ifndef MQRT_CORE_SOURCE_LOG_SEARCH_H
#define MQRT_CORE_SOURCE_LOG_SEARCH_H

#include "core/queue/probe.h"

typedef enum mqrt_log_verdict {
    MQRT_LOG_SAME,
    MQRT_LOG_BEHIND,    /* A replica lacks the last message. It has lost nothing unless elected. */
    MQRT_LOG_TRUNCATED, /* The master has lost the messages from `range.low` on. */
} mqrt_log_verdict;

typedef struct mqrt_log_search mqrt_log_search;
typedef void mqrt_log_searched_fn(mqrt_log_search *search, mqrt_log_verdict verdict);

/* Embed it in its owner, zeroed, and cancel its probe before the owner is freed. */
struct mqrt_log_search {
    mqrt_probe probe;
    mqrt_log_searched_fn *done;
    /* What was read. With MQRT_LOG_TRUNCATED, it is changed to what is left of that. */
    mqrt_log_history history;
    mqrt_log_history last_common; /* The last message found to be the same, if there is one. */
    mqrt_bisection range;
    int64_t min; /* The queue's oldest offset. */
};

/* `history` must have a last message. It is copied. */
void mqrt_log_search_begin(mqrt_log_search *search, mqrt_pq *pq, const mqrt_log_history *history,
                           mqrt_log_searched_fn *done);

#endif
