#include "core/offsets/committer.h"

#include "core/offsets/offset_store.h"

/* A crash repeats the messages that finished within about this time. */
enum { COMMIT_DELAY_MS = 40 };

static bool has_offset_to_store(const mqrt_pq *pq)
{
    return mqrt_pq_has_offset(pq) && pq->member->offset_store->save;
}

bool mqrt_commit_is_behind(const mqrt_pq *pq)
{
    return has_offset_to_store(pq) && mqrt_pq_commit_point(pq) != pq->stored_offset;
}

static bool is_due(const mqrt_pq *pq)
{
    return mqrt_commit_is_behind(pq) ||
           (pq->own.committer->is_uncertain && has_offset_to_store(pq));
}

bool mqrt_commit_is_settled(const mqrt_pq *pq)
{
    /* A stop does not wait for an unreachable broker only to repeat the same offset. */
    if (pq->member->process->is_stopping && mqrt_session_is_joining(pq->session))
        return !mqrt_commit_is_behind(pq);
    return !is_due(pq) && !pq->own.committer->is_saving;
}

static void on_round(mqrt_timer *timer)
{
    mqrt_commit_round *round = MQRT_OWNER(timer, mqrt_commit_round, timer);
    while (round->due.first) {
        mqrt_pq *pq = MQRT_OWNER(mqrt_list_shift(&round->due), mqrt_committer, due)->pq;
        if (is_due(pq))
            pq->member->offset_store->save(pq);
    }
}

void mqrt_commit_schedule(mqrt_pq *pq)
{
    mqrt_committer *committer = pq->own.committer;
    bool is_last = pq->state == MQRT_PQ_COMMITTING;
    if ((committer->due.list && !is_last) || committer->is_saving || !is_due(pq))
        return;
    mqrt_commit_round *round = pq->member->commit_round;
    if (!committer->due.list)
        mqrt_list_append(&round->due, &committer->due);
    /* Until a queue has a local offset, a restart would treat it as new. */
    bool is_first = pq->stored_offset < 0 && !pq->member->offset_store->is_shared;
    int64_t delay_ms = MQRT_MAX(is_last || is_first ? 0 : COMMIT_DELAY_MS, committer->backoff_ms);
    mqrt_within(pq->env, &round->timer, delay_ms, on_round);
}

void mqrt_commit_repeat(mqrt_pq *pq)
{
    pq->own.committer->is_uncertain = true;
}

int64_t mqrt_commit_begin(mqrt_pq *pq)
{
    mqrt_committer *committer = pq->own.committer;
    committer->is_saving = true;
    committer->is_uncertain = false;
    return committer->saving_offset = mqrt_pq_commit_point(pq);
}

void mqrt_commit_end(mqrt_pq *pq, bool is_stored)
{
    mqrt_committer *committer = pq->own.committer;
    committer->is_saving = false;
    if (is_stored) {
        pq->stored_offset = committer->saving_offset;
        committer->backoff_ms = 0;
    } else {
        committer->is_uncertain = true;
        mqrt_backoff(&committer->backoff_ms);
    }
    mqrt_pq_mark(pq);
}

void mqrt_commit_resume(mqrt_pq *pq, int64_t pause_ms)
{
    pq->own.committer->backoff_ms = pause_ms;
    mqrt_commit_schedule(pq);
}

void mqrt_commit_open(mqrt_pq *pq)
{
    pq->own.committer = MQRT_NEW(mqrt_committer);
    pq->own.committer->pq = pq;
}

void mqrt_commit_close(mqrt_pq *pq)
{
    const mqrt_offset_store *store = pq->member->offset_store;
    mqrt_rpc_cancel(&pq->own.committer->rpc);
    mqrt_list_remove(&pq->own.committer->due);
    if (store->close)
        store->close(pq);
    free(pq->own.committer);
    if (store->is_shared)
        pq->stored_offset = MQRT_OFFSET_NONE;
}
