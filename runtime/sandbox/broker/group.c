/* The groups that one broker knows. */
#include "sandbox/broker/state.h"

const mqrt_group_settings sb_group_defaults = {
    .exists = true, .retry_queues = 1, .max_retries = 16};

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
        group->settings = sb_group_defaults;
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

bool sb_group_may_read(const sb_group *group, mqrt_str topic)
{
    const sb_progress *progress = sb_map_get(&group->progress, topic);
    return !progress || !progress->unreadable;
}
