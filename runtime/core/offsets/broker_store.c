/* Offsets on the broker, for clustering groups. */
#include "core/offsets/committer.h"
#include "core/offsets/offset_store.h"
#include "core/queue/lock.h"
#include "core/source/log_check.h"

/* A broker loses some of a topic's first commits if they come in parallel, so one goes alone. */
typedef struct first_commit {
    const mqrt_subscription *subscription;
    bool is_done; /* The broker has an offset of the group for the topic. */
    const mqrt_pq *in_flight;
} first_commit;

typedef struct mqrt_first_commits {
    MQRT_VEC(first_commit) topics;
} mqrt_first_commits;

/* Valid until the next call. */
static first_commit *first_commit_of(const mqrt_pq *pq)
{
    if (!pq->session->first_commits)
        pq->session->first_commits = MQRT_NEW(mqrt_first_commits);
    mqrt_first_commits *all = pq->session->first_commits;
    for (size_t i = 0; i < all->topics.count; i++)
        if (all->topics.at[i].subscription == pq->subscription)
            return &all->topics.at[i];
    MQRT_PUSH(all->topics, (first_commit){.subscription = pq->subscription});
    return &all->topics.at[all->topics.count - 1];
}

void mqrt_broker_offsets_forget(mqrt_session *session)
{
    if (session->first_commits)
        free(session->first_commits->topics.at);
    free(session->first_commits);
    session->first_commits = NULL;
}

/* Lets the commits go that were waiting for this one. If it failed they share its pause. Otherwise
 * they would take turns at failing, with no pause at all. */
static void end_first_commit(mqrt_pq *pq, int64_t pause_ms)
{
    first_commit *first = first_commit_of(pq);
    if (first->in_flight != pq)
        return;
    first->in_flight = NULL;
    MQRT_LIST_EACH (other, pq->session->queues, mqrt_pq, in_session)
        if (other != pq && other->subscription == pq->subscription)
            mqrt_commit_resume(other, pause_ms);
}

static void on_committed(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_committer *committer = MQRT_OWNER(rpc, mqrt_committer, rpc);
    mqrt_pq *pq = committer->pq;
    mqrt_commit_end(pq, reply->status == MQRT_REPLY_OK);
    if (reply->status == MQRT_REPLY_OK) {
        first_commit_of(pq)->is_done = true;
    } else {
        mqrt_pq_note_failure(pq, reply);
        if (mqrt_session_is_joined(pq->session))
            mqrt_log_failure(reply, "%s: cannot commit %s", pq->member->name, pq->name.topic);
    }
    end_first_commit(pq, committer->backoff_ms);
}

static void save(mqrt_pq *pq)
{
    /* Without the lock, the commit could undo a commit of the new owner. */
    if (!mqrt_session_is_joined(pq->session) || !mqrt_lock_allows_work(pq) ||
        !mqrt_log_check_allows_commit(pq->own.log_check))
        return;
    first_commit *first = first_commit_of(pq);
    if (!first->is_done) {
        if (first->in_flight)
            return;
        first->in_flight = pq;
    }
    mqrt_pq_send_commit(&pq->own.committer->rpc, pq, mqrt_commit_begin(pq), on_committed);
}

static void close_queue(mqrt_pq *pq)
{
    end_first_commit(pq, 0);
}

static void on_offset(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_offset_load *request = MQRT_OWNER(rpc, mqrt_offset_load, rpc);
    int64_t offset = mqrt_pq_queried_offset(request->pq, reply);
    if (offset == 0 && reply->offset->zero_is_ambiguous)
        offset = MQRT_OFFSET_ZERO_OR_NONE;
    if (offset >= 0)
        first_commit_of(request->pq)->is_done = true;
    request->done(request, offset);
}

static void load(mqrt_offset_load *request)
{
    mqrt_pq_query_offset(&request->rpc, request->pq, on_offset);
}

const mqrt_offset_store mqrt_broker_offset_store = {
    .is_shared = true, .load = load, .save = save, .close = close_queue};
