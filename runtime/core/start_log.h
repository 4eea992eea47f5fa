/* Logs how many stored messages a group reads and skips in the queues where it had no offset.
 * Queues that start at about the same time share one line. */
#ifndef MQRT_START_LOG_H
#define MQRT_START_LOG_H

#include "core/locate.h"

/* Zeroed, it is empty and ready. */
typedef struct mqrt_start_log {
    size_t queues;
    int64_t to_read, skipped;
    bool has_guess;
    mqrt_timer timer;
} mqrt_start_log;

/* Adds a queue that starts at `offset`, which `locator` has found. */
void mqrt_start_log_add(const mqrt_locator *locator, int64_t offset);

/* Writes what has been added now. */
void mqrt_start_log_flush(mqrt_subscribed_topic *subscription);

#endif
