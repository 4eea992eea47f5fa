/* The second half of a rebalance, when the script's strategy decides. */
#include "core/group.h"
#include "core/process_queue.h"
#include "core/route.h"

/* What a share was made from. */
typedef struct offer {
    mqrt_subscribed_topic *subscription;
    mqrt_pqs pqs;
} offer;

/* A snapshot, since the policy worker reads it while the group moves on. */
typedef struct allocation_request {
    mqrt_queued_job queued_job;
    mqrt_allocation allocation;
    mqrt_names members;
    MQRT_VEC(mqrt_share) shares;
    MQRT_VEC(offer) offers;
} allocation_request;

static void release(mqrt_queued_job *queued_job)
{
    allocation_request *asked = MQRT_OWNER(queued_job, allocation_request, queued_job);
    MQRT_EACH (share, asked->shares) {
        free((void *)share.queues);
        free(share.taken);
    }
    MQRT_EACH (offered, asked->offers)
        free(offered.pqs.at);
    mqrt_names_deinit(&asked->members);
    free(asked->shares.at);
    free(asked->offers.at);
    free(asked);
}

static void apply(const mqrt_share *share, offer *offered)
{
    size_t kept = 0;
    for (size_t i = 0; i < share->queue_count; i++)
        if (share->taken[i])
            offered->pqs.at[kept++] = offered->pqs.at[i];
    offered->pqs.count = kept;
    mqrt_rebalance_apply(offered->subscription, &offered->pqs);
}

static void on_answer(mqrt_queued_job *queued_job, bool in_time)
{
    allocation_request *asked = MQRT_OWNER(queued_job, allocation_request, queued_job);
    mqrt_group *group = queued_job->asker;
    group->rebalance.queued_job = NULL;
    if (!in_time) {
        mqrt_complain(group->core, MQRT_ERROR,
                      "%s: the strategy gave no answer within %d s, so keeping the queues",
                      group->name, MQRT_POLICY_TIMEOUT_MS / 1000);
        mqrt_rebalance_end(&group->rebalance, false);
        return;
    }
    bool complete = true;
    for (size_t i = 0; i < asked->shares.count; i++) {
        if (asked->shares.at[i].answered)
            apply(&asked->shares.at[i], &asked->offers.at[i]);
        else
            complete = false;
    }
    if (asked->allocation.again_epoch_ms > 0)
        mqrt_rebalance_at(&group->rebalance, asked->allocation.again_epoch_ms);
    mqrt_rebalance_end(&group->rebalance, complete);
}

static void add_share(allocation_request *asked, mqrt_subscribed_topic *subscription)
{
    mqrt_pqs pqs = mqrt_rebalance_offer(subscription);
    if (pqs.count == 0) {
        mqrt_rebalance_apply(subscription, &pqs);
        return;
    }
    mqrt_queue *queues = mqrt_alloc(pqs.count * sizeof *queues);
    for (size_t i = 0; i < pqs.count; i++)
        queues[i] = pqs.at[i]->name;
    MQRT_PUSH(asked->offers, (offer){subscription, pqs});
    MQRT_PUSH(asked->shares, (mqrt_share){.topic = subscription->route->topic,
                                          .is_retry = subscription->is_retry,
                                          .queues = queues,
                                          .queue_count = pqs.count,
                                          .taken = mqrt_alloc(pqs.count * sizeof(bool))});
}

void mqrt_allocation_begin(mqrt_group *group)
{
    allocation_request *asked = MQRT_NEW(allocation_request);
    MQRT_EACH (id, group->rebalance.member_list.members)
        MQRT_PUSH(asked->members, mqrt_strdup(id));
    MQRT_EACH (subscription, group->subscriptions)
        if (subscription->subscribed)
            add_share(asked, subscription);

    asked->allocation = (mqrt_allocation){
        .group = group->name,
        .me = group->core->id,
        .members = (const char *const *)asked->members.at,
        .member_count = asked->members.count,
        .shares = asked->shares.at,
        .share_count = asked->shares.count,
    };
    asked->queued_job = (mqrt_queued_job){
        .job = {.kind = MQRT_JOB_ALLOCATE,
                .group_index = group->index,
                .allocation = &asked->allocation},
        .answered = on_answer,
        .release = release,
        .asker = group,
    };
    group->rebalance.queued_job = &asked->queued_job;
    mqrt_job_queue_add(group->core->job_queue, &asked->queued_job);
}
