#include "core/commit.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "core/session.h"

/* A crash repeats what finished within about this long. */
enum { COMMIT_DELAY_MS = 40 };

static void on_round(mqrt_timer *timer);

int64_t mqrt_commit_point(const mqrt_pq *pq)
{
    const mqrt_slot *head = mqrt_window_head(&pq->window);
    int64_t point = head ? head->place : pq->window.end;
    if (pq->log_check.state == MQRT_LOG_GOING_BACK)
        point = MQRT_MIN(point, pq->log_check.back_to);
    MQRT_LIST_EACH (hold, pq->ordering.uncommitted, mqrt_uncommitted, in_ordering)
        point = MQRT_MIN(point, hold->offset);
    return point;
}

static bool has_offset(const mqrt_pq *pq)
{
    return pq->has_start && !pq->popped && pq->group->mode != MQRT_PEEK;
}

bool mqrt_commit_is_behind(const mqrt_pq *pq)
{
    return has_offset(pq) && mqrt_commit_point(pq) != pq->committer.stored;
}

static bool is_due(const mqrt_pq *pq)
{
    return mqrt_commit_is_behind(pq) || (pq->committer.is_uncertain && has_offset(pq));
}

bool mqrt_commit_is_settled(const mqrt_pq *pq)
{
    /* A stop does not wait for a broker that is away merely to tell it the same again. */
    if (pq->group->core->stopping && mqrt_session_is_away(pq->session))
        return !mqrt_commit_is_behind(pq);
    return !is_due(pq) && !mqrt_rpc_is_busy(&pq->committer.rpc);
}

void mqrt_commit_repeat(mqrt_pq *pq)
{
    pq->committer.is_uncertain = true;
}

void mqrt_commit_schedule(mqrt_pq *pq)
{
    mqrt_commit_round *round = &pq->group->commits;
    mqrt_committer *committer = &pq->committer;
    bool is_last = pq->state == MQRT_PQ_COMMITTING;
    if ((committer->due.list && !is_last) || mqrt_rpc_is_busy(&committer->rpc) || !is_due(pq))
        return;
    if (!committer->due.list)
        mqrt_list_append(&round->due, &committer->due);
    /* Until a broadcast queue has an offset, a restart would take it for new. */
    bool is_first = committer->stored < 0 && !mqrt_group_is_clustered(pq->group);
    int64_t delay_ms = MQRT_MAX(is_last || is_first ? 0 : COMMIT_DELAY_MS, committer->backoff_ms);
    mqrt_within(pq->group->core, &round->timer, delay_ms, on_round);
}

/* Valid until the next call. */
static mqrt_first_commit *first_commit_of(mqrt_session *session,
                                          const mqrt_subscribed_topic *subscription)
{
    for (size_t i = 0; i < session->first_commits.count; i++)
        if (session->first_commits.at[i].subscription == subscription)
            return &session->first_commits.at[i];
    MQRT_PUSH(session->first_commits, (mqrt_first_commit){.subscription = subscription});
    return &session->first_commits.at[session->first_commits.count - 1];
}

void mqrt_first_commit_done(mqrt_session *session, const mqrt_subscribed_topic *subscription)
{
    first_commit_of(session, subscription)->is_done = true;
}

/* Lets the commits go that were waiting for this one to go alone. If it failed they share its
 * pause, or they would take turns at failing without any. */
static void end_first_commit(mqrt_pq *pq)
{
    mqrt_first_commit *first_commit = first_commit_of(pq->session, pq->subscription);
    if (first_commit->trying != pq)
        return;
    first_commit->trying = NULL;
    MQRT_LIST_EACH (other, pq->session->held, mqrt_pq, in_session) {
        if (other != pq && other->subscription == pq->subscription) {
            other->committer.backoff_ms = pq->committer.backoff_ms;
            mqrt_commit_schedule(other);
        }
    }
}

void mqrt_commit_cancel(mqrt_pq *pq)
{
    mqrt_committer *committer = &pq->committer;
    mqrt_rpc_cancel(&committer->rpc);
    mqrt_list_remove(&committer->due);
    committer->backoff_ms = 0;
    end_first_commit(pq);
}

static void on_committed(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_pq *pq = MQRT_OWNER(rpc, mqrt_pq, committer.rpc);
    mqrt_committer *committer = &pq->committer;
    if (reply->code == MQRT_SUCCESS) {
        committer->stored = committer->sending;
        committer->backoff_ms = 0;
        mqrt_first_commit_done(pq->session, pq->subscription);
    } else {
        committer->is_uncertain = true;
        mqrt_log_check_on_failure(pq, reply);
        mqrt_backoff(&committer->backoff_ms);
        if (mqrt_session_is_joined(pq->session))
            mqrt_complain(pq->group->core, MQRT_WARN,
                          "%s: cannot commit %s, and will try again: %s", pq->group->name,
                          pq->name.topic, mqrt_reply_explain(reply));
    }
    end_first_commit(pq);
    mqrt_pq_step(pq);
}

void mqrt_commit_send(mqrt_rpc *rpc, const mqrt_pq *pq, int64_t offset, mqrt_rpc_fn *done)
{
    mqrt_frame request = {.code = MQRT_REQ_COMMIT};
    mqrt_pq_address(pq, &request);
    mqrt_frame_set_int(&request, "commitOffset", offset);
    mqrt_rpc_send(rpc, pq->session->broker->peer, &request, MQRT_RPC_TIMEOUT_MS, done);
}

static void commit_to_broker(mqrt_pq *pq)
{
    mqrt_session *session = pq->session;
    /* Without the lock, the commit could undo a new owner's. Getting it back steps the queue. */
    if (!mqrt_session_is_joined(session) || !mqrt_lock_is_held(pq) ||
        !mqrt_log_check_allows_commit(pq))
        return;
    mqrt_first_commit *first_commit = first_commit_of(session, pq->subscription);
    if (!first_commit->is_done) {
        if (first_commit->trying)
            return;
        first_commit->trying = pq;
    }
    pq->committer.sending = mqrt_commit_point(pq);
    pq->committer.is_uncertain = false;
    mqrt_commit_send(&pq->committer.rpc, pq, pq->committer.sending, on_committed);
}

static void commit_locally(mqrt_pq *pq)
{
    pq->committer.stored = mqrt_commit_point(pq);
    pq->committer.is_uncertain = false;
    mqrt_announce(pq->group->core, MQRT_NEWS_OFFSETS);
    mqrt_pq_step(pq);
}

static void on_round(mqrt_timer *timer)
{
    mqrt_commit_round *round = MQRT_OWNER(timer, mqrt_commit_round, timer);
    while (round->due.first) {
        mqrt_pq *pq = MQRT_LINKED(mqrt_list_shift(&round->due), mqrt_pq, committer.due);
        if (!is_due(pq))
            continue;
        if (mqrt_group_is_clustered(pq->group))
            commit_to_broker(pq);
        else
            commit_locally(pq);
    }
}
