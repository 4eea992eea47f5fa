/* What a member remembers of a queue, so that it can tell whether the broker still has the same
 * log. After a fail-over, the new master's log is a prefix of the old one, followed by new messages
 * that reuse the lost offsets. A topic that is made again shares no prefix with the old one.
 *
 * This file sends nothing; log_check.c asks the broker. */
#ifndef MQRT_EVIDENCE_H
#define MQRT_EVIDENCE_H

#include "core/core.h"
#include "remoting/wire/record.h"

enum { MQRT_REMEMBERED_MASTERS = 3 };

/* Zeroed, it is empty and ready. */
typedef struct mqrt_evidence {
    /* The last message read from each of the latest masters, newest first. */
    mqrt_mark marks[MQRT_REMEMBERED_MASTERS];
    size_t mark_count;
} mqrt_evidence;

/* Each makes a message the last that was read. */
void mqrt_evidence_add(mqrt_evidence *evidence, mqrt_mark mark);
void mqrt_evidence_note(mqrt_evidence *evidence, const mqrt_record *record);

/* Forgets the messages from `offset` on. */
void mqrt_evidence_truncate(mqrt_evidence *evidence, int64_t offset);

/* NULL if nothing has been read. */
static inline const mqrt_mark *mqrt_evidence_last(const mqrt_evidence *evidence)
{
    return evidence->mark_count ? &evidence->marks[0] : NULL;
}

/* These three need a last message. The first says whether `record` is that very message. */
bool mqrt_evidence_is_last(const mqrt_evidence *evidence, const mqrt_record *record);
/* Whether `record`, at an earlier offset than the last message, was in the log that was read. */
bool mqrt_evidence_is_old(const mqrt_evidence *evidence, const mqrt_record *record);
/* Whether `record`, at a later offset, may be from another log although the connection has lasted.
 */
bool mqrt_evidence_has_gap(const mqrt_evidence *evidence, const mqrt_record *record);

#endif
