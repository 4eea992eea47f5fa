/* What a member remembers of a queue, so that it can tell whether the broker still has the same
 * log. After a fail-over, the new master's log is a prefix of the old one, followed by new messages
 * that reuse the lost offsets. A topic that is made again shares no prefix with the old one.
 *
 * This file sends nothing; log_check.c asks the broker. */
#ifndef MQRT_LOG_HISTORY_H
#define MQRT_LOG_HISTORY_H

#include "core/core.h"
#include "remoting/wire/record.h"

enum { MQRT_REMEMBERED_MASTERS = 3 };

/* Zeroed, it is empty and ready. */
typedef struct mqrt_log_history {
    /* The last message read from each of the latest masters, newest first. */
    mqrt_mark marks[MQRT_REMEMBERED_MASTERS];
    size_t mark_count;
} mqrt_log_history;

/* Each makes a message the last that was read. */
void mqrt_log_history_add(mqrt_log_history *log_history, mqrt_mark mark);
void mqrt_log_history_note(mqrt_log_history *log_history, const mqrt_record *record);

/* Forgets the messages from `offset` on. */
void mqrt_log_history_truncate(mqrt_log_history *log_history, int64_t offset);

/* NULL if nothing has been read. */
static inline const mqrt_mark *mqrt_log_history_last(const mqrt_log_history *log_history)
{
    return log_history->mark_count ? &log_history->marks[0] : NULL;
}

/* These three need a last message. The first says whether `record` is that very message. */
bool mqrt_log_history_is_last(const mqrt_log_history *log_history, const mqrt_record *record);
/* Whether `record`, at an earlier offset than the last message, was in the log that was read. */
bool mqrt_log_history_is_old(const mqrt_log_history *log_history, const mqrt_record *record);
/* Whether `record`, at a later offset, may be from another log although the connection has lasted.
 */
bool mqrt_log_history_has_gap(const mqrt_log_history *log_history, const mqrt_record *record);

#endif
