/* The log's way to standard error. A reader that has stopped holds up only a script that logs: the
 * runtime's own lines wait in memory, and past a limit are dropped and counted. */
#ifndef MQRT_JOURNAL_H
#define MQRT_JOURNAL_H

#include "host/host.h"

typedef struct mqrt_journal mqrt_journal;

/* How long a writer waits for its line to be written. */
typedef enum mqrt_patience {
    MQRT_NO_WAIT,
    MQRT_SHORT_WAIT, /* So that the line precedes what the thread writes next, if all is well. */
    MQRT_FULL_WAIT,
} mqrt_patience;

/* Starts its thread, which logs through `host`. NULL, with `*error` set, if it cannot. */
mqrt_journal *mqrt_journal_new(mqrt_host *host, const char **error);

/* From any thread. Lines are whole, and keep their order. */
void mqrt_journal_write(mqrt_journal *journal, mqrt_str line, mqrt_patience patience);

/* Waits a moment for every line to be written. False if some are not. */
bool mqrt_journal_flush(mqrt_journal *journal);

/* Only after a flush that succeeded, with nothing written since. */
void mqrt_journal_free(mqrt_journal *journal);

#endif
