/* What becomes of a message once it has been judged. One that failed stays unfinished until the
 * broker has stored a copy that can be read, as a retry or as a dead letter. */
#ifndef MQRT_RETRY_H
#define MQRT_RETRY_H

#include "core/window.h"
#include "core/work.h"

/* These may free `slot` unless a job holds it, and leave it to the caller to step its queue. */
void mqrt_retry_judge(mqrt_slot *slot, mqrt_verdict verdict, int64_t delay_ms, const char *detail);
void mqrt_retry_skip(mqrt_slot *slot);

/* Whether the message would not come again after this verdict. */
bool mqrt_retry_is_final(const mqrt_slot *slot, mqrt_verdict verdict);

/* A group has one retry topic, so during a deploy a member can read a retry of a topic or a tag
 * that only other members subscribe to. Such a message is unclaimed. It is passed on: copied to the
 * retry topic again with the same count, until a subscriber reads it or hours have passed. */
bool mqrt_retry_is_unclaimed(const mqrt_pq *pq, const mqrt_record *record);
void mqrt_retry_pass_on(mqrt_slot *slot, const mqrt_record *record);

void mqrt_retry_state_free(mqrt_slot *slot);

#endif
