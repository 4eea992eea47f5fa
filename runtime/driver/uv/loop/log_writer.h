/* Writes the log to standard error. A reader that has stopped blocks only a script that logs: the
 * runtime's own lines wait in memory, and past a limit are dropped and counted. */
#ifndef MQRT_LOG_WRITER_H
#define MQRT_LOG_WRITER_H

#include "host/host.h"

typedef struct mqrt_log_writer mqrt_log_writer;

/* How long a writer waits for its line to be written. */
typedef enum mqrt_log_wait {
    MQRT_NO_WAIT,
    MQRT_SHORT_WAIT, /* So that the line precedes what the thread writes next, if all is well. */
    MQRT_FULL_WAIT,
} mqrt_log_wait;

/* Starts its thread, which logs through `host`. NULL, with `*error` set, if it cannot. */
mqrt_log_writer *mqrt_log_writer_new(mqrt_host *host, const char **error);

/* From any thread. Lines are whole, and keep their order. */
void mqrt_log_writer_write(mqrt_log_writer *writer, mqrt_str line, mqrt_log_wait wait);

/* Waits a moment for every line to be written. False if some are not. */
bool mqrt_log_writer_flush(mqrt_log_writer *writer);

/* Only after a flush that succeeded, with nothing written since. */
void mqrt_log_writer_free(mqrt_log_writer *writer);

#endif
