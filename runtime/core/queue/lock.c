#include "core/queue/lock.h"

#include "remoting/locks.h"
#include "remoting/resender.h"

enum {
    RENEWAL_INTERVAL_MS = 20000,
    /* The broker's lock lasts 60 s. An ordered handler needs time to end before it expires. */
    TRUST_MS = 55000,
    ORDERED_TRUST_MS = 30000,
    EXPIRED_MS = 62000,
};

static void on_timer(mqrt_timer *timer);

static mqrt_locker *locker_of(mqrt_session *session)
{
    if (!session->locker) {
        session->locker = MQRT_NEW(mqrt_locker);
        session->locker->session = session;
    }
    return session->locker;
}

void mqrt_locker_free(mqrt_locker *locker)
{
    if (!locker)
        return;
    free(locker->requested.at);
    free(locker->untested.at);
    free(locker->tested.at);
    free(locker);
}

void mqrt_locks_schedule(mqrt_session *session)
{
    mqrt_locker *locker = locker_of(session);
    mqrt_env *env = session->member->env;
    mqrt_within(env, &locker->timer, MQRT_MAX(locker->pause_until_ms - env->now_ms, 0), on_timer);
}

void mqrt_lock_begin(mqrt_pq *pq)
{
    pq->lease.request_at_ms = locker_of(pq->session)->new_locks_from_ms;
    mqrt_locks_schedule(pq->session);
}

void mqrt_lock_forget(mqrt_pq *pq)
{
    pq->lease = (mqrt_lease){0};
}

/* After a broker's restart, a test could take the lock of a member that is reading the queue. */
static void cancel_tests(mqrt_locker *locker)
{
    MQRT_EACH (pq, locker->untested)
        pq->lease.wants_test = false;
    locker->untested.count = 0;
}

void mqrt_locks_disconnected(mqrt_session *session)
{
    cancel_tests(locker_of(session));
    MQRT_LIST_EACH (pq, session->queues, mqrt_pq, in_session)
        pq->lease.trusted_until_ms = pq->lease.request_at_ms = 0;
}

void mqrt_locks_reconnected(mqrt_session *session)
{
    mqrt_locker *locker = locker_of(session);
    locker->new_locks_from_ms = session->member->env->now_ms + MQRT_REJOIN_MS;
    locker->pause_until_ms = 0;
    MQRT_LIST_EACH (pq, session->queues, mqrt_pq, in_session)
        if (!pq->lease.is_granted)
            mqrt_lock_begin(pq);
}

/* ---- Requests ---- */

typedef void request_fn(mqrt_rpc *, mqrt_target, const mqrt_lock_request *, mqrt_rpc_fn *);

static mqrt_lock_request request_for(const mqrt_member *member, const char *holder)
{
    return (mqrt_lock_request){
        .group =
            mqrt_member_locking(member) == MQRT_LOCKS_AS_GROUP ? member->name : member->retry_topic,
        .client_id = holder,
    };
}

static void send_request(mqrt_locker *locker, request_fn *send, const char *holder,
                         mqrt_rpc_fn *done)
{
    mqrt_lock_request request = request_for(locker->session->member, holder);
    MQRT_EACH (pq, locker->requested)
        MQRT_PUSH(request.queues, pq->name);
    send(&locker->rpc, mqrt_session_target(locker->session), &request, done);
    free(request.queues.at);
}

/* True if a test has left it locked. */
static bool is_locked_by_test(const mqrt_pq *pq)
{
    return pq->state == MQRT_PQ_UNOWNED && !pq->is_assigned && pq->lease.is_requested;
}

bool mqrt_locks_are_being_tested(const mqrt_session *session)
{
    if (session->locker && mqrt_session_is_joined(session) && !session->locker->backoff_ms)
        MQRT_EACH (pq, session->locker->tested)
            if (is_locked_by_test(pq))
                return true;
    return false;
}

/* A stop waits for the locks of tests. */
static void report_progress(mqrt_member *member)
{
    if (member->process->is_stopping)
        member->events->progressed(member);
}

static void succeed(mqrt_locker *locker)
{
    report_progress(locker->session->member);
    locker->backoff_ms = 0;
    MQRT_EACH (pq, locker->requested)
        mqrt_pq_mark(pq);
    mqrt_locks_schedule(locker->session);
}

static void stop_locking(mqrt_locker *locker, const mqrt_reply *reply)
{
    mqrt_session *session = locker->session;
    mqrt_log(session->member->env, MQRT_WARN,
             "%s: %s will not lock queues, so a hand-over may repeat messages: %s",
             session->member->name, session->broker->name, mqrt_reply_explain(reply));
    locker->is_unavailable = true;
    locker->tested.count = 0;
    MQRT_LIST_EACH (pq, session->queues, mqrt_pq, in_session) {
        mqrt_lock_forget(pq);
        mqrt_pq_mark(pq);
    }
}

/* Proxies may disagree on who is in a group, so behind one only the lock says who owns a queue. */
static bool may_skip_locks(const mqrt_member *member)
{
    return member->order == MQRT_UNORDERED && !mqrt_remoting_has_proxy(&member->client->remoting);
}

static void fail(mqrt_locker *locker, const mqrt_reply *reply, const char *action)
{
    mqrt_session *session = locker->session;
    const mqrt_member *member = session->member;
    report_progress(session->member);
    if (may_skip_locks(member) &&
        (reply->status == MQRT_REPLY_REFUSED || reply->status == MQRT_REPLY_UNSUPPORTED)) {
        stop_locking(locker, reply);
        return;
    }
    if (mqrt_session_is_joined(session))
        mqrt_log_failure(reply, "%s: cannot %s queues on %s", member->name, action,
                         session->broker->name);
    locker->pause_until_ms = member->env->now_ms + mqrt_backoff(&locker->backoff_ms);
    mqrt_locks_schedule(session);
}

/* ---- Locking ---- */

static bool wants_lock(const mqrt_pq *pq)
{
    return mqrt_lock_is_needed(pq) && pq->state != MQRT_PQ_RELEASING;
}

static void take_grant(mqrt_pq *pq, int64_t requested_ms)
{
    int64_t trust_ms = pq->member->order == MQRT_UNORDERED ? TRUST_MS : ORDERED_TRUST_MS;
    pq->lease = (mqrt_lease){
        .is_requested = true,
        .is_granted = true,
        .granted_ms = requested_ms,
        .trusted_until_ms = requested_ms + trust_ms,
        .request_at_ms = requested_ms + RENEWAL_INTERVAL_MS,
    };
}

/* A dead member's lock would have expired by now. */
static bool has_live_holder(const mqrt_pq *pq)
{
    return pq->member->members.ids.count > 1 &&
           pq->env->now_ms - pq->lease.refused_since_ms > EXPIRED_MS;
}

static void take_refusal(mqrt_pq *pq)
{
    int64_t now_ms = pq->env->now_ms;
    mqrt_lease *lease = &pq->lease;
    lease->is_lost = lease->is_granted;
    lease->is_requested = lease->is_granted = false;
    lease->trusted_until_ms = 0;
    if (!lease->refused_since_ms)
        lease->refused_since_ms = MQRT_MAX(now_ms, 1);
    if (lease->is_waived && has_live_holder(pq)) {
        lease->is_waived = false;
        lease->is_lost = true;
    }
    /* This makes a hand-over at most an eighth longer, and does not flood the broker's log. */
    lease->request_at_ms = now_ms + MQRT_CLAMP((now_ms - lease->refused_since_ms) / 8, 3, 1000);
    if (!lease->is_waived)
        pq->member->events->lock_refused(pq->member);
}

static int by_name(const void *name, const void *element)
{
    return mqrt_queue_compare(name, &(*(mqrt_pq *const *)element)->name);
}

static int by_queue(const void *a, const void *b)
{
    return by_name(&(*(mqrt_pq *const *)a)->name, b);
}

typedef void result_fn(mqrt_pq *pq, bool is_granted, int64_t requested_ms);

static void send_lock_request(mqrt_locker *locker, mqrt_rpc_fn *done)
{
    MQRT_EACH (pq, locker->requested)
        pq->lease.is_requested = true;
    qsort(locker->requested.at, locker->requested.count, sizeof(mqrt_pq *), by_queue);
    send_request(locker, mqrt_rpc_lock, locker->session->member->client->id, done);
}

static void read_lock_reply(mqrt_locker *locker, const mqrt_reply *reply, result_fn *take_result)
{
    const mqrt_pqs *requested = &locker->requested;
    if (reply->status != MQRT_REPLY_OK) {
        fail(locker, reply, "lock");
        return;
    }
    bool *is_granted = mqrt_alloc(requested->count * sizeof *is_granted);
    MQRT_EACH (name, reply->lock->granted) {
        mqrt_pq **found =
            bsearch(&name, requested->at, requested->count, sizeof(mqrt_pq *), by_name);
        if (found)
            is_granted[found - requested->at] = true;
    }
    for (size_t i = 0; i < requested->count; i++)
        take_result(requested->at[i], is_granted[i], reply->sent_ms);
    free(is_granted);
    succeed(locker);
}

static void take_lock_result(mqrt_pq *pq, bool is_granted, int64_t requested_ms)
{
    if (pq->state == MQRT_PQ_UNOWNED)
        return;
    if (is_granted)
        take_grant(pq, requested_ms);
    else
        take_refusal(pq);
}

static void on_locked(mqrt_rpc *rpc, mqrt_reply *reply)
{
    read_lock_reply(MQRT_OWNER(rpc, mqrt_locker, rpc), reply, take_lock_result);
}

/* Requests the locks that are due. If none is, sets the timer for the next, and returns false. */
static bool lock(mqrt_locker *locker)
{
    mqrt_session *session = locker->session;
    mqrt_env *env = session->member->env;
    int64_t next_ms = MQRT_NEVER;
    bool is_renewing = false;
    MQRT_LIST_EACH (pq, session->queues, mqrt_pq, in_session) {
        if (wants_lock(pq)) {
            next_ms = MQRT_MIN(next_ms, pq->lease.request_at_ms);
            is_renewing |= pq->lease.is_granted && pq->lease.request_at_ms <= env->now_ms;
        }
    }
    if (next_ms > env->now_ms) {
        if (next_ms != MQRT_NEVER)
            mqrt_within(env, &locker->timer, next_ms - env->now_ms, on_timer);
        return false;
    }

    MQRT_LIST_EACH (pq, session->queues, mqrt_pq, in_session)
        if (wants_lock(pq) &&
            (pq->lease.is_granted ? is_renewing : pq->lease.request_at_ms <= env->now_ms))
            MQRT_PUSH(locker->requested, pq);
    send_lock_request(locker, on_locked);
    return true;
}

bool mqrt_locks_reclaim(mqrt_session *session, mqrt_rpc *rpc, mqrt_rpc_fn *done)
{
    mqrt_lock_request request = request_for(session->member, session->member->client->id);
    MQRT_LIST_EACH (pq, session->queues, mqrt_pq, in_session)
        if (wants_lock(pq) && pq->lease.is_granted)
            MQRT_PUSH(request.queues, pq->name);
    if (request.queues.count)
        mqrt_rpc_lock(rpc, mqrt_session_target(session), &request, done);
    free(request.queues.at);
    return request.queues.count > 0;
}

/* ---- Testing whether a queue has a holder ---- */

void mqrt_lock_test(mqrt_pq *pq)
{
    if (!pq->lease.wants_test)
        MQRT_PUSH(locker_of(pq->session)->untested, pq);
    pq->lease.wants_test = true;
    mqrt_locks_schedule(pq->session);
}

static void take_test_result(mqrt_pq *pq, bool is_granted, int64_t requested_ms)
{
    (void)requested_ms;
    if (!is_locked_by_test(pq))
        return;
    pq->lease.is_requested = is_granted;
    pq->member->events->lock_tested(pq, is_granted);
}

static void on_tested(mqrt_rpc *rpc, mqrt_reply *reply)
{
    read_lock_reply(MQRT_OWNER(rpc, mqrt_locker, rpc), reply, take_test_result);
}

static void test(mqrt_locker *locker)
{
    MQRT_EACH (pq, locker->untested) {
        if (pq->lease.wants_test && pq->state == MQRT_PQ_UNOWNED &&
            !pq->member->process->is_stopping) {
            MQRT_PUSH(locker->requested, pq);
            MQRT_PUSH(locker->tested, pq);
        }
        pq->lease.wants_test = false;
    }
    locker->untested.count = 0;
    if (locker->requested.count)
        send_lock_request(locker, on_tested);
}

/* ---- Unlocking ---- */

static void on_unlocked(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_locker *locker = MQRT_OWNER(rpc, mqrt_locker, rpc);
    if (reply->status != MQRT_REPLY_OK) {
        fail(locker, reply, "unlock");
        return;
    }
    MQRT_EACH (pq, locker->requested)
        mqrt_lock_forget(pq);
    succeed(locker);
}

/* False if there is nothing to unlock. */
static bool unlock(mqrt_locker *locker)
{
    size_t kept = 0;
    MQRT_EACH (pq, locker->tested) {
        if (is_locked_by_test(pq)) {
            locker->tested.at[kept++] = pq;
            MQRT_PUSH(locker->requested, pq);
        }
    }
    locker->tested.count = kept;
    MQRT_LIST_EACH (pq, locker->session->queues, mqrt_pq, in_session)
        if (pq->state == MQRT_PQ_RELEASING)
            MQRT_PUSH(locker->requested, pq);
    if (locker->requested.count)
        send_request(locker, mqrt_rpc_unlock, locker->session->member->client->id, on_unlocked);
    return locker->requested.count > 0;
}

/* ---- Locks of departed members ---- */

static bool is_blocked(const mqrt_pq *pq)
{
    return pq->state == MQRT_PQ_WAITING && pq->lease.refused_since_ms;
}

static void on_evicted(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_locker *locker = MQRT_OWNER(rpc, mqrt_locker, rpc);
    if (reply->status != MQRT_REPLY_OK) {
        fail(locker, reply, "unlock");
        return;
    }
    MQRT_EACH (pq, locker->requested)
        pq->lease.request_at_ms = 0;
    succeed(locker);
}

/* Unlocks the blocked queues in the name of one departed member. False if none is left. */
static bool evict(mqrt_locker *locker)
{
    const mqrt_member_list *members = &locker->session->member->members;
    locker->evictions = MQRT_MIN(locker->evictions, members->departed.count);
    if (locker->evictions == 0)
        return false;
    const char *holder = members->departed.at[--locker->evictions].id;
    MQRT_LIST_EACH (pq, locker->session->queues, mqrt_pq, in_session)
        if (is_blocked(pq))
            MQRT_PUSH(locker->requested, pq);
    if (locker->requested.count == 0) {
        locker->evictions = 0;
        return false;
    }
    send_request(locker, mqrt_rpc_unlock, holder, on_evicted);
    return true;
}

void mqrt_locks_unblock(mqrt_session *session)
{
    const mqrt_member *member = session->member;
    if (!may_skip_locks(member))
        return;
    locker_of(session)->evictions = member->members.departed.count;
    mqrt_locks_schedule(session);
    if (member->members.ids.count > 1)
        return;
    MQRT_LIST_EACH (pq, session->queues, mqrt_pq, in_session) {
        if (is_blocked(pq)) {
            pq->lease.is_waived = true;
            mqrt_pq_mark(pq);
        }
    }
}

static void on_timer(mqrt_timer *timer)
{
    mqrt_locker *locker = MQRT_OWNER(timer, mqrt_locker, timer);
    if (mqrt_rpc_is_busy(&locker->rpc) || !mqrt_session_is_joined(locker->session))
        return;
    locker->requested.count = 0;
    if (!unlock(locker) && !evict(locker) && !lock(locker))
        test(locker);
}
