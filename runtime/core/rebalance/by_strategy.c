/* The second half of a rebalance, when the script's strategy decides. */
#include "core/rebalance/rebalance.h"
#include "core/source/pull.h"

/* The process queues behind one mqrt_topic_allocation. */
typedef struct candidates {
    mqrt_subscription *subscription;
    mqrt_pqs pqs;
} candidates;

/* It has copies of everything, since the policy worker reads it without the core's lock. */
typedef struct allocation_request {
    mqrt_queued_job queued;
    mqrt_allocation allocation;
    mqrt_names members;
    MQRT_VEC(mqrt_topic_allocation) topics;
    MQRT_VEC(candidates) candidates;
} allocation_request;

static void release(mqrt_queued_job *queued)
{
    allocation_request *request = MQRT_OWNER(queued, allocation_request, queued);
    MQRT_EACH (topic, request->topics) {
        free((void *)topic.queues);
        free(topic.taken);
    }
    MQRT_EACH (each, request->candidates)
        free(each.pqs.at);
    mqrt_names_deinit(&request->members);
    free(request->topics.at);
    free(request->candidates.at);
    free(request);
}

static void apply(mqrt_rebalance *rebalance, const mqrt_topic_allocation *topic, candidates *from)
{
    size_t kept = 0;
    for (size_t i = 0; i < topic->queue_count; i++)
        if (topic->taken[i])
            from->pqs.at[kept++] = from->pqs.at[i];
    from->pqs.count = kept;
    mqrt_rebalance_apply(rebalance, from->subscription, &from->pqs);
}

static void on_answer(mqrt_queued_job *queued, bool in_time)
{
    allocation_request *request = MQRT_OWNER(queued, allocation_request, queued);
    mqrt_rebalance *rebalance = queued->requester;
    if (!in_time) {
        mqrt_log_throttled(rebalance->member->env, MQRT_ERROR,
                           "%s: the strategy gave no answer within %d s, so keeping the queues",
                           rebalance->member->name, MQRT_POLICY_TIMEOUT_MS / 1000);
        mqrt_rebalance_end(rebalance, false);
        return;
    }
    bool is_complete = true;
    for (size_t i = 0; i < request->topics.count; i++) {
        if (request->topics.at[i].answered)
            apply(rebalance, &request->topics.at[i], &request->candidates.at[i]);
        else
            is_complete = false;
    }
    if (request->allocation.again_epoch_ms > 0)
        mqrt_rebalance_at(rebalance, request->allocation.again_epoch_ms);
    mqrt_rebalance_end(rebalance, is_complete);
}

static void add_topic(allocation_request *request, mqrt_subscription *subscription, mqrt_pqs pqs)
{
    mqrt_queue *queues = mqrt_alloc(pqs.count * sizeof *queues);
    for (size_t i = 0; i < pqs.count; i++)
        queues[i] = pqs.at[i]->name;
    MQRT_PUSH(request->candidates, (candidates){subscription, pqs});
    MQRT_PUSH(request->topics,
              (mqrt_topic_allocation){.topic = subscription->route->topic,
                                      .is_retry = subscription->is_retry,
                                      .queues = queues,
                                      .queue_count = pqs.count,
                                      .taken = mqrt_alloc(pqs.count * sizeof(bool))});
}

void mqrt_rebalance_ask_strategy(mqrt_rebalance *rebalance)
{
    const mqrt_member *member = rebalance->member;
    allocation_request *request = MQRT_NEW(allocation_request);
    MQRT_EACH (id, member->members.ids)
        MQRT_PUSH(request->members, mqrt_strdup(id));
    MQRT_EACH (subscription, member->subscriptions) {
        if (!subscription->is_active)
            continue;
        mqrt_pqs pqs = mqrt_pqs_in_route(subscription, &mqrt_pull_source);
        if (pqs.count)
            add_topic(request, subscription, pqs);
        else
            mqrt_rebalance_apply(rebalance, subscription, &pqs);
    }

    request->allocation = (mqrt_allocation){
        .group = member->name,
        .me = member->client->id,
        .members = (const char *const *)request->members.at,
        .member_count = request->members.count,
        .topics = request->topics.at,
        .topic_count = request->topics.count,
    };
    request->queued = (mqrt_queued_job){
        .job = {.kind = MQRT_JOB_ALLOCATE,
                .group_index = member->index,
                .allocation = &request->allocation},
        .answered = on_answer,
        .release = release,
        .requester = rebalance,
    };
    rebalance->round.strategy_job = &request->queued;
    mqrt_job_queue_add(&member->process->policy_jobs, &request->queued);
}
