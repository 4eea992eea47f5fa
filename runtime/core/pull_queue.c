#include "core/pull_queue.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "core/seat.h"

enum {
    USUAL_REPLY_MESSAGES = 32,
    FIRST_REPLY_BYTES = 256 << 10, /* A broker's cap, which only a single message can pass. */
    /* What a group keeps in hand, and what it asks for ahead, over all its queues. */
    STOCK_MESSAGES = 2048,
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

static mqrt_pq *pq_of(const mqrt_puller *puller)
{
    return MQRT_OWNER(puller, mqrt_pq, puller);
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

static size_t expected_bytes(const mqrt_puller *puller)
{
    return puller->at_end ? 0 : puller->reply_bytes ? puller->reply_bytes : FIRST_REPLY_BYTES;
}

bool mqrt_pull_has_room(mqrt_pull *pull, const mqrt_frame *reply)
{
    mqrt_pull_queue *queue = &pull->pq->group->pulls;
    size_t cost = mqrt_pull_cost(reply), reserved = pull->reserved_bytes;
    queue->reserved_bytes -= reserved;
    pull->reserved_bytes = cost <= reserved || fits(queue, cost) ? cost : 0;
    queue->reserved_bytes += pull->reserved_bytes;
    pull->pq->puller.reply_bytes = cost;
    if (!pull->reserved_bytes)
        mqrt_puller_set_at_end(&pull->pq->puller, false);
    return pull->reserved_bytes > 0;
}

/* Messages that are stuck keep their replies, and must not take the other queues' room. */
static bool has_had_its_share(const mqrt_pq *pq)
{
    return pq->window.slots.count > 0 &&
           pq->window.bytes >= budget(pq->group) / pq->group->held.count;
}

bool mqrt_puller_is_full(const mqrt_puller *puller)
{
    return puller->waiting.list || has_had_its_share(pq_of(puller));
}

/* ---- Dropped replies ---- */

static int64_t patience_ms(const mqrt_puller *puller, const mqrt_peer *peer)
{
    return MQRT_MAX(LOST_AFTER_MS, LOST_AFTER_REPLIES * peer->slowest_ms) << puller->losses;
}

static void on_watch(mqrt_timer *timer)
{
    mqrt_puller *puller = MQRT_OWNER(timer, mqrt_puller, watch);
    mqrt_pull *first = MQRT_LINKED(puller->pulls.first, mqrt_pull, link);
    if (!first || first->held || !mqrt_rpc_is_busy(&first->rpc))
        return;
    const mqrt_peer *peer = first->rpc.peer;
    int64_t left_ms = first->rpc.sent_ms + patience_ms(puller, peer) - peer->core->now_ms;
    /* A broker that has sent nothing since is slow or away, and asking again would not help. */
    if (left_ms > 0 || peer->heard_ms < first->rpc.sent_ms) {
        mqrt_after(peer->core, timer, left_ms > 0 ? left_ms : LOST_AFTER_MS, on_watch);
        return;
    }
    mqrt_rpc_presume_lost(&first->rpc);
    puller->losses = MQRT_MIN(puller->losses + 1, MAX_LOSSES);
    mqrt_puller_abandon(puller);
    mqrt_pq_step(pq_of(puller));
}

/* ---- Sending ---- */

static size_t low_water(const mqrt_pq *pq)
{
    size_t enough = pq->popped ? USUAL_REPLY_MESSAGES / 4 : 2 * USUAL_REPLY_MESSAGES;
    if (enough * pq->group->held.count > STOCK_MESSAGES)
        enough = STOCK_MESSAGES / pq->group->held.count;
    return MQRT_MAX(enough, pq->group->tuning.batch_size);
}

/* How many more messages the queue should have in hand or on their way. */
static int64_t shortfall(const mqrt_puller *puller)
{
    const mqrt_pq *pq = pq_of(puller);
    int64_t unasked = ((int64_t)puller->depth - (int64_t)puller->pulls.count) * puller->stride;
    return (int64_t)low_water(pq) + unasked - (int64_t)mqrt_lane_stock(&pq->lane);
}

/* Where the next pull would start, or -1 if none is wanted now. */
static int64_t next_offset(const mqrt_puller *puller)
{
    mqrt_pq *pq = pq_of(puller);
    const mqrt_pull *last = MQRT_LINKED(puller->pulls.last, mqrt_pull, link);
    if (pq->state != MQRT_PQ_RUNNING || puller->pulls.count > puller->depth ||
        (last && !last->range) || shortfall(puller) <= 0)
        return -1;
    if (puller->at_bound || puller->out_of_range || mqrt_timer_is_set(&puller->pause) ||
        !mqrt_seat_serves(pq->seat, pq->feed) || has_had_its_share(pq) ||
        !mqrt_log_check_allows_pull(pq))
        return -1;
    if (pq->popped && !mqrt_pop_start_ensure(pq))
        return -1;
    if (!last)
        return pq->window.end;
    int64_t offset = last->offset + last->range;
    return offset < MQRT_MIN(puller->max, puller->bound) ? offset : -1;
}

static void send_pull(mqrt_puller *puller, int64_t offset)
{
    mqrt_pq *pq = pq_of(puller);
    mqrt_pull *pull = MQRT_NEW(mqrt_pull);
    pull->pq = pq;
    pull->offset = offset;
    pull->range = puller->depth && offset + puller->stride <= puller->max ? puller->stride : 0;
    pull->held = puller->at_end;
    pull->sent_epoch_ms = pq->group->core->epoch_ms;
    pull->reserved_bytes = expected_bytes(puller);
    pq->group->pulls.reserved_bytes += pull->reserved_bytes;
    mqrt_list_append(&puller->pulls, &pull->link);
    if (pq->popped)
        mqrt_pop_send(pull);
    else
        mqrt_pull_send(pull);
    pull->rpc.is_long_poll = pull->held;
    if (!pq->popped && !pull->held)
        mqrt_within(pq->group->core, &puller->watch, LOST_AFTER_MS, on_watch);
}

void mqrt_puller_review(mqrt_puller *puller)
{
    mqrt_pull_queue *queue = &pq_of(puller)->group->pulls;
    /* A write costs both ends as much for one pull as for many, so they go in bursts. */
    if (shortfall(puller) <= (int64_t)(puller->depth / BURSTS) * puller->stride)
        return;
    for (int64_t offset; !puller->waiting.list && (offset = next_offset(puller)) >= 0;) {
        size_t bytes = expected_bytes(puller);
        if (bytes == 0 || (queue->waiting.count == 0 && fits(queue, bytes)))
            send_pull(puller, offset);
        else
            mqrt_list_append(&queue->waiting, &puller->waiting);
    }
}

/* Gives the waiting queues one pull each, in turn, while there is room. */
static void on_room(mqrt_timer *timer)
{
    mqrt_pull_queue *queue = MQRT_OWNER(timer, mqrt_pull_queue, timer);
    while (queue->waiting.first) {
        mqrt_puller *puller = MQRT_OWNER(queue->waiting.first, mqrt_puller, waiting);
        int64_t offset = next_offset(puller);
        if (offset >= 0 && !fits(queue, expected_bytes(puller)))
            return;
        mqrt_list_remove(&puller->waiting);
        if (offset >= 0)
            send_pull(puller, offset);
    }
}

void mqrt_pull_queue_review(mqrt_pull_queue *queue)
{
    if (queue->waiting.count)
        mqrt_within(group_of(queue)->core, &queue->timer, 0, on_room);
}

/* ---- Learning from replies ---- */

void mqrt_puller_adapt(mqrt_puller *puller, int64_t stride)
{
    const mqrt_pq *pq = pq_of(puller);
    puller->streak = stride > 0 && stride == puller->stride ? puller->streak + 1 : 0;
    puller->stride = stride;
    puller->losses = 0;
    /* Old data comes in shorter replies, so a short stride is tried afresh now and then. */
    if (puller->streak == 0 || (stride < USUAL_REPLY_MESSAGES && puller->streak % 256 == 0) ||
        mqrt_peer_drops_replies(pq->seat->broker->peer)) {
        puller->depth = puller->fed = 0;
        return;
    }
    if (mqrt_lane_stock(&pq->lane) == 0) {
        puller->depth = puller->depth * 2 + 1;
        puller->fed = 0;
    } else if (++puller->fed % FED_REPLIES == 0 && puller->depth > 0) {
        puller->depth--;
    }
    size_t affordable = READ_AHEAD_BYTES / (puller->reply_bytes * pq->group->held.count + 1);
    puller->depth = MQRT_MIN(puller->depth, MQRT_MIN(affordable, MAX_DEPTH));
}

void mqrt_puller_set_at_end(mqrt_puller *puller, bool at_end)
{
    mqrt_group *group = pq_of(puller)->group;
    if (at_end && !puller->at_end)
        group->busy_ms = group->core->now_ms;
    puller->at_end = at_end;
}

static void on_pause_over(mqrt_timer *timer)
{
    mqrt_pq_step(pq_of(MQRT_OWNER(timer, mqrt_puller, pause)));
}

void mqrt_puller_report(mqrt_puller *puller, const mqrt_reply *reply)
{
    mqrt_pq *pq = pq_of(puller);
    mqrt_core *core = pq->group->core;
    if (reply->code != MQRT_FLOW_CONTROL && mqrt_seat_is_joined(pq->seat)) {
        mqrt_complain(core, mqrt_reply_is_refusal(reply) ? MQRT_ERROR : MQRT_WARN,
                      "%s: cannot pull %s, and will try again: %s", pq->group->name, pq->name.topic,
                      mqrt_reply_explain(reply));
        if (reply->code == MQRT_BAD_FILTER)
            mqrt_group_refuse(pq->group, "the filter is not valid", mqrt_reply_explain(reply));
        else
            mqrt_route_doubt(pq->feed->route);
    }
}

void mqrt_puller_fail(mqrt_puller *puller, const mqrt_reply *reply)
{
    mqrt_core *core = pq_of(puller)->group->core;
    if (reply) {
        mqrt_puller_report(puller, reply);
        puller->at_end = false;
    }
    mqrt_puller_abandon(puller);
    mqrt_after(core, &puller->pause, mqrt_backoff(&puller->backoff_ms), on_pause_over);
}

/* ---- Letting go ---- */

bool mqrt_pull_is_abandoned(const mqrt_pull *pull)
{
    return pull->link.list != &pull->pq->puller.pulls;
}

static void unreserve(mqrt_pull *pull)
{
    mqrt_pull_queue *queue = &pull->pq->group->pulls;
    queue->reserved_bytes -= pull->reserved_bytes;
    pull->reserved_bytes = 0;
    mqrt_pull_queue_review(queue);
}

void mqrt_pull_free(mqrt_pull *pull)
{
    unreserve(pull);
    mqrt_rpc_cancel(&pull->rpc);
    mqrt_list_remove(&pull->link);
    mqrt_frame_free(pull->reply);
    free(pull);
}

void mqrt_puller_abandon(mqrt_puller *puller)
{
    MQRT_LIST_EACH (pull, puller->pulls, mqrt_pull, link) {
        if (!mqrt_rpc_is_busy(&pull->rpc)) {
            mqrt_pull_free(pull);
            continue;
        }
        unreserve(pull);
        mqrt_list_remove(&pull->link);
        mqrt_list_append(&pq_of(puller)->group->pulls.abandoned, &pull->link);
    }
    puller->depth = puller->streak = 0;
}

void mqrt_puller_reset(mqrt_puller *puller)
{
    mqrt_group *group = pq_of(puller)->group;
    mqrt_puller_abandon(puller);
    mqrt_list_remove(&puller->waiting);
    mqrt_pull_queue_review(&group->pulls);
    mqrt_cancel(group->core, &puller->pause);
    mqrt_cancel(group->core, &puller->watch);
    *puller = (mqrt_puller){
        .max = puller->max, .bound = puller->bound, .reply_bytes = puller->reply_bytes};
}

void mqrt_pull_queue_deinit(mqrt_pull_queue *queue)
{
    MQRT_LIST_EACH (pull, queue->abandoned, mqrt_pull, link)
        mqrt_pull_free(pull);
    mqrt_cancel(group_of(queue)->core, &queue->timer);
}
