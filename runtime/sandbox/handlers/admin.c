/* The requests of admin tools about topics, progress and single messages. */
#include "sandbox/handlers/handlers.h"

static bool is_queue_count(int64_t count)
{
    return count >= 0 && count <= MQRT_SANDBOX_MAX_QUEUES;
}

int sb_serve_update_topic(sb_request *request)
{
    mqrt_str name = sb_field(request, "topic");
    int64_t read_queues = sb_number(request, "readQueueNums", -1);
    int64_t write_queues = sb_number(request, "writeQueueNums", -1);
    if (!sb_field(request, "topicFilterType").at)
        return sb_refuse(request, MQRT_SYSTEM_ERROR, "topicFilterType is missing");
    if (!sb_name_is_valid(name, SB_TOPIC_MAX_BYTES) || mqrt_str_is(name, MQRT_TEMPLATE_TOPIC))
        return sb_refuse(
            request, sb_bad_parameter(request),
            "The specified topic is reserved, too long or contains illegal characters");
    if (!is_queue_count(read_queues) || !is_queue_count(write_queues))
        return sb_refuse(request, sb_bad_parameter(request), "a topic has from 0 to %d queues",
                         MQRT_SANDBOX_MAX_QUEUES);
    sb_topic *topic =
        sb_topic_set(request->node->store, name, (int32_t)read_queues, (int32_t)write_queues);
    topic->perm = (int32_t)sb_number(request, "perm", topic->perm);
    return MQRT_SUCCESS;
}

int sb_serve_delete_topic(sb_request *request)
{
    sb_topic_delete(request->node->store, sb_field(request, "topic"));
    return MQRT_SUCCESS;
}

int sb_serve_topic_config(sb_request *request)
{
    const sb_topic *topic = sb_request_topic(request);
    if (!topic)
        return sb_refuse_topic(request, sb_field(request, "topic"));
    mqrt_json_write(&request->reply->body,
                    "{'perm':%d,'readQueueNums':%d,'topicName':%S,'writeQueueNums':%d}",
                    topic->perm, topic->read_queues, topic->name, topic->write_queues);
    return MQRT_SUCCESS;
}

void sb_write_queue_key(mqrt_buf *out, const sb_store *store, const sb_topic *topic, int32_t id)
{
    mqrt_json_write(out, "%,");
    mqrt_queue_write(out, &(mqrt_queue){topic->name.at, store->name, id});
    mqrt_buf_add_char(out, ':');
}

/* When the message before `offset` was stored, or 0. */
static int64_t time_before(const sb_queue *queue, int64_t offset)
{
    bool there = offset > queue->min && offset <= sb_queue_max(queue);
    return there ? queue->entries.at[offset - 1].stored_ms : 0;
}

int sb_serve_topic_stats(sb_request *request)
{
    const sb_topic *topic = sb_request_topic(request);
    if (!topic)
        return sb_refuse_topic(request, sb_field(request, "topic"));
    mqrt_buf *out = &request->reply->body;
    mqrt_json_write(out, "{'offsetTable':{");
    for (int32_t id = 0; id < topic->write_queues; id++) {
        const sb_queue *queue = sb_queue_of(topic, id);
        int64_t end = sb_queue_end(request->node, queue);
        sb_write_queue_key(out, request->node->store, topic, id);
        mqrt_json_write(out, "{'lastUpdateTimestamp':%l,'maxOffset':%l,'minOffset':%l}",
                        time_before(queue, end), end, queue->min);
    }
    mqrt_json_write(out, "}}");
    return MQRT_SUCCESS;
}

static void write_progress(sb_request *request, const sb_group *group, const sb_topic *topic)
{
    /* A group that is online shows only what it subscribes to. */
    if (!topic ||
        (group && group->subscriptions.count > 0 && !sb_subscription_to(group, topic->name)))
        return;
    mqrt_buf *out = &request->reply->body;
    for (int32_t id = 0; id < topic->read_queues; id++) {
        const sb_queue *queue = sb_queue_of(topic, id);
        const sb_cursor *cursor = sb_cursor_find(group, topic->name, id);
        int64_t offset = cursor ? MQRT_MAX(cursor->stored, 0) : 0;
        sb_write_queue_key(out, request->node->store, topic, id);
        mqrt_json_write(out, "{'brokerOffset':%l,'consumerOffset':%l,'lastTimestamp':%l",
                        sb_queue_end(request->node, queue), offset, time_before(queue, offset));
        if (!sb_is_4(request->node))
            mqrt_json_write(out, ",'pullOffset':%l", cursor ? MQRT_MAX(cursor->pulled, offset) : 0);
        mqrt_json_write(out, "}");
    }
}

int sb_serve_consume_stats(sb_request *request)
{
    const mqrt_node *node = request->node;
    const sb_group *group = sb_map_get(&node->groups, sb_field(request, "consumerGroup"));
    mqrt_json_write(&request->reply->body, "{'consumeTps':0.0,'offsetTable':{");
    if (sb_field(request, "topic").size > 0) {
        write_progress(request, group, sb_request_topic(request));
    } else if (group) {
        SB_EACH (progress, group->progress, sb_progress)
            if (progress->first_commit)
                write_progress(request, group, sb_map_get(&node->store->topics, progress->name));
    }
    mqrt_json_write(&request->reply->body, "}}");
    return MQRT_SUCCESS;
}

int sb_serve_topic_groups(sb_request *request)
{
    mqrt_str topic = sb_field(request, "topic");
    mqrt_buf *out = &request->reply->body;
    mqrt_json_write(out, "{'groupList':[");
    SB_EACH (group, request->node->groups, sb_group) {
        const sb_progress *progress = sb_map_get(&group->progress, topic);
        if ((progress && progress->first_commit) || sb_subscription_to(group, topic))
            mqrt_json_write(out, "%,%S", group->name);
    }
    mqrt_json_write(out, "]}");
    return MQRT_SUCCESS;
}

int sb_serve_view_message(sb_request *request)
{
    mqrt_record record;
    if (!sb_log_read(request->node, sb_number(request, "offset", -1), &record))
        return sb_refuse(request, MQRT_SYSTEM_ERROR, "can not find message by the offset");
    mqrt_buf_add(&request->reply->body, record.bytes);
    return MQRT_SUCCESS;
}
