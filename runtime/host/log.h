/* Log lines, as text or JSON. Whatever a message or a broker put in the text, an entry is one line,
 * and has no control characters. All of these may be called with or without the lock. */
#ifndef MQRT_HOST_LOG_H
#define MQRT_HOST_LOG_H

#include "host/host.h"

/* By mqrt_level, and then NULL. */
extern const char *const mqrt_log_levels[];

/* Writes a line, if its level is enabled. Drivers use it for MQRT_EFFECT_LOG too. */
void mqrt_host_log(mqrt_host *host, mqrt_level level, mqrt_str text);

/* The same in steps, for a line with fields. The last step empties `line`. */
void mqrt_log_begin(mqrt_buf *line, mqrt_host *host, mqrt_level level, mqrt_str text);
void mqrt_log_add_field(mqrt_buf *line, mqrt_host *host, mqrt_str name, mqrt_str value,
                        bool is_json);
void mqrt_log_end(mqrt_buf *line, mqrt_host *host, mqrt_level level);

/* Appends `text` with its control characters escaped; if `quoted`, its quotes and backslashes too.
 */
void mqrt_log_add_escaped(mqrt_buf *line, mqrt_str text, bool quoted);

#endif
