#include "core/locker.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "core/session.h"

enum {
    RENEWAL_INTERVAL_MS = 20000,
    /* The broker's lease is 60 s. An ordered handler needs time to end before it does. */
    TRUST_MS = 55000,
    ORDERED_TRUST_MS = 30000,
};

static void on_timer(mqrt_timer *timer);

static mqrt_session *session_of(mqrt_locker *locker)
{
    return MQRT_OWNER(locker, mqrt_session, locker);
}

void mqrt_locker_deinit(mqrt_locker *locker)
{
    free(locker->asking.at);
}

static bool uses_lock(const mqrt_pq *pq)
{
    return mqrt_group_is_clustered(pq->group) && !pq->popped && !pq->session->locker.forbidden;
}

bool mqrt_lock_is_held(const mqrt_pq *pq)
{
    return pq->lease.trusted_until_ms > pq->group->core->now_ms || pq->lease.waived ||
           !uses_lock(pq);
}

void mqrt_locker_schedule(mqrt_locker *locker)
{
    mqrt_core *core = session_of(locker)->group->core;
    mqrt_within(core, &locker->timer, MQRT_MAX(locker->rest_until_ms - core->now_ms, 0), on_timer);
}

void mqrt_locker_reconnected(mqrt_locker *locker)
{
    mqrt_session *session = session_of(locker);
    locker->closed_until_ms = session->group->core->now_ms + MQRT_HEAD_START_MS;
    locker->rest_until_ms = 0;
    MQRT_LIST_EACH (pq, session->held, mqrt_pq, in_session)
        if (!pq->lease.granted)
            mqrt_lock_request(pq);
}

void mqrt_lock_request(mqrt_pq *pq)
{
    pq->lease.ask_at_ms = pq->session->locker.closed_until_ms;
    mqrt_locker_schedule(&pq->session->locker);
}

static void ask(mqrt_locker *locker, int code, const char *holder, mqrt_rpc_fn *done)
{
    mqrt_session *session = session_of(locker);
    const mqrt_group *group = session->group;
    mqrt_buf body = {0};
    mqrt_json_write(&body, "{'consumerGroup':%s,'clientId':%s,'mqSet':[",
                    group->order == MQRT_UNORDERED ? group->retry_topic : group->name, holder);
    MQRT_EACH (pq, locker->asking) {
        mqrt_json_write(&body, "%,");
        mqrt_queue_write(&body, &pq->name);
    }
    mqrt_json_write(&body, "]}");
    mqrt_rpc_post(&locker->rpc, session->peer, code, &body, done);
}

static void succeed(mqrt_locker *locker)
{
    locker->backoff_ms = 0;
    MQRT_EACH (pq, locker->asking)
        mqrt_pq_step(pq);
    mqrt_locker_schedule(locker);
}

static void stop_locking(mqrt_locker *locker, const mqrt_reply *reply)
{
    mqrt_session *session = session_of(locker);
    mqrt_say(session->group->core, MQRT_WARN,
             "%s: %s will not lock queues, so a hand-over may repeat messages: %s",
             session->group->name, session->broker->name, mqrt_reply_explain(reply));
    locker->forbidden = true;
    MQRT_LIST_EACH (pq, session->held, mqrt_pq, in_session) {
        pq->lease = (mqrt_lease){0};
        mqrt_pq_step(pq);
    }
}

static void fail(mqrt_locker *locker, const mqrt_reply *reply)
{
    mqrt_session *session = session_of(locker);
    mqrt_group *group = session->group;
    if (group->order == MQRT_UNORDERED &&
        (mqrt_reply_is_refusal(reply) || reply->code == MQRT_UNSUPPORTED)) {
        stop_locking(locker, reply);
        return;
    }
    if (mqrt_session_is_joined(session))
        mqrt_complain(group->core, MQRT_WARN, "%s: cannot %s queues on %s, and will try again: %s",
                      group->name, reply->request_code == MQRT_REQ_LOCK ? "lock" : "unlock",
                      session->broker->name, mqrt_reply_explain(reply));
    locker->rest_until_ms = group->core->now_ms + mqrt_backoff(&locker->backoff_ms);
    mqrt_locker_schedule(locker);
}

/* ---- Locking ---- */

static bool needs_lock(const mqrt_pq *pq)
{
    return uses_lock(pq) && pq->state != MQRT_PQ_UNOWNED && pq->state != MQRT_PQ_RELEASING;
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
        mqrt_pq_lose_lock(pq);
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
    mqrt_locker *locker = MQRT_OWNER(rpc, mqrt_locker, rpc);
    mqrt_json *json = mqrt_reply_json(reply);
    const mqrt_json *list = mqrt_json_get(json, "lockOKMQSet");
    if (!list || list->type != MQRT_JSON_ARRAY) {
        mqrt_json_free(json);
        fail(locker, reply);
        return;
    }

    bool *granted = mqrt_alloc(locker->asking.count * sizeof *granted);
    MQRT_JSON_EACH (item, list) {
        mqrt_queue name;
        mqrt_pq **found = mqrt_queue_read(item, &name)
                              ? bsearch(&name, locker->asking.at, locker->asking.count,
                                        sizeof(mqrt_pq *), by_name)
                              : NULL;
        if (found)
            granted[found - locker->asking.at] = true;
    }
    for (size_t i = 0; i < locker->asking.count; i++) {
        mqrt_pq *pq = locker->asking.at[i];
        if (pq->state == MQRT_PQ_UNOWNED)
            continue;
        if (granted[i])
            grant(pq, reply->sent_ms);
        else
            refuse(pq);
    }
    free(granted);
    mqrt_json_free(json);
    succeed(locker);
}

/* Asks for what is due, or else sets the timer for when something will be. */
static void lock(mqrt_locker *locker)
{
    mqrt_session *session = session_of(locker);
    mqrt_core *core = session->group->core;
    int64_t next_ms = MQRT_NEVER;
    bool renewing = false;
    MQRT_LIST_EACH (pq, session->held, mqrt_pq, in_session) {
        if (needs_lock(pq)) {
            next_ms = MQRT_MIN(next_ms, pq->lease.ask_at_ms);
            renewing |= pq->lease.granted && pq->lease.ask_at_ms <= core->now_ms;
        }
    }
    if (next_ms > core->now_ms) {
        if (next_ms != MQRT_NEVER)
            mqrt_within(core, &locker->timer, next_ms - core->now_ms, on_timer);
        return;
    }

    MQRT_LIST_EACH (pq, session->held, mqrt_pq, in_session) {
        if (needs_lock(pq) &&
            (pq->lease.granted ? renewing : pq->lease.ask_at_ms <= core->now_ms)) {
            pq->lease.asked = true;
            MQRT_PUSH(locker->asking, pq);
        }
    }
    qsort(locker->asking.at, locker->asking.count, sizeof(mqrt_pq *), by_queue);
    ask(locker, MQRT_REQ_LOCK, core->id, on_locked);
}

/* ---- Unlocking ---- */

static void on_unlocked(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_locker *locker = MQRT_OWNER(rpc, mqrt_locker, rpc);
    if (reply->code != MQRT_SUCCESS) {
        fail(locker, reply);
        return;
    }
    MQRT_EACH (pq, locker->asking)
        pq->lease = (mqrt_lease){0};
    succeed(locker);
}

static bool unlock(mqrt_locker *locker)
{
    mqrt_session *session = session_of(locker);
    MQRT_LIST_EACH (pq, session->held, mqrt_pq, in_session)
        if (pq->state == MQRT_PQ_RELEASING)
            MQRT_PUSH(locker->asking, pq);
    if (locker->asking.count)
        ask(locker, MQRT_REQ_UNLOCK, session->group->core->id, on_unlocked);
    return locker->asking.count > 0;
}

/* ---- Locks that the dead left behind ---- */

static bool is_blocked(const mqrt_pq *pq)
{
    return pq->state == MQRT_PQ_WAITING && pq->lease.refused_since_ms;
}

static void on_evicted(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_locker *locker = MQRT_OWNER(rpc, mqrt_locker, rpc);
    if (reply->code != MQRT_SUCCESS) {
        fail(locker, reply);
        return;
    }
    MQRT_EACH (pq, locker->asking)
        pq->lease.ask_at_ms = 0;
    succeed(locker);
}

static bool evict(mqrt_locker *locker)
{
    mqrt_session *session = session_of(locker);
    const mqrt_member_list *member_list = &session->group->rebalance.member_list;
    locker->evictions = MQRT_MIN(locker->evictions, member_list->departed.count);
    if (locker->evictions == 0)
        return false;
    const char *holder = member_list->departed.at[--locker->evictions].id;
    MQRT_LIST_EACH (pq, session->held, mqrt_pq, in_session)
        if (is_blocked(pq))
            MQRT_PUSH(locker->asking, pq);
    if (locker->asking.count == 0) {
        locker->evictions = 0;
        return false;
    }
    ask(locker, MQRT_REQ_UNLOCK, holder, on_evicted);
    return true;
}

void mqrt_locker_unblock(mqrt_locker *locker)
{
    mqrt_session *session = session_of(locker);
    mqrt_group *group = session->group;
    const mqrt_member_list *member_list = &group->rebalance.member_list;
    if (group->order != MQRT_UNORDERED)
        return;
    locker->evictions = member_list->departed.count;
    mqrt_locker_schedule(locker);
    if (member_list->members.count > 1)
        return;
    MQRT_LIST_EACH (pq, session->held, mqrt_pq, in_session) {
        if (is_blocked(pq)) {
            pq->lease.waived = true;
            mqrt_pq_step(pq);
        }
    }
}

static void on_timer(mqrt_timer *timer)
{
    mqrt_locker *locker = MQRT_OWNER(timer, mqrt_locker, timer);
    if (mqrt_rpc_is_busy(&locker->rpc) || !mqrt_session_is_joined(session_of(locker)))
        return;
    locker->asking.count = 0;
    if (!unlock(locker) && !evict(locker))
        lock(locker);
}
