#include "core/access.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "core/session.h"

void mqrt_access_free(mqrt_access *access)
{
    free(access->refusal);
    free(access);
}

static mqrt_access *find(const mqrt_session *session, const mqrt_subscribed_topic *subscription)
{
    MQRT_EACH (access, session->accesses)
        if (access->subscription == subscription || access->subscription == subscription->origin)
            return access;
    return NULL;
}

const mqrt_access *mqrt_access_to(const mqrt_session *session,
                                  const mqrt_subscribed_topic *subscription)
{
    return find(session, subscription);
}

const char *mqrt_access_setting(const mqrt_reply *reply)
{
    /* RocketMQ 4 tells these apart only in the remark. The first match counts. */
    static const struct {
        const char *start, *part, *setting;
    } settings[] = {
        {"subscription group no permission", "", "the group has consumeEnable=false"},
        {"the ", "by broadcast way", "the group has consumeBroadcastEnable=false"},
        {"the ", "is forbidden for topic", "an operator has banned the group from this topic"},
        {"the topic[", "is forbidden", "the topic's permission does not allow reading"},
        {"the broker[", "is forbidden", "brokerPermission does not allow reading"},
    };
    for (size_t i = 0; reply->code == MQRT_NO_PERMISSION && i < MQRT_COUNT(settings); i++)
        if (mqrt_str_starts(reply->frame->remark, settings[i].start) &&
            (!*settings[i].part || mqrt_str_has(reply->frame->remark, settings[i].part)))
            return settings[i].setting;
    return NULL;
}

static void refuse(mqrt_access *access, const char *setting)
{
    mqrt_group *group = access->session->group;
    if (!access->refusal)
        access->refused_since_ms = group->core->now_ms;
    free(access->refusal);
    access->refusal =
        mqrt_format("%s does not let the group read %s: %s", access->session->broker->name,
                    access->subscription->route->topic, setting);
    mqrt_complain(group->core, MQRT_ERROR, "%s: %s; waiting until that changes", group->name,
                  access->refusal);
}

static void allow(mqrt_access *access)
{
    mqrt_group *group = access->session->group;
    if (access->refusal)
        mqrt_say(group->core, MQRT_INFO, "%s: %s lets the group read %s again", group->name,
                 access->session->broker->name, access->subscription->route->topic);
    free(access->refusal);
    access->refusal = NULL;
}

/* Any other failure is for the real pulls to meet and to report. */
static void on_reply(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_access *access = MQRT_OWNER(rpc, mqrt_access, rpc);
    const char *setting = mqrt_access_setting(reply);
    if (setting)
        refuse(access, setting);
    else if (reply->code == MQRT_OLD_SUBSCRIPTION || reply->code == MQRT_NO_SUBSCRIPTION)
        allow(access);
    access->checked = true;

    MQRT_LIST_EACH (pq, access->session->held, mqrt_pq, in_session) {
        if (mqrt_access_to(pq->session, pq->subscription) != access)
            continue;
        if (setting) {
            mqrt_fetcher_abandon(&pq->fetcher);
            mqrt_fetcher_set_at_end(&pq->fetcher, pq->fetcher.at_bound);
        }
        mqrt_pq_step(pq);
    }
}

bool mqrt_access_is_check(const mqrt_rpc *rpc)
{
    return rpc->done == on_reply;
}

static void ask(mqrt_access *access)
{
    const mqrt_session *session = access->session;
    mqrt_frame request = {.code = MQRT_REQ_PULL};
    mqrt_frame_set(&request, "consumerGroup", session->group->name);
    mqrt_frame_set(&request, "topic", access->subscription->route->topic);
    mqrt_frame_set_int(&request, "queueId", 0);
    mqrt_frame_set_int(&request, "queueOffset", INT64_MAX);
    mqrt_frame_set_int(&request, "maxMsgNums", 1);
    mqrt_frame_set_int(&request, "sysFlag", 0);
    mqrt_frame_set_int(&request, "commitOffset", 0);
    mqrt_frame_set_int(&request, "suspendTimeoutMillis", 0);
    mqrt_frame_set_int(&request, "subVersion", INT64_MAX);
    mqrt_rpc_send(&access->rpc, session->peer, &request, MQRT_RPC_TIMEOUT_MS, on_reply);
}

bool mqrt_access_allows(mqrt_session *session, const mqrt_subscribed_topic *subscription)
{
    if (session->group->mode == MQRT_PEEK)
        return true;
    mqrt_access *access = find(session, subscription);
    if (!access) {
        access = MQRT_NEW(mqrt_access);
        access->session = session;
        access->subscription = subscription->origin ? subscription->origin : subscription;
        MQRT_PUSH(session->accesses, access);
        ask(access);
    }
    return access->checked && !access->refusal;
}

static bool is_in_use(const mqrt_access *access)
{
    MQRT_LIST_EACH (pq, access->session->held, mqrt_pq, in_session)
        if (pq->subscription == access->subscription)
            return true;
    return access->refusal && access->subscription->subscribed;
}

void mqrt_access_renew(mqrt_session *session)
{
    MQRT_EACH (access, session->accesses)
        if (mqrt_session_is_joined(session) && !mqrt_rpc_is_busy(&access->rpc) && is_in_use(access))
            ask(access);
}
