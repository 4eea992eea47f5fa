#include "core/pop_retry.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "core/session.h"

char *mqrt_pop_retry_topic(const mqrt_subscribed_topic *origin, char separator)
{
    return mqrt_format("%s%c%s", origin->group->retry_topic, separator, origin->route->topic);
}

static bool is_pulled_at(const mqrt_subscribed_topic *subscription, const mqrt_session *session)
{
    MQRT_EACH (pq, subscription->queues)
        if (pq->wanted && !pq->popped && pq->session == session)
            return true;
    return false;
}

static bool is_ours_to_pop(const mqrt_pq *pq)
{
    return !pq->subscription->route->missing && is_pulled_at(pq->subscription->origin, pq->session);
}

/* The next rebalance asks again after a failure. */
static void on_offset(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_pq *pq = MQRT_OWNER(rpc, mqrt_pq, pop_retry.rpc);
    pq->pop_retry.has_offset = reply->code == MQRT_SUCCESS;
    if (pq->pop_retry.has_offset)
        mqrt_pq_want(pq, is_ours_to_pop(pq));
}

static void review_queue(mqrt_pq *pq)
{
    mqrt_pop_retry *pop_retry = &pq->pop_retry;
    bool is_ours = is_ours_to_pop(pq);
    bool may_have_popped = pop_retry->has_offset || pq->group->tuning.broker_assigns;
    bool can_ask =
        mqrt_session_is_joined(pq->session) && pq->session->broker->peer->version >= MQRT_VERSION_5;
    if (is_ours && can_ask && !may_have_popped && !mqrt_rpc_is_busy(&pop_retry->rpc))
        mqrt_offset_query(&pop_retry->rpc, pq, on_offset);
    mqrt_pq_want(pq, is_ours && may_have_popped);
}

static void review(mqrt_subscribed_topic *subscription)
{
    MQRT_EACH (entry, subscription->route->entries)
        if (mqrt_route_find(subscription->origin->route, entry.broker))
            mqrt_pq_of(subscription, entry.broker, 0, true);
    MQRT_EACH (pq, subscription->queues)
        review_queue(pq);
}

void mqrt_pop_retry_assign(mqrt_group *group)
{
    MQRT_EACH (subscription, group->subscriptions)
        if (subscription->origin)
            review(subscription);
}

bool mqrt_is_pop_retry(const mqrt_record *record)
{
    return mqrt_properties_get(record->properties, "1ST_POP_TIME").at ||
           !mqrt_properties_get(record->properties, "RETRY_TOPIC").at;
}
