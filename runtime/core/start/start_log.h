/* Logs how many stored messages a group reads and skips in the queues where it had no offset.
 * Queues that start at about the same time share one line. */
#ifndef MQRT_CORE_START_START_LOG_H
#define MQRT_CORE_START_START_LOG_H

#include "core/start/locator.h"

/* Adds a queue that starts at `offset`, which `locator` has found. */
void mqrt_start_log_add(const mqrt_locator *locator, int64_t offset);

/* Writes the line now, if a queue has been added. */
void mqrt_start_log_flush(mqrt_subscription *subscription);

#endif
