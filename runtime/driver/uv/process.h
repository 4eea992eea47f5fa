/* The real driver: one host, a thread for each of its tasks, and the I/O thread. */
#ifndef MQRT_PROCESS_H
#define MQRT_PROCESS_H

#include "driver/uv/state/state.h"

/* Runs require("mqrt.cli.main").main(task, arguments) as the main task, and returns its exit code.
 * If a thread is left that cannot be joined, it exits with that code. `arguments` ends with NULL.
 */
int mqrt_process_run(mqrt_library library, char **arguments);

#endif
