/* Assignment by the broker, in 5.x. It supports two of Java's strategies. It divides the queues of
 * all brokers among the members that are connected to this broker. */
#include "sandbox/handlers/handlers.h"

/* The inputs of one allocation. `index` is the caller's position among the sorted members, or
 * -1. */
typedef struct allocation {
    int64_t index, members, queues;
    bool by_circle;
} allocation;

static int64_t index_of(const sb_group *group, mqrt_str id)
{
    const sb_member *caller = sb_member_named(group, id);
    if (!caller)
        return -1;
    int64_t before = 0;
    MQRT_LIST_EACH (member, group->members, sb_member, in_group)
        before += mqrt_name_compare(member->id, caller->id) < 0;
    return before;
}

static int64_t owner_of(allocation input, int64_t queue)
{
    int64_t each = input.queues / input.members, remainder = input.queues % input.members;
    if (input.by_circle)
        return queue % input.members;
    return queue < remainder * (each + 1) ? queue / (each + 1) : (queue - remainder) / each;
}

/* A member that pops also takes the queues of the `share` members after it. */
static bool takes(allocation input, int64_t queue, int64_t share)
{
    if (input.index < 0)
        return false;
    if (share > 0 && input.members > input.queues)
        return queue == input.index % input.queues;
    return (owner_of(input, queue) - input.index + input.members) % input.members <= share;
}

static int32_t readable_queues(const sb_store *store, mqrt_str name)
{
    const sb_topic *topic = sb_map_get(&store->topics, name);
    return topic && store->master->alive && topic->perm & MQRT_PERM_READ ? topic->read_queues : 0;
}

static void write_assignment(mqrt_buf *out, const mqrt_queue *queue, bool pop)
{
    mqrt_json_write(out, "%,{'messageQueue':");
    mqrt_queue_write(out, queue);
    mqrt_json_write(out, ",'mode':%s}", pop ? "POP" : "PULL");
}

/* If `input` has no members, this assigns every queue. */
static void write_assignments(sb_request *request, mqrt_str topic, allocation input,
                              const sb_progress *mode)
{
    mqrt_buf *out = &request->reply->body;
    bool pop = mode && mode->pop;
    int64_t share = pop ? mode->pop_share : 0, position = 0;
    bool whole_brokers = pop && input.members > 0 && (share <= 0 || share >= input.members - 1);
    mqrt_json_write(out, "{'messageQueueAssignments':[");
    MQRT_EACH (store, request->node->sandbox->stores) {
        int32_t count = readable_queues(store, topic);
        if (whole_brokers && count > 0)
            write_assignment(out, &(mqrt_queue){topic.at, store->name, -1}, pop);
        for (int32_t id = 0; !whole_brokers && id < count; id++, position++)
            if (input.members == 0 || takes(input, position, share))
                write_assignment(out, &(mqrt_queue){topic.at, store->name, id}, pop);
    }
    mqrt_json_write(out, "]}");
}

int sb_serve_assignment(sb_request *request)
{
    const mqrt_json *body = request->json;
    mqrt_str topic = sb_text(body, "topic"), strategy = sb_text(body, "strategyName");
    const sb_group *group = sb_map_get(&request->node->groups, sb_text(body, "consumerGroup"));
    bool broadcasting = mqrt_str_is(sb_text(body, "messageModel"), "BROADCASTING");
    allocation input = {.by_circle = mqrt_str_is(strategy, "AVG_BY_CIRCLE")};
    MQRT_EACH (store, request->node->sandbox->stores)
        input.queues += readable_queues(store, topic);
    if (group && !broadcasting) {
        input.members = (int64_t)group->members.count;
        input.index = index_of(group, sb_text(body, "clientId"));
    }
    bool known = input.by_circle || mqrt_str_is(strategy, "AVG");
    if (input.queues > 0 && (broadcasting || (input.members > 0 && known)))
        write_assignments(request, topic, input,
                          group ? sb_map_get(&group->progress, topic) : NULL);
    else
        mqrt_json_write(&request->reply->body, "{}");
    return MQRT_SUCCESS;
}

int sb_serve_set_mode(sb_request *request)
{
    const mqrt_json *body = request->json;
    mqrt_str topic = sb_text(body, "topic"), name = sb_text(body, "consumerGroup");
    if (mqrt_str_starts(topic, MQRT_RETRY_PREFIX))
        return sb_refuse(request, MQRT_NO_PERMISSION, "retry topic is not allowed to set mode");
    if (!sb_map_get(&request->node->store->topics, topic))
        return sb_refuse_topic(request, topic);
    sb_group *group = sb_group_ensure(request->node, name);
    if (!group)
        return sb_refuse_group(request, name);
    sb_progress *progress = SB_ENSURE(&group->progress, topic, sb_progress);
    progress->pop = mqrt_str_is(sb_text(body, "mode"), "POP");
    progress->pop_share = mqrt_json_int(mqrt_json_get(body, "popShareQueueNum"), 0);
    return MQRT_SUCCESS;
}
