#include "core/access.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "core/seat.h"

void mqrt_access_free(mqrt_access *access)
{
    free(access->refusal);
    free(access);
}

static mqrt_access *find(const mqrt_seat *seat, const mqrt_feed *feed)
{
    MQRT_EACH (access, seat->accesses)
        if (access->feed == feed || access->feed == feed->origin)
            return access;
    return NULL;
}

const mqrt_access *mqrt_access_to(const mqrt_seat *seat, const mqrt_feed *feed)
{
    return find(seat, feed);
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
    mqrt_group *group = access->seat->group;
    if (!access->refusal)
        access->refused_since_ms = group->core->now_ms;
    free(access->refusal);
    access->refusal = mqrt_format("%s does not let the group read %s: %s",
                                  access->seat->broker->name, access->feed->route->topic, setting);
    mqrt_complain(group->core, MQRT_ERROR, "%s: %s; waiting until that changes", group->name,
                  access->refusal);
}

static void allow(mqrt_access *access)
{
    mqrt_group *group = access->seat->group;
    if (access->refusal)
        mqrt_say(group->core, MQRT_INFO, "%s: %s lets the group read %s again", group->name,
                 access->seat->broker->name, access->feed->route->topic);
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

    MQRT_LIST_EACH (pq, access->seat->held, mqrt_pq, seated) {
        if (mqrt_access_to(pq->seat, pq->feed) != access)
            continue;
        if (setting) {
            mqrt_puller_abandon(&pq->puller);
            mqrt_puller_set_at_end(&pq->puller, pq->puller.at_bound);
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
    const mqrt_seat *seat = access->seat;
    mqrt_frame request = {.code = MQRT_REQ_PULL};
    mqrt_frame_set(&request, "consumerGroup", seat->group->name);
    mqrt_frame_set(&request, "topic", access->feed->route->topic);
    mqrt_frame_set_int(&request, "queueId", 0);
    mqrt_frame_set_int(&request, "queueOffset", INT64_MAX);
    mqrt_frame_set_int(&request, "maxMsgNums", 1);
    mqrt_frame_set_int(&request, "sysFlag", 0);
    mqrt_frame_set_int(&request, "commitOffset", 0);
    mqrt_frame_set_int(&request, "suspendTimeoutMillis", 0);
    mqrt_frame_set_int(&request, "subVersion", INT64_MAX);
    mqrt_rpc_send(&access->rpc, seat->peer, &request, MQRT_RPC_TIMEOUT_MS, on_reply);
}

bool mqrt_access_allows(mqrt_seat *seat, const mqrt_feed *feed)
{
    if (seat->group->mode == MQRT_PEEK)
        return true;
    mqrt_access *access = find(seat, feed);
    if (!access) {
        access = MQRT_NEW(mqrt_access);
        access->seat = seat;
        access->feed = feed->origin ? feed->origin : feed;
        MQRT_PUSH(seat->accesses, access);
        ask(access);
    }
    return access->checked && !access->refusal;
}

static bool is_in_use(const mqrt_access *access)
{
    MQRT_LIST_EACH (pq, access->seat->held, mqrt_pq, seated)
        if (pq->feed == access->feed)
            return true;
    return access->refusal && access->feed->subscribed;
}

void mqrt_access_renew(mqrt_seat *seat)
{
    MQRT_EACH (access, seat->accesses)
        if (mqrt_seat_is_joined(seat) && !mqrt_rpc_is_busy(&access->rpc) && is_in_use(access))
            ask(access);
}
