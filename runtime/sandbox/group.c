/* A group as one broker has it, and its settings. */
#include "sandbox/request.h"

static const mqrt_group_settings defaults = {.exists = true, .retry_queues = 1, .max_retries = 16};

sb_group *sb_group_entry(mqrt_node *node, mqrt_str name)
{
    sb_group *group = SB_ENSURE(&node->groups, name, sb_group);
    group->node = node;
    return group;
}

sb_group *sb_group_create(mqrt_node *node, mqrt_str name)
{
    /* 4.x takes any name. The limit here is that a record must hold its retry topic's name. */
    if (sb_is_4(node) ? name.size == 0 || name.size > INT16_MAX
                      : !sb_name_is_valid(name, SB_GROUP_MAX_BYTES))
        return NULL;
    sb_group *group = sb_group_entry(node, name);
    if (!group->settings.exists)
        group->settings = defaults;
    return group;
}

sb_group *sb_group_ensure(mqrt_node *node, mqrt_str name)
{
    sb_group *group = sb_map_get(&node->groups, name);
    if (group && group->settings.exists)
        return group;
    bool built_in = mqrt_str_is(name, "TOOLS_CONSUMER");
    return node->sandbox->options.no_auto_groups && !built_in ? NULL : sb_group_create(node, name);
}

sb_topic *sb_group_retry_topic(const sb_group *group)
{
    sb_store *store = group->node->store;
    char *name = mqrt_format("%s%s", MQRT_RETRY_PREFIX, group->name.at);
    sb_topic *topic = sb_map_get(&store->topics, mqrt_str_of(name));
    int32_t queues = (int32_t)MQRT_CLAMP(group->settings.retry_queues, 0, MQRT_SANDBOX_MAX_QUEUES);
    if (!topic)
        topic = sb_topic_set(store, mqrt_str_of(name), queues, queues);
    free(name);
    return topic;
}

sb_group *sb_group_online(const mqrt_node *node, mqrt_str name)
{
    sb_group *group = sb_map_get(&node->groups, name);
    return group && group->members.count > 0 ? group : NULL;
}

void sb_group_delete(sb_group *group, bool with_offsets)
{
    group->settings = (mqrt_group_settings){0};
    SB_EACH (progress, group->progress, sb_progress) {
        progress->unreadable = false;
        if (with_offsets)
            sb_offsets_remove(group, progress->name);
    }
}

bool sb_group_may_read(const sb_group *group, mqrt_str topic)
{
    const sb_progress *progress = sb_map_get(&group->progress, topic);
    return !progress || !progress->unreadable;
}

void sb_group_set_readable(sb_group *group, mqrt_str topic, bool readable)
{
    SB_ENSURE(&group->progress, topic, sb_progress)->unreadable = !readable;
    sb_offsets_replicate(group->node->store);
}

void sb_group_crash(sb_group *group, bool lose_commits)
{
    sb_locks_clear(group);
    sb_offsets_crash(group, lose_commits);
}

void sb_group_deinit(sb_group *group)
{
    sb_locks_clear(group);
    sb_popped_clear(group);
    SB_EACH (progress, group->progress, sb_progress)
        free(progress->cursors.at);
    sb_map_clear(&group->progress);
}

static bool is_off(const mqrt_json *object, const char *name)
{
    const mqrt_json *value = mqrt_json_get(object, name);
    return value && strcmp(value->text, "false") == 0;
}

int sb_serve_update_group(sb_request *request)
{
    const mqrt_json *body = request->json;
    sb_group *group = sb_group_create(request->node, sb_text(body, "groupName"));
    if (!group)
        return sb_refuse(request, MQRT_SYSTEM_ERROR, "the group's name is illegal");
    group->settings = (mqrt_group_settings){
        .exists = true,
        .no_consuming = is_off(body, "consumeEnable"),
        .no_broadcasting = is_off(body, "consumeBroadcastEnable"),
        .no_notices = is_off(body, "notifyConsumerIdsChangedEnable"),
        .retry_queues = mqrt_json_int(mqrt_json_get(body, "retryQueueNums"), defaults.retry_queues),
        .max_retries = mqrt_json_int(mqrt_json_get(body, "retryMaxTimes"), defaults.max_retries),
    };
    sb_offsets_replicate(request->node->store);
    return MQRT_SUCCESS;
}

int sb_serve_delete_group(sb_request *request)
{
    mqrt_str clean = sb_field(request, sb_is_4(request->node) ? "removeOffset" : "cleanOffset");
    sb_group *group = sb_map_get(&request->node->groups, sb_field(request, "groupName"));
    if (group)
        sb_group_delete(group, mqrt_str_is(clean, "true"));
    return MQRT_SUCCESS;
}

static void write_settings(mqrt_buf *out, const sb_group *group)
{
    const mqrt_group_settings *settings = &group->settings;
    mqrt_json_write(out, "{'consumeBroadcastEnable':%b,'consumeEnable':%b,'groupName':%S,",
                    !settings->no_broadcasting, !settings->no_consuming, group->name);
    mqrt_json_write(out, "'notifyConsumerIdsChangedEnable':%b,'retryMaxTimes':%l,",
                    !settings->no_notices, settings->max_retries);
    mqrt_json_write(out, "'retryQueueNums':%l}", settings->retry_queues);
}

int sb_serve_group_config(sb_request *request)
{
    const sb_group *group = sb_group_ensure(request->node, sb_field(request, "group"));
    if (!group)
        return sb_refuse(request, MQRT_NO_GROUP, "No group in this broker");
    write_settings(&request->reply->body, group);
    return MQRT_SUCCESS;
}

int sb_serve_all_groups(sb_request *request)
{
    mqrt_buf *out = &request->reply->body;
    mqrt_json_write(out, "{'subscriptionGroupTable':{");
    SB_EACH (group, request->node->groups, sb_group) {
        if (group->settings.exists) {
            mqrt_json_write(out, "%,%S:", group->name);
            write_settings(out, group);
        }
    }
    mqrt_json_write(out, "}}");
    return MQRT_SUCCESS;
}

/* Without `readable`, it only asks. */
int sb_serve_group_readable(sb_request *request)
{
    mqrt_str topic = sb_field(request, "topic"), readable = sb_field(request, "readable");
    sb_group *group = sb_group_entry(request->node, sb_field(request, "group"));
    if (readable.at)
        sb_group_set_readable(group, topic, mqrt_str_is(readable, "true"));
    mqrt_json_write(&request->reply->body, "{'group':%S,'readable':%b,'topic':%S}", group->name,
                    sb_group_may_read(group, topic), topic);
    return MQRT_SUCCESS;
}
