#include "core/rebalance/pop_retry.h"

#include "core/queue/requests.h"
#include "core/source/pop.h"
#include "remoting/pop.h"

/* A group named GROUP_TOPIC has a retry topic with the same name. The broker stores an offset there
 * for this group only after this group has popped, so that offset tells the two apart. A member
 * that lets the broker assign does not wait for it, since its group may pop at any time. */
typedef struct mqrt_pop_retry {
    mqrt_pq *pq;
    mqrt_rpc rpc;
    bool has_offset;
} mqrt_pop_retry;

static bool is_ours_to_pop(const mqrt_pq *pq)
{
    if (pq->subscription->route->missing)
        return false;
    MQRT_EACH (original, pq->subscription->parent->queues)
        if (original->is_assigned && original->source->has_offsets &&
            original->session == pq->session)
            return true;
    return false;
}

/* After a failure, the next rebalance asks again. */
static void on_offset(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_pop_retry *retry = MQRT_OWNER(rpc, mqrt_pop_retry, rpc);
    retry->has_offset = reply->status == MQRT_REPLY_OK;
    if (retry->has_offset)
        mqrt_pq_assign(retry->pq, is_ours_to_pop(retry->pq));
}

static void assign_queue(mqrt_pq *pq)
{
    if (!pq->pop_retry)
        pq->pop_retry = MQRT_NEW(mqrt_pop_retry);
    mqrt_pop_retry *retry = pq->pop_retry;
    retry->pq = pq;
    bool is_ours = is_ours_to_pop(pq);
    bool may_have_popped = retry->has_offset || mqrt_pq_config(pq)->broker_assigns;
    bool can_ask =
        mqrt_session_is_joined(pq->session) && mqrt_peer_supports_pop(mqrt_pq_broker(pq)->peer);
    if (is_ours && can_ask && !may_have_popped && !mqrt_rpc_is_busy(&retry->rpc))
        mqrt_pq_query_offset(&retry->rpc, pq, on_offset);
    mqrt_pq_assign(pq, is_ours && may_have_popped);
}

void mqrt_pop_retry_assign(mqrt_member *member)
{
    MQRT_EACH (subscription, member->subscriptions) {
        if (!subscription->parent)
            continue;
        MQRT_EACH (entry, subscription->route->entries)
            if (mqrt_route_find(subscription->parent->route, entry.broker))
                mqrt_pq_of(subscription, entry.broker, 0, &mqrt_pop_source);
        MQRT_EACH (pq, subscription->queues)
            assign_queue(pq);
    }
}

void mqrt_pop_retry_free(mqrt_pq *pq)
{
    if (pq->pop_retry)
        mqrt_rpc_cancel(&pq->pop_retry->rpc);
    free(pq->pop_retry);
}
