#include "core/pop_start.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/pull.h"
#include "core/route.h"
#include "core/session.h"
#include "core/start.h"

enum { ABANDONED_POLL_MS = 50 };

static void begin_queue(mqrt_timer *timer);
static void move_offsets(mqrt_pop_start *start);

static mqrt_pq *pq_of(mqrt_pop_start *start)
{
    return MQRT_OWNER(start, mqrt_pq, pop_start);
}

void mqrt_pop_start_limit(mqrt_pq *queue, int64_t offset)
{
    queue->pop_history.has_limit = true;
    queue->pop_history.limit = offset;
}

/* ---- Going from queue to queue ---- */

static void go_to_queue(mqrt_pop_start *start, int32_t id)
{
    mqrt_pq *pq = pq_of(start);
    start->queue = mqrt_pq_of(pq->subscription, pq->session->broker, id, false);
    start->backoff_ms = 0;
    mqrt_after(pq->group->core, &start->timer, 0, begin_queue);
}

static void end_queue(mqrt_pop_start *start)
{
    mqrt_pq *pq = pq_of(start);
    const mqrt_route_entry *entry = mqrt_route_find(pq->subscription->route, pq->session->broker);
    int32_t next = start->queue->name.id + 1;
    if (pq->name.id == MQRT_EVERY_QUEUE && entry && next < entry->readable) {
        go_to_queue(start, next);
        return;
    }
    start->state = MQRT_POP_START_DONE;
    mqrt_pq_step(pq);
}

static void try_again(mqrt_pop_start *start, const mqrt_reply *reply)
{
    mqrt_pq *pq = pq_of(start);
    /* The topic has fewer queues than its route said. */
    if (reply && reply->code == MQRT_BAD_PARAMETER) {
        end_queue(start);
        return;
    }
    if (reply)
        mqrt_fetcher_report(&pq->fetcher, reply);
    mqrt_after(pq->group->core, &start->timer, mqrt_backoff(&start->backoff_ms), begin_queue);
}

static void pull_one(mqrt_pop_start *start, int64_t offset, mqrt_rpc_fn *done)
{
    mqrt_frame request = {0};
    mqrt_pull_request(&request, start->queue, offset, 1, "*", false, 0);
    mqrt_rpc_send(&start->rpc, start->queue->session->broker->peer, &request, MQRT_RPC_TIMEOUT_MS,
                  done);
}

/* False if `reply` has decided what comes next. */
static bool is_usable(mqrt_pop_start *start, const mqrt_reply *reply)
{
    if (!mqrt_pull_is_answer(reply)) {
        try_again(start, reply);
        return false;
    }
    /* An operator's reset has moved both of the broker's offsets, and it wins. */
    if (mqrt_str_has(reply->frame->remark, "OFFSET_RESET")) {
        start->queue->pop_history = (mqrt_pop_history){0};
        end_queue(start);
        return false;
    }
    return true;
}

/* ---- Moving the broker's offsets ---- */

static void go_back(mqrt_pop_start *start, int64_t offset)
{
    if (offset < start->target) {
        mqrt_say(start->queue->group->core, MQRT_WARN,
                 MQRT_PQ_FORMAT ": the broker has lost messages, so popping goes back from offset "
                                "%lld to %lld",
                 MQRT_PQ_ARGS(start->queue), (long long)start->target, (long long)offset);
        start->target = offset;
        mqrt_pop_start_limit(start->queue, offset);
    }
    move_offsets(start);
}

static void on_previous_message(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_pop_start *start = MQRT_OWNER(rpc, mqrt_pop_start, rpc);
    if (!is_usable(start, reply))
        return;
    int64_t max = mqrt_frame_get_int(reply->frame, "maxOffset", 0);
    if (start->target > max) {
        int64_t min = mqrt_frame_get_int(reply->frame, "minOffset", 0);
        go_back(start, MQRT_CLAMP(min, 0, max));
        return;
    }
    start->queue->pop_history.has_limit = false;
    end_queue(start);
}

static void on_committed(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_pop_start *start = MQRT_OWNER(rpc, mqrt_pop_start, rpc);
    if (reply->code != MQRT_SUCCESS) {
        try_again(start, reply);
        return;
    }
    start->stored = start->target;
    move_offsets(start);
}

/* A pull from before the oldest message, even from -1, ends at the oldest message. */
static void move_offsets(mqrt_pop_start *start)
{
    if (start->target < start->stored)
        mqrt_commit_send(&start->rpc, start->queue, start->target, on_committed);
    else
        pull_one(start, start->target - 1, on_previous_message);
}

/* ---- Checking the log ---- */

/* False if the queue has no message at the offset that was asked for. */
static bool read_record(const mqrt_reply *reply, mqrt_record *record)
{
    mqrt_str body = reply->frame->body;
    return mqrt_record_read(&body, record);
}

static void search(mqrt_pop_start *start);

static int64_t middle(const mqrt_pop_start *start)
{
    return start->low + (start->high - start->low) / 2;
}

static void on_middle_message(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_pop_start *start = MQRT_OWNER(rpc, mqrt_pop_start, rpc);
    if (!is_usable(start, reply))
        return;
    mqrt_record record;
    const mqrt_log_history *log_history = &start->queue->pop_history.log_history;
    if (mqrt_log_history_last(log_history) && read_record(reply, &record) &&
        mqrt_log_history_is_old(log_history, &record))
        start->low = middle(start) + 1;
    else
        start->high = middle(start);
    search(start);
}

/* Finds the first message that the old log did not have. */
static void search(mqrt_pop_start *start)
{
    if (start->low < start->high) {
        pull_one(start, middle(start), on_middle_message);
        return;
    }
    mqrt_log_history_truncate(&start->queue->pop_history.log_history, start->low);
    go_back(start, start->low);
}

static void on_last_message(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_pop_start *start = MQRT_OWNER(rpc, mqrt_pop_start, rpc);
    const mqrt_log_history *log_history = &start->queue->pop_history.log_history;
    if (!is_usable(start, reply))
        return;
    int64_t min = mqrt_frame_get_int(reply->frame, "minOffset", 0);
    start->low = MQRT_MAX(min, 0);
    mqrt_record record;
    bool has_expired = start->high < start->low;
    if (has_expired || !mqrt_log_history_last(log_history) ||
        (read_record(reply, &record) && mqrt_log_history_is_last(log_history, &record)))
        move_offsets(start);
    else
        search(start);
}

static void on_offset(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_pop_start *start = MQRT_OWNER(rpc, mqrt_pop_start, rpc);
    const mqrt_pop_history *history = &start->queue->pop_history;
    start->stored = mqrt_offset_of(start->queue, reply);
    if (start->stored == MQRT_OFFSET_UNKNOWN) {
        try_again(start, NULL);
        return;
    }
    start->target = MQRT_MAX(start->stored, 0);
    if (history->has_limit)
        start->target = MQRT_MIN(start->target, history->limit);
    const mqrt_mark *last = mqrt_log_history_last(&history->log_history);
    if (last) {
        start->high = last->offset;
        pull_one(start, last->offset, on_last_message);
    } else {
        move_offsets(start);
    }
}

/* A pull that is still at the broker would move the pull offset again when it is answered. */
static bool is_being_pulled(const mqrt_pq *queue)
{
    MQRT_LIST_EACH (pull, queue->group->pulls.abandoned, mqrt_fetch, link)
        if (pull->pq == queue)
            return true;
    return false;
}

static void begin_queue(mqrt_timer *timer)
{
    mqrt_pop_start *start = MQRT_OWNER(timer, mqrt_pop_start, timer);
    mqrt_pq *queue = start->queue;
    /* A replica may be merely behind. Its master's return is a reconnection. */
    if (!queue->session->broker->is_master)
        end_queue(start);
    else if (!mqrt_session_is_joined(queue->session))
        try_again(start, NULL);
    else if (is_being_pulled(queue))
        mqrt_after(queue->group->core, timer, ABANDONED_POLL_MS, begin_queue);
    else
        mqrt_offset_query(&start->rpc, queue, on_offset);
}

bool mqrt_pop_start_ensure(mqrt_pq *pq)
{
    mqrt_pop_start *start = &pq->pop_start;
    /* Nobody pulls a POP retry topic, and under ACL nobody may. */
    if (pq->subscription->origin)
        return true;
    uint64_t connection = pq->session->broker->peer->connection;
    if (start->connection != connection)
        mqrt_pop_start_reset(pq);
    if (start->state == MQRT_POP_START_DUE) {
        start->state = MQRT_POP_START_RUNNING;
        start->connection = connection;
        go_to_queue(start, MQRT_MAX(pq->name.id, 0));
    }
    return start->state == MQRT_POP_START_DONE;
}

void mqrt_pop_start_reset(mqrt_pq *pq)
{
    mqrt_pop_start *start = &pq->pop_start;
    start->state = MQRT_POP_START_DUE;
    mqrt_rpc_cancel(&start->rpc);
    mqrt_cancel(pq->group->core, &start->timer);
}
