#include "core/log_check.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "core/session.h"

enum {
    /* A topic that is made again does not grow longer than this during one long poll. */
    SHORT_QUEUE_OFFSETS = 1 << 16,
    IDLE_CHECK_INTERVAL_MS = 10000,
};

/* A reconnection reads the offsets after the last message again, so they must stay few. */
enum { MAX_UNMARKED_OFFSETS = 1 << 16 };

static mqrt_pq *pq_of(const mqrt_probe *probe)
{
    return MQRT_OWNER(probe, mqrt_pq, log_check.probe);
}

static bool has_same_connection(const mqrt_pq *pq)
{
    uint64_t connection = pq->session->broker->peer->connection;
    return connection && connection == pq->log_check.connection;
}

bool mqrt_log_check_allows_pull(const mqrt_pq *pq)
{
    return pq->popped || (pq->log_check.state == MQRT_LOG_TRUSTED && has_same_connection(pq));
}

/* A replica that is behind cannot pass the check, but it must know where the next owner starts. */
bool mqrt_log_check_allows_commit(const mqrt_pq *pq)
{
    return !pq->session->broker->is_master ||
           (has_same_connection(pq) && !pq->log_check.reconnected);
}

void mqrt_log_check_on_failure(mqrt_pq *pq, const mqrt_reply *reply)
{
    if (reply->code == MQRT_NO_TOPIC)
        pq->log_check.connection = 0;
}

/* ---- Evidence ---- */

void mqrt_log_check_note(mqrt_pq *pq, const mqrt_record *record)
{
    mqrt_log_history_note(&pq->log_check.log_history, record);
    pq->log_check.is_marked = true;
    pq->log_check.marked_end = pq->window.end;
}

/* Whether the queue should read the message before its end, only to remember it. */
static bool needs_mark(const mqrt_pq *pq, int64_t min)
{
    const mqrt_log_check *check = &pq->log_check;
    return pq->window.end > min &&
           (!check->is_marked || pq->window.end - check->marked_end > MAX_UNMARKED_OFFSETS);
}

/* A long poll outlives the deletion of its topic. If it ends with no message, it may do so because
 * the topic has been made again and has grown as far as before. */
static bool may_have_missed_deletion(const mqrt_fetch *pull)
{
    const mqrt_pq *pq = pull->pq;
    bool is_due = pq->group->core->now_ms - pq->log_check.began_ms >= IDLE_CHECK_INTERVAL_MS;
    return pull->held &&
           (pull->reply->code == MQRT_PULL_AGAIN || (is_due && pull->offset < SHORT_QUEUE_OFFSETS));
}

bool mqrt_log_check_suspects(mqrt_fetch *pull, const mqrt_record *first)
{
    mqrt_pq *pq = pull->pq;
    const mqrt_log_history *log_history = &pq->log_check.log_history;
    const mqrt_frame *reply = pull->reply;
    bool has_last = mqrt_log_history_last(log_history), is_suspect;
    if (pull->is_checked)
        is_suspect = false;
    else if (first)
        is_suspect = has_last && mqrt_log_history_has_gap(log_history, first);
    else if (reply->code == MQRT_OFFSET_MOVED)
        is_suspect = has_last;
    else
        is_suspect = needs_mark(pq, mqrt_frame_get_int(reply, "minOffset", 0)) ||
                     (has_last && may_have_missed_deletion(pull));
    if (is_suspect) {
        pull->is_checked = true;
        pq->log_check.state = MQRT_LOG_CHECK_DUE;
    }
    return is_suspect;
}

/* ---- Going back ---- */

static void on_going_back(mqrt_timer *timer)
{
    mqrt_pq *pq = MQRT_OWNER(timer, mqrt_pq, log_check.timer);
    mqrt_pq_rewind(pq, mqrt_commit_point(pq));
}

/* The messages that are here may be the only copies left, so they get a hand-over's time to end. */
static void go_back(mqrt_pq *pq, int64_t offset, const char *why)
{
    mqrt_log_check *check = &pq->log_check;
    mqrt_say(pq->group->core, MQRT_WARN, MQRT_PQ_FORMAT ": %s; going back %lld, to offset %lld",
             MQRT_PQ_ARGS(pq), why, (long long)(pq->window.end - offset), (long long)offset);
    check->state = MQRT_LOG_GOING_BACK;
    check->back_to = offset;
    mqrt_fetcher_abandon(&pq->fetcher);
    pq->fetcher.at_end = pq->fetcher.at_bound = false;
    mqrt_after(pq->group->core, &check->timer, pq->group->tuning.handoff_timeout_ms, on_going_back);
}

/* The new log may have wanted messages where the old one had none. */
static void read_filtered_offsets_again(mqrt_pq *pq)
{
    int64_t end = MQRT_MAX(pq->log_check.marked_end, pq->log_check.min);
    if (end >= pq->window.end)
        return;
    pq->window.end = end;
    pq->fetcher.at_end = pq->fetcher.at_bound = false;
}

/* ---- Ending a check ---- */

/* A request is sent again after a reconnection, and then its result is about another log. */
static bool is_outdated(mqrt_pq *pq)
{
    if (has_same_connection(pq))
        return false;
    mqrt_pq_step(pq);
    return true;
}

static void on_copies_checked(mqrt_pq *pq, int64_t first_uncopied)
{
    mqrt_log_check *check = &pq->log_check;
    if (is_outdated(pq))
        return;
    if (check->reconnected)
        read_filtered_offsets_again(pq);
    check->state = MQRT_LOG_TRUSTED;
    check->reconnected = false;
    check->backoff_ms = 0;

    int64_t first_lost = check->has_lost ? check->low : MQRT_NEVER;
    int64_t offset = MQRT_MAX(MQRT_MIN(first_lost, first_uncopied), check->min);
    if (check->has_lost) {
        mqrt_log_history_truncate(&check->log_history, first_lost);
        if (mqrt_log_history_last(&check->kept))
            mqrt_log_history_add(&check->log_history, *mqrt_log_history_last(&check->kept));
        pq->fetcher.bound = MQRT_NEVER;
    }
    if (offset < pq->window.end)
        go_back(pq, offset,
                check->has_lost ? "the broker has lost messages that were already read, as after a "
                                  "fail-over or when a topic is made again"
                                : "the broker may have lost retries or dead letters that it had "
                                  "accepted");
    mqrt_copy_history_forget_lost(check->copies);
    mqrt_pull_resume(pq);
}

static void check_copies(mqrt_pq *pq)
{
    if (pq->log_check.copies && pq->session->broker->is_master)
        mqrt_copy_history_check(pq->log_check.copies, on_copies_checked);
    else
        on_copies_checked(pq, MQRT_NEVER);
}

static void check_again(mqrt_timer *timer)
{
    mqrt_pq *pq = MQRT_OWNER(timer, mqrt_pq, log_check.timer);
    pq->log_check.state = MQRT_LOG_CHECK_DUE;
    mqrt_pq_step(pq);
}

/* ---- Searching for the first message that differs ---- */

static void search(mqrt_pq *pq);

static void on_searched(mqrt_probe *probe, const mqrt_probe_result *result)
{
    mqrt_pq *pq = pq_of(probe);
    mqrt_log_check *check = &pq->log_check;
    if (is_outdated(pq))
        return;
    if (result->record && mqrt_log_history_is_old(&check->log_history, result->record)) {
        mqrt_log_history_note(&check->kept, result->record);
        check->low = result->offset + 1;
    } else if (result->offset < result->min) {
        check->low = MQRT_MIN(result->min, check->high);
    } else {
        check->high = result->offset;
    }
    search(pq);
}

static void search(mqrt_pq *pq)
{
    mqrt_log_check *check = &pq->log_check;
    if (check->low < check->high)
        mqrt_probe_record(&check->probe, pq, check->low + (check->high - check->low) / 2,
                          on_searched);
    else
        check_copies(pq);
}

/* ---- Checking the last message ---- */

static void on_marked(mqrt_probe *probe, const mqrt_probe_result *result)
{
    mqrt_pq *pq = pq_of(probe);
    mqrt_log_check *check = &pq->log_check;
    if (is_outdated(pq))
        return;
    check->min = result->min;
    if (result->offset < result->max) {
        if (result->record && result->record->offset == result->offset)
            mqrt_log_history_note(&check->log_history, result->record);
        check->is_marked = true;
        check->marked_end = pq->window.end;
    } else if (pq->session->broker->is_master) {
        /* The offset is past the end, and nothing tells how much of this log has been read. */
        pq->fetcher.out_of_range = pq->state == MQRT_PQ_RUNNING;
        check->has_lost = !pq->fetcher.out_of_range;
        check->low = result->min;
    }
    check_copies(pq);
}

/* After a reconnection, offsets that the filter passed over are first read again. */
static void pass(mqrt_pq *pq)
{
    const mqrt_log_check *check = &pq->log_check;
    if (needs_mark(pq, check->min) && (!check->reconnected || check->marked_end == pq->window.end))
        mqrt_probe_record(&pq->log_check.probe, pq, pq->window.end - 1, on_marked);
    else
        check_copies(pq);
}

static void on_last_message(mqrt_probe *probe, const mqrt_probe_result *result)
{
    mqrt_pq *pq = pq_of(probe);
    mqrt_log_check *check = &pq->log_check;
    if (is_outdated(pq))
        return;
    check->min = result->min;
    /* The broker deletes old messages, and compaction deletes replaced ones. */
    bool was_deleted =
        result->offset < result->min || (result->record && result->record->offset > result->offset);
    if (was_deleted ||
        (result->record && mqrt_log_history_is_last(&check->log_history, result->record))) {
        pass(pq);
    } else if (!pq->session->broker->is_master) {
        /* A replica that is behind has lost nothing, unless it is elected. */
        mqrt_route_refresh_later(pq->subscription->route);
        mqrt_after(pq->group->core, &check->timer, mqrt_backoff(&check->backoff_ms), check_again);
    } else {
        check->has_lost = true;
        check->low = result->min;
        check->high = MQRT_MIN(result->offset, result->max);
        search(pq);
    }
}

static void begin(mqrt_timer *timer)
{
    mqrt_pq *pq = MQRT_OWNER(timer, mqrt_pq, log_check.timer);
    mqrt_log_check *check = &pq->log_check;
    const mqrt_mark *last = mqrt_log_history_last(&check->log_history);
    check->has_lost = false;
    check->kept = (mqrt_log_history){0};
    check->min = 0;
    if (last)
        mqrt_probe_record(&check->probe, pq, last->offset, on_last_message);
    else
        pass(pq);
}

static void cancel(mqrt_pq *pq)
{
    mqrt_probe_cancel(&pq->log_check.probe);
    mqrt_copy_history_cancel(pq->log_check.copies);
    mqrt_cancel(pq->group->core, &pq->log_check.timer);
}

void mqrt_log_check_begin_if_due(mqrt_pq *pq)
{
    mqrt_log_check *check = &pq->log_check;
    mqrt_core *core = pq->group->core;
    if (!pq->has_start || mqrt_log_check_allows_pull(pq))
        return;
    if (check->state == MQRT_LOG_GOING_BACK) {
        if (pq->window.slots.count == 0 && pq->ordering.uncommitted.count == 0)
            mqrt_within(core, &check->timer, 0, on_going_back);
        return;
    }
    if (!has_same_connection(pq)) {
        cancel(pq);
        mqrt_fetcher_abandon(&pq->fetcher);
        check->reconnected = true;
        check->state = MQRT_LOG_CHECK_DUE;
    }
    if (check->state == MQRT_LOG_CHECK_DUE && mqrt_session_is_joined(pq->session)) {
        check->state = MQRT_LOG_CHECKING;
        check->began_ms = core->now_ms;
        check->connection = mqrt_peer_connect(pq->session->broker->peer);
        mqrt_after(core, &check->timer, 0, begin);
    }
}

/* ---- Changes of the window ---- */

void mqrt_log_check_interrupt(mqrt_pq *pq)
{
    mqrt_log_check *check = &pq->log_check;
    cancel(pq);
    if (check->state == MQRT_LOG_CHECKING)
        check->state = MQRT_LOG_CHECK_DUE;
    else if (check->state == MQRT_LOG_GOING_BACK)
        check->state = MQRT_LOG_TRUSTED;
    check->marked_end = MQRT_MIN(check->marked_end, pq->window.end);
}

void mqrt_log_check_started(mqrt_pq *pq)
{
    mqrt_log_check *check = &pq->log_check;
    check->is_marked = false;
    check->marked_end = pq->window.end;
}

/* Another member may read on, so the evidence would be out of date. Where offsets are this member's
 * own, it is saved with them. */
void mqrt_log_check_forget(mqrt_pq *pq)
{
    if (!mqrt_group_is_clustered(pq->group))
        return;
    mqrt_copy_history_free(pq->log_check.copies);
    pq->log_check = (mqrt_log_check){0};
}
