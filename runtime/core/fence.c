#include "core/fence.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "core/seat.h"

enum {
    RENEWAL_INTERVAL_MS = 20000,
    /* The broker's lease is 60 s. An ordered handler needs time to end before it does. */
    TRUST_MS = 55000,
    ORDERED_TRUST_MS = 30000,
};

static void on_timer(mqrt_timer *timer);

static mqrt_seat *seat_of(mqrt_fence *fence)
{
    return MQRT_OWNER(fence, mqrt_seat, fence);
}

void mqrt_fence_deinit(mqrt_fence *fence)
{
    free(fence->asking.at);
}

static bool is_fenced(const mqrt_pq *pq)
{
    return mqrt_group_is_clustered(pq->group) && !pq->popped && !pq->seat->fence.forbidden;
}

bool mqrt_fence_admits(const mqrt_pq *pq)
{
    return pq->lease.trusted_until_ms > pq->group->core->now_ms || pq->lease.waived ||
           !is_fenced(pq);
}

void mqrt_fence_review(mqrt_fence *fence)
{
    mqrt_core *core = seat_of(fence)->group->core;
    mqrt_within(core, &fence->timer, MQRT_MAX(fence->rest_until_ms - core->now_ms, 0), on_timer);
}

void mqrt_fence_reconnected(mqrt_fence *fence)
{
    mqrt_seat *seat = seat_of(fence);
    fence->closed_until_ms = seat->group->core->now_ms + MQRT_HEAD_START_MS;
    fence->rest_until_ms = 0;
    MQRT_LIST_EACH (pq, seat->held, mqrt_pq, seated)
        if (!pq->lease.granted)
            mqrt_fence_enrol(pq);
}

void mqrt_fence_enrol(mqrt_pq *pq)
{
    pq->lease.ask_at_ms = pq->seat->fence.closed_until_ms;
    mqrt_fence_review(&pq->seat->fence);
}

static void ask(mqrt_fence *fence, int code, const char *holder, mqrt_rpc_fn *done)
{
    mqrt_seat *seat = seat_of(fence);
    const mqrt_group *group = seat->group;
    mqrt_buf body = {0};
    mqrt_json_write(&body, "{'consumerGroup':%s,'clientId':%s,'mqSet':[",
                    group->order == MQRT_UNORDERED ? group->retry_topic : group->name, holder);
    MQRT_EACH (pq, fence->asking) {
        mqrt_json_write(&body, "%,");
        mqrt_queue_write(&body, &pq->name);
    }
    mqrt_json_write(&body, "]}");
    mqrt_rpc_post(&fence->rpc, seat->peer, code, &body, done);
}

static void succeed(mqrt_fence *fence)
{
    fence->backoff_ms = 0;
    MQRT_EACH (pq, fence->asking)
        mqrt_pq_step(pq);
    mqrt_fence_review(fence);
}

static void go_unfenced(mqrt_fence *fence, const mqrt_reply *reply)
{
    mqrt_seat *seat = seat_of(fence);
    mqrt_say(seat->group->core, MQRT_WARN,
             "%s: %s will not lock queues, so a hand-over may repeat messages: %s",
             seat->group->name, seat->broker->name, mqrt_reply_explain(reply));
    fence->forbidden = true;
    MQRT_LIST_EACH (pq, seat->held, mqrt_pq, seated) {
        pq->lease = (mqrt_lease){0};
        mqrt_pq_step(pq);
    }
}

static void fail(mqrt_fence *fence, const mqrt_reply *reply)
{
    mqrt_seat *seat = seat_of(fence);
    mqrt_group *group = seat->group;
    if (group->order == MQRT_UNORDERED &&
        (mqrt_reply_is_refusal(reply) || reply->code == MQRT_UNSUPPORTED)) {
        go_unfenced(fence, reply);
        return;
    }
    if (mqrt_seat_is_joined(seat))
        mqrt_complain(group->core, MQRT_WARN, "%s: cannot %s queues on %s, and will try again: %s",
                      group->name, reply->request_code == MQRT_REQ_LOCK ? "lock" : "unlock",
                      seat->broker->name, mqrt_reply_explain(reply));
    fence->rest_until_ms = group->core->now_ms + mqrt_backoff(&fence->backoff_ms);
    mqrt_fence_review(fence);
}

/* ---- Locking ---- */

static bool needs_lock(const mqrt_pq *pq)
{
    return is_fenced(pq) && pq->state != MQRT_PQ_IDLE && pq->state != MQRT_PQ_RELEASING;
}

static void grant(mqrt_pq *pq, int64_t asked_ms)
{
    int64_t trust_ms = pq->group->order == MQRT_UNORDERED ? TRUST_MS : ORDERED_TRUST_MS;
    pq->lease = (mqrt_lease){
        .asked = true,
        .granted = true,
        .granted_ms = asked_ms,
        .trusted_until_ms = asked_ms + trust_ms,
        .ask_at_ms = asked_ms + RENEWAL_INTERVAL_MS,
    };
}

static void refuse(mqrt_pq *pq)
{
    int64_t now_ms = pq->group->core->now_ms;
    mqrt_lease *lease = &pq->lease;
    bool was_ours = lease->granted;
    lease->asked = lease->granted = false;
    lease->trusted_until_ms = 0;
    if (!lease->refused_since_ms)
        lease->refused_since_ms = MQRT_MAX(now_ms, 1);
    /* This adds an eighth at most to a hand-over, yet does not flood the broker's log. */
    lease->ask_at_ms = now_ms + MQRT_CLAMP((now_ms - lease->refused_since_ms) / 8, 3, 1000);
    if (was_ours)
        mqrt_pq_lose(pq);
    if (!lease->waived)
        mqrt_rebalance_recheck(&pq->group->rebalance);
}

static int by_name(const void *name, const void *element)
{
    return mqrt_queue_compare(name, &(*(mqrt_pq *const *)element)->name);
}

static int by_queue(const void *a, const void *b)
{
    return by_name(&(*(mqrt_pq *const *)a)->name, b);
}

static void on_locked(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_fence *fence = MQRT_OWNER(rpc, mqrt_fence, rpc);
    mqrt_json *json = mqrt_reply_json(reply);
    const mqrt_json *list = mqrt_json_get(json, "lockOKMQSet");
    if (!list || list->type != MQRT_JSON_ARRAY) {
        mqrt_json_free(json);
        fail(fence, reply);
        return;
    }

    bool *granted = mqrt_alloc(fence->asking.count * sizeof *granted);
    MQRT_JSON_EACH (item, list) {
        mqrt_queue name;
        mqrt_pq **found =
            mqrt_queue_read(item, &name)
                ? bsearch(&name, fence->asking.at, fence->asking.count, sizeof(mqrt_pq *), by_name)
                : NULL;
        if (found)
            granted[found - fence->asking.at] = true;
    }
    for (size_t i = 0; i < fence->asking.count; i++) {
        mqrt_pq *pq = fence->asking.at[i];
        if (pq->state == MQRT_PQ_IDLE)
            continue;
        if (granted[i])
            grant(pq, reply->sent_ms);
        else
            refuse(pq);
    }
    free(granted);
    mqrt_json_free(json);
    succeed(fence);
}

/* Asks for what is due, or else sets the timer for when something will be. */
static void lock(mqrt_fence *fence)
{
    mqrt_seat *seat = seat_of(fence);
    mqrt_core *core = seat->group->core;
    int64_t next_ms = MQRT_NEVER;
    bool renewing = false;
    MQRT_LIST_EACH (pq, seat->held, mqrt_pq, seated) {
        if (needs_lock(pq)) {
            next_ms = MQRT_MIN(next_ms, pq->lease.ask_at_ms);
            renewing |= pq->lease.granted && pq->lease.ask_at_ms <= core->now_ms;
        }
    }
    if (next_ms > core->now_ms) {
        if (next_ms != MQRT_NEVER)
            mqrt_within(core, &fence->timer, next_ms - core->now_ms, on_timer);
        return;
    }

    MQRT_LIST_EACH (pq, seat->held, mqrt_pq, seated) {
        if (needs_lock(pq) &&
            (pq->lease.granted ? renewing : pq->lease.ask_at_ms <= core->now_ms)) {
            pq->lease.asked = true;
            MQRT_PUSH(fence->asking, pq);
        }
    }
    qsort(fence->asking.at, fence->asking.count, sizeof(mqrt_pq *), by_queue);
    ask(fence, MQRT_REQ_LOCK, core->id, on_locked);
}

/* ---- Unlocking ---- */

static void on_unlocked(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_fence *fence = MQRT_OWNER(rpc, mqrt_fence, rpc);
    if (reply->code != MQRT_SUCCESS) {
        fail(fence, reply);
        return;
    }
    MQRT_EACH (pq, fence->asking)
        pq->lease = (mqrt_lease){0};
    succeed(fence);
}

static bool unlock(mqrt_fence *fence)
{
    mqrt_seat *seat = seat_of(fence);
    MQRT_LIST_EACH (pq, seat->held, mqrt_pq, seated)
        if (pq->state == MQRT_PQ_RELEASING)
            MQRT_PUSH(fence->asking, pq);
    if (fence->asking.count)
        ask(fence, MQRT_REQ_UNLOCK, seat->group->core->id, on_unlocked);
    return fence->asking.count > 0;
}

/* ---- Locks that the dead left behind ---- */

static bool is_blocked(const mqrt_pq *pq)
{
    return pq->state == MQRT_PQ_WAITING && pq->lease.refused_since_ms;
}

static void on_evicted(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_fence *fence = MQRT_OWNER(rpc, mqrt_fence, rpc);
    if (reply->code != MQRT_SUCCESS) {
        fail(fence, reply);
        return;
    }
    MQRT_EACH (pq, fence->asking)
        pq->lease.ask_at_ms = 0;
    succeed(fence);
}

static bool evict(mqrt_fence *fence)
{
    mqrt_seat *seat = seat_of(fence);
    const mqrt_roster *roster = &seat->group->rebalance.roster;
    fence->evictions = MQRT_MIN(fence->evictions, roster->vanished.count);
    if (fence->evictions == 0)
        return false;
    const char *holder = roster->vanished.at[--fence->evictions].id;
    MQRT_LIST_EACH (pq, seat->held, mqrt_pq, seated)
        if (is_blocked(pq))
            MQRT_PUSH(fence->asking, pq);
    if (fence->asking.count == 0) {
        fence->evictions = 0;
        return false;
    }
    ask(fence, MQRT_REQ_UNLOCK, holder, on_evicted);
    return true;
}

void mqrt_fence_unblock(mqrt_fence *fence)
{
    mqrt_seat *seat = seat_of(fence);
    mqrt_group *group = seat->group;
    const mqrt_roster *roster = &group->rebalance.roster;
    if (group->order != MQRT_UNORDERED)
        return;
    fence->evictions = roster->vanished.count;
    mqrt_fence_review(fence);
    if (roster->members.count > 1)
        return;
    MQRT_LIST_EACH (pq, seat->held, mqrt_pq, seated) {
        if (is_blocked(pq)) {
            pq->lease.waived = true;
            mqrt_pq_step(pq);
        }
    }
}

static void on_timer(mqrt_timer *timer)
{
    mqrt_fence *fence = MQRT_OWNER(timer, mqrt_fence, timer);
    if (mqrt_rpc_is_busy(&fence->rpc) || !mqrt_seat_is_joined(seat_of(fence)))
        return;
    fence->asking.count = 0;
    if (!unlock(fence) && !evict(fence))
        lock(fence);
}
