/* The second half of a rebalance, when a 5.x broker decides. It also says of each queue whether to
 * pull or to pop it. */
#include "core/group.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "core/session.h"

static void ask_next(mqrt_group *group);

static bool read_assignment(mqrt_subscribed_topic *subscription, const mqrt_json *list,
                            mqrt_pqs *taken)
{
    MQRT_JSON_EACH (item, list) {
        mqrt_queue queue;
        if (!mqrt_queue_read(mqrt_json_get(item, "messageQueue"), &queue))
            return false;
        /* The broker's view of the route may be ahead of ours. Our own change of it asks again. */
        mqrt_broker *broker = mqrt_broker_named(subscription->group->core, queue.broker);
        const mqrt_route_entry *entry = mqrt_route_find(subscription->route, broker);
        bool popped = mqrt_str_is(mqrt_str_of(mqrt_json_text(mqrt_json_get(item, "mode"))), "POP");
        if (entry && queue.id < entry->readable && queue.id >= (popped ? MQRT_EVERY_QUEUE : 0))
            MQRT_PUSH(*taken, mqrt_pq_of(subscription, broker, queue.id, popped));
    }
    return list && list->type == MQRT_JSON_ARRAY;
}

static void on_assignment(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_group *group = MQRT_OWNER(rpc, mqrt_group, rebalance.rpc);
    mqrt_subscribed_topic *subscription = group->rebalance.asking_about;
    mqrt_json *json = mqrt_reply_json(reply);
    mqrt_pqs taken = {0};
    if (read_assignment(subscription, mqrt_json_get(json, "messageQueueAssignments"), &taken)) {
        mqrt_rebalance_apply(subscription, &taken);
    } else {
        group->rebalance.unanswered = true;
        if (reply->code == MQRT_UNSUPPORTED)
            mqrt_group_refuse(group, "allocate = \"broker\" needs RocketMQ 5",
                              mqrt_reply_explain(reply));
        else if (reply->code != MQRT_SUCCESS)
            mqrt_complain(group->core, mqrt_reply_is_refusal(reply) ? MQRT_ERROR : MQRT_WARN,
                          "%s: cannot get the assignment of %s: %s", group->name,
                          subscription->route->topic, mqrt_reply_explain(reply));
    }
    free(taken.at);
    mqrt_json_free(json);
    ask_next(group);
}

/* Divides the group's retry queues as the broker's AVG would. They are always pulled, so the broker
 * has nothing to add, and under ACL 5.5 refuses the question to an account with the usual rights.
 */
static void divide_retries(mqrt_subscribed_topic *subscription)
{
    const mqrt_names *members = &subscription->group->rebalance.member_list.members;
    mqrt_pqs all = mqrt_rebalance_offer(subscription);
    for (size_t i = 0; i < members->count; i++) {
        if (strcmp(members->at[i], subscription->group->core->id) != 0)
            continue;
        size_t each = all.count / members->count, rest = all.count % members->count;
        mqrt_pqs taken = {0};
        for (size_t n = 0; n < each + (i < rest); n++)
            MQRT_PUSH(taken, all.at[i * each + MQRT_MIN(i, rest) + n]);
        mqrt_rebalance_apply(subscription, &taken);
        free(taken.at);
    }
    free(all.at);
}

static void ask_next(mqrt_group *group)
{
    mqrt_rebalance *rebalance = &group->rebalance;
    while (rebalance->next_subscription < group->subscriptions.count) {
        mqrt_subscribed_topic *subscription =
            group->subscriptions.at[rebalance->next_subscription++];
        mqrt_session *coordinator =
            subscription->subscribed ? mqrt_rebalance_coordinator(group, subscription) : NULL;
        if (!coordinator)
            continue;
        if (subscription->is_retry) {
            divide_retries(subscription);
            continue;
        }
        mqrt_buf body = {0};
        mqrt_json_write(&body, "{'topic':%s,'consumerGroup':%s,'clientId':%s,",
                        subscription->route->topic, group->name, group->core->id);
        mqrt_json_write(&body, "'strategyName':'AVG','messageModel':'CLUSTERING'}");
        rebalance->asking_about = subscription;
        mqrt_rpc_post(&rebalance->rpc, coordinator->peer, MQRT_REQ_ASSIGNMENT, &body,
                      on_assignment);
        return;
    }
    if (rebalance->unanswered)
        mqrt_rebalance_retry(rebalance);
    else
        mqrt_rebalance_end(rebalance, true);
}

void mqrt_assignment_begin(mqrt_group *group)
{
    group->rebalance.next_subscription = 0;
    group->rebalance.unanswered = false;
    ask_next(group);
}
