/* Requests that read and change a group's settings. */
#include "sandbox/handlers/handlers.h"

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
        .retry_queues =
            mqrt_json_int(mqrt_json_get(body, "retryQueueNums"), sb_group_defaults.retry_queues),
        .max_retries =
            mqrt_json_int(mqrt_json_get(body, "retryMaxTimes"), sb_group_defaults.max_retries),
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
