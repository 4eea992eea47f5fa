/* Resetting a group's offsets. 4.x stores nothing, and sends the new offsets to the members. 5.x
 * stores the offsets, and reports each in the reply to its queue's next pull. */
#include "sandbox/handlers/handlers.h"

static int64_t offset_at_time(const sb_request *request, const sb_queue *queue)
{
    int64_t time_ms = sb_number(request, "timestamp", 0);
    return time_ms == -1 ? sb_queue_max(queue)
                         : sb_queue_search(request->node, queue, time_ms, false);
}

/* Without force, an offset only moves back. */
static int64_t target_in_4(const sb_request *request, const sb_group *group, int32_t id)
{
    const sb_topic *topic = sb_request_topic(request);
    int64_t target = offset_at_time(request, sb_queue_of(topic, id));
    int64_t stored = sb_offset_get(group, topic->name, id);
    return mqrt_str_is(sb_field(request, "isForce"), "true") ? target : MQRT_MIN(target, stored);
}

static void write_targets(const sb_request *request, const sb_group *group, bool as_list,
                          mqrt_buf *out)
{
    const sb_store *store = request->node->store;
    const sb_topic *topic = sb_request_topic(request);
    mqrt_json_write(out, as_list ? "{'offsetTable':[" : "{'offsetTable':{");
    for (int32_t id = 0; id < topic->write_queues; id++) {
        int64_t target = target_in_4(request, group, id);
        if (as_list) {
            mqrt_json_write(out, "%,{'brokerName':%s,'offset':%l,'queueId':%d,'topic':%S}",
                            store->name, target, id, topic->name);
        } else {
            sb_write_queue_key(out, store, topic, id);
            mqrt_buf_add_decimal(out, target);
        }
    }
    mqrt_json_write(out, as_list ? "]}" : "}}");
}

static int reset_in_4(sb_request *request, const sb_topic *topic, const sb_group *group)
{
    if (!topic)
        return sb_refuse(request, MQRT_SYSTEM_ERROR,
                         "reset offset failed, no topic in this broker");
    for (int32_t id = 0; id < topic->write_queues; id++)
        if (sb_offset_get(group, topic->name, id) < 0)
            return sb_refuse(request, MQRT_SYSTEM_ERROR, "THe consumer group not exist");
    if (!group || group->members.count == 0)
        return sb_refuse(request, MQRT_GROUP_OFFLINE,
                         "Consumer not online, so can not reset offset");

    /* The body's format depends on the caller's language, not on the members' language. */
    mqrt_buf *body = &request->reply->texts[0];
    write_targets(request, group, request->frame->language == MQRT_LANGUAGE_CPP, body);
    mqrt_frame notice = {
        .code = MQRT_REQ_RESET_MEMBER, .flag = MQRT_FRAME_ONEWAY, .body = mqrt_buf_str(body)};
    mqrt_frame_set_str(&notice, "topic", topic->name);
    mqrt_frame_set_str(&notice, "group", group->name);
    mqrt_frame_set_int(&notice, "timestamp", sb_number(request, "timestamp", 0));
    mqrt_frame_set(&notice, "isForce", "false");
    MQRT_LIST_EACH (member, group->members, sb_member, in_group)
        sb_connection_send_request(member->connection, &notice);
    write_targets(request, group, false, &request->reply->body);
    return MQRT_SUCCESS;
}

static void assign(sb_request *request, sb_target target, int32_t id, int64_t offset)
{
    sb_offset_set(target.group, target.topic->name, id, offset);
    sb_cursor *cursor = sb_cursor_ensure(target.group, target.topic->name, id);
    cursor->reset = offset;
    cursor->pulled = -1;
    sb_write_queue_key(&request->reply->body, request->node->store, target.topic, id);
    mqrt_buf_add_decimal(&request->reply->body, offset);
}

static int reset_in_5(sb_request *request, sb_topic *topic, sb_group *group)
{
    if (sb_is_replica(request->node))
        return sb_refuse(request, MQRT_SYSTEM_ERROR, "Can not reset offset in slave broker");
    if (!topic)
        return sb_refuse_topic(request, sb_field(request, "topic"));
    if (!group || !group->settings.exists)
        return sb_refuse_group(request, sb_field(request, "group"));
    int64_t only = sb_number(request, "queueId", -1);
    int64_t exact = only >= 0 ? sb_number(request, "offset", -1) : -1;
    const sb_queue *queue = sb_queue_of(topic, only);
    if (exact != -1 && (!queue || exact < queue->min || exact > sb_queue_max(queue) + 1))
        return sb_refuse(request, MQRT_SYSTEM_ERROR, "Target offset not in consume queue range");

    mqrt_json_write(&request->reply->body, "{'offsetTable':{");
    for (int32_t id = 0; id < topic->read_queues; id++)
        if (only < 0 || only == id)
            assign(request, (sb_target){group, topic}, id,
                   exact >= 0 ? exact : offset_at_time(request, sb_queue_of(topic, id)));
    mqrt_json_write(&request->reply->body, "}}");
    return MQRT_SUCCESS;
}

int sb_serve_reset(sb_request *request)
{
    sb_topic *topic = sb_request_topic(request);
    sb_group *group = sb_map_get(&request->node->groups, sb_field(request, "group"));
    return sb_is_4(request->node) ? reset_in_4(request, topic, group)
                                  : reset_in_5(request, topic, group);
}
