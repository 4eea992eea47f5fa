#include "core/fetcher.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "core/session.h"

enum {
    USUAL_REPLY_MESSAGES = 32,
    FIRST_REPLY_BYTES = 256 << 10, /* A broker's cap, which only a single message can pass. */
    /* What a group keeps in hand, and what it asks for ahead, over all its queues. */
    GROUP_BACKLOG_MESSAGES = 2048,
    READ_AHEAD_BYTES = 4 << 20,
    MAX_DEPTH = 63,
    BURSTS = 3,
    /* After this many replies without running dry, a queue reads less far ahead. */
    FED_REPLIES = 64,
    /* A reply is taken for dropped after this long, and this many times the slowest recent one. */
    LOST_AFTER_MS = 200,
    LOST_AFTER_REPLIES = 4,
    MAX_LOSSES = 6,
};

static mqrt_pq *pq_of(const mqrt_fetcher *fetcher)
{
    return MQRT_OWNER(fetcher, mqrt_pq, fetcher);
}

static mqrt_group *group_of(const mqrt_pull_queue *queue)
{
    return MQRT_OWNER(queue, mqrt_group, pulls);
}

/* ---- The budget ---- */

/* Groups share it equally, so that a slow one cannot starve another. */
static size_t budget(const mqrt_group *group)
{
    return group->core->buffer_bytes / group->core->groups.count;
}

size_t mqrt_pull_cost(const mqrt_frame *reply)
{
    size_t slot_bytes = MQRT_MIN(reply->body.size, USUAL_REPLY_MESSAGES * sizeof(mqrt_slot));
    return sizeof *reply + reply->body.size + slot_bytes;
}

/* A huge reply needs only half of the budget, or one stuck message would keep it out for ever. */
static bool fits(const mqrt_pull_queue *queue, size_t bytes)
{
    size_t used = queue->buffered_bytes + queue->reserved_bytes;
    size_t all = budget(group_of(queue));
    return used + MQRT_MIN(bytes, all / 2) <= all;
}

static size_t expected_bytes(const mqrt_fetcher *fetcher)
{
    return fetcher->at_end ? 0 : fetcher->reply_bytes ? fetcher->reply_bytes : FIRST_REPLY_BYTES;
}

bool mqrt_fetch_has_room(mqrt_fetch *pull, const mqrt_frame *reply)
{
    mqrt_pull_queue *queue = &pull->pq->group->pulls;
    size_t cost = mqrt_pull_cost(reply), reserved = pull->reserved_bytes;
    queue->reserved_bytes -= reserved;
    pull->reserved_bytes = cost <= reserved || fits(queue, cost) ? cost : 0;
    queue->reserved_bytes += pull->reserved_bytes;
    pull->pq->fetcher.reply_bytes = cost;
    if (!pull->reserved_bytes)
        mqrt_fetcher_set_at_end(&pull->pq->fetcher, false);
    return pull->reserved_bytes > 0;
}

/* Messages that are stuck keep their replies, and must not take the other queues' room. */
static bool has_had_its_share(const mqrt_pq *pq)
{
    return pq->window.slots.count > 0 &&
           pq->window.bytes >= budget(pq->group) / pq->group->held.count;
}

bool mqrt_fetcher_is_full(const mqrt_fetcher *fetcher)
{
    return fetcher->waiting.list || has_had_its_share(pq_of(fetcher));
}

/* ---- Dropped replies ---- */

static int64_t timeout_ms(const mqrt_fetcher *fetcher, const mqrt_peer *peer)
{
    return MQRT_MAX(LOST_AFTER_MS, LOST_AFTER_REPLIES * peer->slowest_ms) << fetcher->losses;
}

static void on_watch(mqrt_timer *timer)
{
    mqrt_fetcher *fetcher = MQRT_OWNER(timer, mqrt_fetcher, watch);
    mqrt_fetch *first = MQRT_LINKED(fetcher->pulls.first, mqrt_fetch, link);
    if (!first || first->held || !mqrt_rpc_is_busy(&first->rpc))
        return;
    const mqrt_peer *peer = first->rpc.peer;
    int64_t left_ms = first->rpc.sent_ms + timeout_ms(fetcher, peer) - peer->core->now_ms;
    /* A broker that has sent nothing since is slow or away, and asking again would not help. */
    if (left_ms > 0 || peer->heard_ms < first->rpc.sent_ms) {
        mqrt_after(peer->core, timer, left_ms > 0 ? left_ms : LOST_AFTER_MS, on_watch);
        return;
    }
    mqrt_rpc_presume_lost(&first->rpc);
    fetcher->losses = MQRT_MIN(fetcher->losses + 1, MAX_LOSSES);
    mqrt_fetcher_abandon(fetcher);
    mqrt_pq_step(pq_of(fetcher));
}

/* ---- Sending ---- */

static size_t low_water(const mqrt_pq *pq)
{
    size_t enough = pq->popped ? USUAL_REPLY_MESSAGES / 4 : 2 * USUAL_REPLY_MESSAGES;
    if (enough * pq->group->held.count > GROUP_BACKLOG_MESSAGES)
        enough = GROUP_BACKLOG_MESSAGES / pq->group->held.count;
    return MQRT_MAX(enough, pq->group->tuning.batch_size);
}

/* How many more messages the queue should have in hand or on their way. */
static int64_t shortfall(const mqrt_fetcher *fetcher)
{
    const mqrt_pq *pq = pq_of(fetcher);
    int64_t unasked = ((int64_t)fetcher->depth - (int64_t)fetcher->pulls.count) * fetcher->stride;
    return (int64_t)low_water(pq) + unasked - (int64_t)mqrt_ordering_backlog(&pq->ordering);
}

/* Where the next pull would start, or -1 if none is wanted now. */
static int64_t next_offset(const mqrt_fetcher *fetcher)
{
    mqrt_pq *pq = pq_of(fetcher);
    const mqrt_fetch *last = MQRT_LINKED(fetcher->pulls.last, mqrt_fetch, link);
    if (pq->state != MQRT_PQ_RUNNING || fetcher->pulls.count > fetcher->depth ||
        (last && !last->range) || shortfall(fetcher) <= 0)
        return -1;
    if (fetcher->at_bound || fetcher->out_of_range || mqrt_timer_is_set(&fetcher->pause) ||
        !mqrt_session_serves(pq->session, pq->subscription) || has_had_its_share(pq) ||
        !mqrt_log_check_allows_pull(pq))
        return -1;
    if (pq->popped && !mqrt_pop_start_ensure(pq))
        return -1;
    if (!last)
        return pq->window.end;
    int64_t offset = last->offset + last->range;
    return offset < MQRT_MIN(fetcher->max, fetcher->bound) ? offset : -1;
}

static void send_pull(mqrt_fetcher *fetcher, int64_t offset)
{
    mqrt_pq *pq = pq_of(fetcher);
    mqrt_fetch *pull = MQRT_NEW(mqrt_fetch);
    pull->pq = pq;
    pull->offset = offset;
    pull->range = fetcher->depth && offset + fetcher->stride <= fetcher->max ? fetcher->stride : 0;
    pull->held = fetcher->at_end;
    pull->sent_epoch_ms = pq->group->core->epoch_ms;
    pull->reserved_bytes = expected_bytes(fetcher);
    pq->group->pulls.reserved_bytes += pull->reserved_bytes;
    mqrt_list_append(&fetcher->pulls, &pull->link);
    if (pq->popped)
        mqrt_pop_send(pull);
    else
        mqrt_pull_send(pull);
    pull->rpc.is_long_poll = pull->held;
    if (!pq->popped && !pull->held)
        mqrt_within(pq->group->core, &fetcher->watch, LOST_AFTER_MS, on_watch);
}

void mqrt_fetcher_fetch(mqrt_fetcher *fetcher)
{
    mqrt_pull_queue *queue = &pq_of(fetcher)->group->pulls;
    /* A write costs both ends as much for one pull as for many, so they go in bursts. */
    if (shortfall(fetcher) <= (int64_t)(fetcher->depth / BURSTS) * fetcher->stride)
        return;
    for (int64_t offset; !fetcher->waiting.list && (offset = next_offset(fetcher)) >= 0;) {
        size_t bytes = expected_bytes(fetcher);
        if (bytes == 0 || (queue->waiting.count == 0 && fits(queue, bytes)))
            send_pull(fetcher, offset);
        else
            mqrt_list_append(&queue->waiting, &fetcher->waiting);
    }
}

/* Gives the waiting queues one pull each, in turn, while there is room. */
static void on_room(mqrt_timer *timer)
{
    mqrt_pull_queue *queue = MQRT_OWNER(timer, mqrt_pull_queue, timer);
    while (queue->waiting.first) {
        mqrt_fetcher *fetcher = MQRT_OWNER(queue->waiting.first, mqrt_fetcher, waiting);
        int64_t offset = next_offset(fetcher);
        if (offset >= 0 && !fits(queue, expected_bytes(fetcher)))
            return;
        mqrt_list_remove(&fetcher->waiting);
        if (offset >= 0)
            send_pull(fetcher, offset);
    }
}

void mqrt_pull_queue_review(mqrt_pull_queue *queue)
{
    if (queue->waiting.count)
        mqrt_within(group_of(queue)->core, &queue->timer, 0, on_room);
}

/* ---- Learning from replies ---- */

void mqrt_fetcher_adapt(mqrt_fetcher *fetcher, int64_t stride)
{
    const mqrt_pq *pq = pq_of(fetcher);
    fetcher->streak = stride > 0 && stride == fetcher->stride ? fetcher->streak + 1 : 0;
    fetcher->stride = stride;
    fetcher->losses = 0;
    /* Old data comes in shorter replies, so a short stride is tried afresh now and then. */
    if (fetcher->streak == 0 || (stride < USUAL_REPLY_MESSAGES && fetcher->streak % 256 == 0) ||
        mqrt_peer_drops_replies(pq->session->broker->peer)) {
        fetcher->depth = fetcher->fed = 0;
        return;
    }
    if (mqrt_ordering_backlog(&pq->ordering) == 0) {
        fetcher->depth = fetcher->depth * 2 + 1;
        fetcher->fed = 0;
    } else if (++fetcher->fed % FED_REPLIES == 0 && fetcher->depth > 0) {
        fetcher->depth--;
    }
    size_t affordable = READ_AHEAD_BYTES / (fetcher->reply_bytes * pq->group->held.count + 1);
    fetcher->depth = MQRT_MIN(fetcher->depth, MQRT_MIN(affordable, MAX_DEPTH));
}

void mqrt_fetcher_set_at_end(mqrt_fetcher *fetcher, bool at_end)
{
    mqrt_group *group = pq_of(fetcher)->group;
    if (at_end && !fetcher->at_end)
        group->busy_ms = group->core->now_ms;
    fetcher->at_end = at_end;
}

static void on_pause_over(mqrt_timer *timer)
{
    mqrt_pq_step(pq_of(MQRT_OWNER(timer, mqrt_fetcher, pause)));
}

void mqrt_fetcher_report(mqrt_fetcher *fetcher, const mqrt_reply *reply)
{
    mqrt_pq *pq = pq_of(fetcher);
    mqrt_core *core = pq->group->core;
    if (reply->code != MQRT_FLOW_CONTROL && mqrt_session_is_joined(pq->session)) {
        mqrt_complain(core, mqrt_reply_is_refusal(reply) ? MQRT_ERROR : MQRT_WARN,
                      "%s: cannot pull %s, and will try again: %s", pq->group->name, pq->name.topic,
                      mqrt_reply_explain(reply));
        if (reply->code == MQRT_BAD_FILTER)
            mqrt_group_refuse(pq->group, "the filter is not valid", mqrt_reply_explain(reply));
        else
            mqrt_route_refresh_later(pq->subscription->route);
    }
}

void mqrt_fetcher_fail(mqrt_fetcher *fetcher, const mqrt_reply *reply)
{
    mqrt_core *core = pq_of(fetcher)->group->core;
    if (reply) {
        mqrt_fetcher_report(fetcher, reply);
        fetcher->at_end = false;
    }
    mqrt_fetcher_abandon(fetcher);
    mqrt_after(core, &fetcher->pause, mqrt_backoff(&fetcher->backoff_ms), on_pause_over);
}

/* ---- Letting go ---- */

bool mqrt_fetch_is_abandoned(const mqrt_fetch *pull)
{
    return pull->link.list != &pull->pq->fetcher.pulls;
}

static void unreserve(mqrt_fetch *pull)
{
    mqrt_pull_queue *queue = &pull->pq->group->pulls;
    queue->reserved_bytes -= pull->reserved_bytes;
    pull->reserved_bytes = 0;
    mqrt_pull_queue_review(queue);
}

void mqrt_fetch_free(mqrt_fetch *pull)
{
    unreserve(pull);
    mqrt_rpc_cancel(&pull->rpc);
    mqrt_list_remove(&pull->link);
    mqrt_frame_free(pull->reply);
    free(pull);
}

void mqrt_fetcher_abandon(mqrt_fetcher *fetcher)
{
    MQRT_LIST_EACH (pull, fetcher->pulls, mqrt_fetch, link) {
        if (!mqrt_rpc_is_busy(&pull->rpc)) {
            mqrt_fetch_free(pull);
            continue;
        }
        unreserve(pull);
        mqrt_list_remove(&pull->link);
        mqrt_list_append(&pq_of(fetcher)->group->pulls.abandoned, &pull->link);
    }
    fetcher->depth = fetcher->streak = 0;
}

void mqrt_fetcher_reset(mqrt_fetcher *fetcher)
{
    mqrt_group *group = pq_of(fetcher)->group;
    mqrt_fetcher_abandon(fetcher);
    mqrt_list_remove(&fetcher->waiting);
    mqrt_pull_queue_review(&group->pulls);
    mqrt_cancel(group->core, &fetcher->pause);
    mqrt_cancel(group->core, &fetcher->watch);
    *fetcher = (mqrt_fetcher){
        .max = fetcher->max, .bound = fetcher->bound, .reply_bytes = fetcher->reply_bytes};
}

void mqrt_pull_queue_deinit(mqrt_pull_queue *queue)
{
    MQRT_LIST_EACH (pull, queue->abandoned, mqrt_fetch, link)
        mqrt_fetch_free(pull);
    mqrt_cancel(group_of(queue)->core, &queue->timer);
}
