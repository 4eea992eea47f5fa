#include "core/source/pop_start.h"

#include "core/source/fetcher.h"
#include "core/source/log_search.h"
#include "core/source/pull.h"

enum { ABANDONED_POLL_MS = 50 };

struct mqrt_pop_start {
    mqrt_pq *pq;
    enum { DUE, RUNNING, DONE } state;
    uint64_t connection; /* On which it began. */

    mqrt_pq *queue; /* The pulled entry of the present queue. */
    int64_t stored; /* The group's offset there. */
    int64_t target; /* Where pops must start. */
    mqrt_log_search search;
    mqrt_resender resender;
};

static void begin_queue(mqrt_resender *resender);
static void move_offsets(mqrt_pop_start *start);

static mqrt_pop_start *start_of(const mqrt_rpc *rpc)
{
    return MQRT_OWNER(rpc, mqrt_pop_start, resender.rpc);
}

/* ---- Going from queue to queue ---- */

static void go_to_queue(mqrt_pop_start *start, int32_t id)
{
    mqrt_pq *pq = start->pq;
    start->queue = mqrt_pq_of(pq->subscription, mqrt_pq_broker(pq), id, &mqrt_pull_source);
    start->resender.backoff_ms = 0;
    mqrt_resend_after(&start->resender, pq->env, 0, begin_queue);
}

static void end_queue(mqrt_pop_start *start)
{
    mqrt_pq *pq = start->pq;
    const mqrt_route_entry *entry = mqrt_route_find(pq->subscription->route, mqrt_pq_broker(pq));
    int32_t next = start->queue->name.id + 1;
    if (pq->name.id == MQRT_EVERY_QUEUE && entry && next < entry->readable) {
        go_to_queue(start, next);
        return;
    }
    start->state = DONE;
    mqrt_pq_mark(pq);
}

static void repeat_queue(mqrt_pop_start *start)
{
    mqrt_resend(&start->resender, start->pq->env, begin_queue);
}

static void take_failure(mqrt_pop_start *start, const mqrt_reply *reply)
{
    if (reply->status ==
        MQRT_REPLY_NO_QUEUE) { /* The topic has fewer queues than its route says. */
        end_queue(start);
        return;
    }
    mqrt_pq_report_pull_failure(start->pq, reply);
    repeat_queue(start);
}

/* An operator's reset has moved both of the broker's offsets, and it has priority. */
static void take_interruption(mqrt_pop_start *start, const mqrt_reply *reply)
{
    if (reply->pull->result == MQRT_PULL_RESET) {
        start->queue->pop_history = (mqrt_pop_history){0};
        end_queue(start);
    } else {
        take_failure(start, reply);
    }
}

/* ---- Moving the broker's offsets ---- */

static void go_back(mqrt_pop_start *start, int64_t offset)
{
    if (offset < start->target) {
        mqrt_log(start->pq->env, MQRT_WARN,
                 MQRT_PQ_FORMAT ": the broker has lost messages, so popping goes back from offset "
                                "%lld to %lld",
                 MQRT_PQ_ARGS(start->queue), (long long)start->target, (long long)offset);
        start->target = offset;
        mqrt_pq_limit_pop(start->queue, offset);
    }
    move_offsets(start);
}

static void on_previous_message(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_pop_start *start = start_of(rpc);
    if (reply->status != MQRT_REPLY_OK || reply->pull->result == MQRT_PULL_RESET) {
        take_interruption(start, reply);
    } else if (start->target > reply->pull->max) {
        go_back(start, MQRT_CLAMP(reply->pull->min, 0, reply->pull->max));
    } else {
        start->queue->pop_history.has_limit = false;
        end_queue(start);
    }
}

static void on_committed(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_pop_start *start = start_of(rpc);
    if (reply->status != MQRT_REPLY_OK) {
        take_failure(start, reply);
        return;
    }
    start->stored = start->target;
    move_offsets(start);
}

/* A pull from before the oldest message, even from -1, ends at the oldest message. */
static void move_offsets(mqrt_pop_start *start)
{
    mqrt_rpc *rpc = &start->resender.rpc;
    if (start->target < start->stored)
        mqrt_pq_send_commit(rpc, start->queue, start->target, on_committed);
    else
        mqrt_pq_pull_one(rpc, start->queue, start->target - 1, "*", on_previous_message);
}

/* ---- Checking the log ---- */

static void on_search_interrupted(mqrt_probe *probe, const mqrt_reply *reply)
{
    take_interruption(MQRT_OWNER(probe, mqrt_pop_start, search.probe), reply);
}

static void on_searched(mqrt_log_search *search, mqrt_log_verdict verdict)
{
    mqrt_pop_start *start = MQRT_OWNER(search, mqrt_pop_start, search);
    switch (verdict) {
    case MQRT_LOG_SAME:
        move_offsets(start);
        break;
    case MQRT_LOG_BEHIND:
        end_queue(start);
        break;
    case MQRT_LOG_TRUNCATED:
        start->queue->pop_history.log = search->history;
        go_back(start, search->range.low);
        break;
    }
}

static void on_offset(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_pop_start *start = start_of(rpc);
    const mqrt_pop_history *history = &start->queue->pop_history;
    start->stored = mqrt_pq_queried_offset(start->queue, reply);
    if (start->stored == MQRT_OFFSET_UNKNOWN) {
        repeat_queue(start);
        return;
    }
    start->target = MQRT_MAX(start->stored, 0);
    if (history->has_limit)
        start->target = MQRT_MIN(start->target, history->limit);
    if (mqrt_log_history_last(&history->log))
        mqrt_log_search_begin(&start->search, start->queue, &history->log, on_searched);
    else
        move_offsets(start);
}

/* A pull that is still at the broker would move the pull offset again when it is answered. */
static bool is_being_pulled(const mqrt_pq *queue)
{
    MQRT_LIST_EACH (fetch, queue->member->abandoned_fetches, mqrt_fetch, link)
        if (fetch->pq == queue)
            return true;
    return false;
}

static void begin_queue(mqrt_resender *resender)
{
    mqrt_pop_start *start = MQRT_OWNER(resender, mqrt_pop_start, resender);
    mqrt_pq *queue = start->queue;
    /* A replica may only be behind. Its master's return is a reconnection, so this runs again. */
    if (!mqrt_pq_broker(queue)->is_master)
        end_queue(start);
    else if (!mqrt_session_is_joined(queue->session))
        repeat_queue(start);
    else if (is_being_pulled(queue))
        mqrt_resend_after(resender, queue->env, ABANDONED_POLL_MS, begin_queue);
    else
        mqrt_pq_query_offset(&resender->rpc, queue, on_offset);
}

/* ---- Beginning and cancelling ---- */

mqrt_pop_start *mqrt_pop_start_new(mqrt_pq *pq)
{
    mqrt_pop_start *start = MQRT_NEW(mqrt_pop_start);
    start->pq = pq;
    start->search.probe.interrupted = on_search_interrupted;
    return start;
}

void mqrt_pop_start_free(mqrt_pop_start *start)
{
    mqrt_pop_start_reset(start);
    free(start);
}

bool mqrt_pop_start_is_done(const mqrt_pop_start *start)
{
    return start->state == DONE && start->connection == mqrt_pq_connection(start->pq);
}

void mqrt_pop_start_begin(mqrt_pop_start *start)
{
    if (start->connection != mqrt_pq_connection(start->pq))
        mqrt_pop_start_reset(start);
    if (start->state == DUE) {
        start->state = RUNNING;
        start->connection = mqrt_pq_connection(start->pq);
        go_to_queue(start, MQRT_MAX(start->pq->name.id, 0));
    }
}

void mqrt_pop_start_reset(mqrt_pop_start *start)
{
    start->state = DUE;
    mqrt_resender_cancel(&start->resender);
    mqrt_probe_cancel(&start->search.probe);
}
