#include "core/pop_start.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/pull.h"
#include "core/route.h"
#include "core/seat.h"
#include "core/start.h"

/* How far a new master's clock may be behind the old one's. */
enum { CLOCK_SLACK_MS = 1000, ABANDONED_POLL_MS = 50 };

static void begin_queue(mqrt_timer *timer);
static void move_offsets(mqrt_pop_start *start);

static mqrt_pq *pq_of(mqrt_pop_start *start)
{
    return MQRT_OWNER(start, mqrt_pq, pop_start);
}

void mqrt_pop_start_remember(mqrt_pq *queue, const mqrt_record *record)
{
    queue->pop_history.has_last = true;
    queue->pop_history.last_offset = record->offset;
    queue->pop_history.last_stored_ms = record->stored_ms;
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
    start->queue = mqrt_pq_of(pq->feed, pq->seat->broker, id, false);
    start->backoff_ms = 0;
    mqrt_after(pq->group->core, &start->timer, 0, begin_queue);
}

static void end_queue(mqrt_pop_start *start)
{
    mqrt_pq *pq = pq_of(start);
    const mqrt_route_entry *entry = mqrt_route_find(pq->feed->route, pq->seat->broker);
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
        mqrt_puller_report(&pq->puller, reply);
    mqrt_after(pq->group->core, &start->timer, mqrt_backoff(&start->backoff_ms), begin_queue);
}

static void pull_one(mqrt_pop_start *start, int64_t offset, mqrt_rpc_fn *done)
{
    mqrt_frame request = {0};
    mqrt_pull_request(&request, start->queue, offset, 1, "*", false, 0);
    mqrt_rpc_send(&start->rpc, start->queue->seat->broker->peer, &request, MQRT_RPC_TIMEOUT_MS,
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

static void on_located(mqrt_locator *locator, int64_t offset)
{
    mqrt_pop_start *start = MQRT_OWNER(locator, mqrt_pop_start, locator);
    start->queue->pop_history.has_last = false;
    go_back(start, offset);
}

static void on_last_message(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_pop_start *start = MQRT_OWNER(rpc, mqrt_pop_start, rpc);
    const mqrt_pop_history *history = &start->queue->pop_history;
    if (!is_usable(start, reply))
        return;
    mqrt_str body = reply->frame->body;
    mqrt_record record;
    bool has_expired = history->last_offset < mqrt_frame_get_int(reply->frame, "minOffset", 0);
    if (has_expired ||
        (mqrt_record_read(&body, &record) && record.stored_ms == history->last_stored_ms)) {
        move_offsets(start);
        return;
    }
    /* What the new log has in place of the lost messages was stored after them. */
    mqrt_position after = {MQRT_AT_TIME, history->last_stored_ms - CLOCK_SLACK_MS};
    mqrt_locate(&start->locator, start->queue, after, on_located);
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
    if (history->has_last)
        pull_one(start, history->last_offset, on_last_message);
    else
        move_offsets(start);
}

/* A pull that is still at the broker would move the pull offset again when it is answered. */
static bool is_being_pulled(const mqrt_pq *queue)
{
    MQRT_LIST_EACH (pull, queue->group->pulls.abandoned, mqrt_pull, link)
        if (pull->pq == queue)
            return true;
    return false;
}

static void begin_queue(mqrt_timer *timer)
{
    mqrt_pop_start *start = MQRT_OWNER(timer, mqrt_pop_start, timer);
    mqrt_pq *queue = start->queue;
    /* A replica may be merely behind. Its master's return is a reconnection. */
    if (!queue->seat->broker->is_master)
        end_queue(start);
    else if (!mqrt_seat_is_joined(queue->seat))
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
    if (pq->feed->origin)
        return true;
    uint64_t connection = pq->seat->broker->peer->connection;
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
    mqrt_locator_cancel(&start->locator);
    mqrt_cancel(pq->group->core, &start->timer);
}
