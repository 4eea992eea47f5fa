#include "core/leftovers.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "core/seat.h"

char *mqrt_leftovers_topic(const mqrt_feed *origin, char joint)
{
    return mqrt_format("%s%c%s", origin->group->retry_topic, joint, origin->route->topic);
}

static bool is_pulled_at(const mqrt_feed *feed, const mqrt_seat *seat)
{
    MQRT_EACH (pq, feed->queues)
        if (pq->wanted && !pq->popped && pq->seat == seat)
            return true;
    return false;
}

static bool is_ours_to_pop(const mqrt_pq *pq)
{
    return !pq->feed->route->missing && is_pulled_at(pq->feed->origin, pq->seat);
}

/* The next rebalance asks again after a failure. */
static void on_offset(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_pq *pq = MQRT_OWNER(rpc, mqrt_pq, leftovers.rpc);
    pq->leftovers.has_offset = reply->code == MQRT_SUCCESS;
    if (pq->leftovers.has_offset)
        mqrt_pq_want(pq, is_ours_to_pop(pq));
}

static void review_queue(mqrt_pq *pq)
{
    mqrt_leftovers *leftovers = &pq->leftovers;
    bool is_ours = is_ours_to_pop(pq);
    bool may_have_popped = leftovers->has_offset || pq->group->tuning.broker_assigns;
    bool can_ask =
        mqrt_seat_is_joined(pq->seat) && pq->seat->broker->peer->version >= MQRT_VERSION_5;
    if (is_ours && can_ask && !may_have_popped && !mqrt_rpc_is_busy(&leftovers->rpc))
        mqrt_offset_query(&leftovers->rpc, pq, on_offset);
    mqrt_pq_want(pq, is_ours && may_have_popped);
}

static void review(mqrt_feed *feed)
{
    MQRT_EACH (entry, feed->route->entries)
        if (mqrt_route_find(feed->origin->route, entry.broker))
            mqrt_pq_of(feed, entry.broker, 0, true);
    MQRT_EACH (pq, feed->queues)
        review_queue(pq);
}

void mqrt_leftovers_review(mqrt_group *group)
{
    MQRT_EACH (feed, group->feeds)
        if (feed->origin)
            review(feed);
}

bool mqrt_is_leftover(const mqrt_record *record)
{
    return mqrt_properties_get(record->properties, "1ST_POP_TIME").at ||
           !mqrt_properties_get(record->properties, "RETRY_TOPIC").at;
}
