/* An offset is trusted only with the log that it came from. After a reconnection, a change of
 * master or a suspicious reply, this checks that the queue still has the last message that was
 * read. If not, it searches for the first message that differs, and the queue goes back to it. It
 * also goes back to a failed message whose retry or dead letter is gone.
 *
 * The queue sends no pull during a check. After a reconnection it also commits nothing until the
 * check has passed. Handlers go on with the messages that are already here. */
#ifndef MQRT_LOG_CHECK_H
#define MQRT_LOG_CHECK_H

#include "core/copy_history.h"
#include "core/fetcher.h"
#include "core/log_history.h"
#include "core/probe.h"

typedef enum mqrt_log_check_state {
    MQRT_LOG_TRUSTED,
    MQRT_LOG_CHECK_DUE,
    MQRT_LOG_CHECKING,
    MQRT_LOG_GOING_BACK, /* Once the messages that are here have finished. */
} mqrt_log_check_state;

/* Zeroed, it is ready. */
typedef struct mqrt_log_check {
    mqrt_log_check_state state;
    mqrt_log_history log_history;
    mqrt_copy_history *copies; /* NULL until a failed message has been copied. */
    bool is_marked;            /* A message has been noted since the queue was placed. */
    int64_t marked_end; /* From here to the window's end, the filter let no message through. */

    int64_t began_ms;    /* When the latest check began, */
    uint64_t connection; /* and on which connection. */
    bool reconnected;    /* No check has passed on that connection yet. */

    int64_t min;           /* The oldest offset of the queue, as this check has found it. */
    bool has_lost;         /* The last message is gone. */
    int64_t low, high;     /* The first message that differs is between these, inclusive. */
    mqrt_log_history kept; /* Of the last message that the search has found to be the same. */
    int64_t back_to;
    mqrt_probe probe;
    mqrt_timer timer;
    int64_t backoff_ms;
} mqrt_log_check;

/* Begins a check if one is due. */
void mqrt_log_check_begin_if_due(mqrt_pq *pq);

bool mqrt_log_check_allows_pull(const mqrt_pq *pq);
bool mqrt_log_check_allows_commit(const mqrt_pq *pq);

/* Takes in a failed request of the queue. If the topic is gone, that counts as a reconnection. */
void mqrt_log_check_on_failure(mqrt_pq *pq, const mqrt_reply *reply);

/* Whether the reply to a pull must wait for a check, which this then requests. `first` is the
 * reply's first message, or NULL. The check ends in mqrt_pull_resume or abandons the pull. */
bool mqrt_log_check_suspects(mqrt_fetch *pull, const mqrt_record *first);

/* `record` is the last message that the window has taken or passed over. */
void mqrt_log_check_note(mqrt_pq *pq, const mqrt_record *record);

/* The window is thrown away; it has a new start; the queue is given up. */
void mqrt_log_check_interrupt(mqrt_pq *pq);
void mqrt_log_check_started(mqrt_pq *pq);
void mqrt_log_check_forget(mqrt_pq *pq);

#endif
