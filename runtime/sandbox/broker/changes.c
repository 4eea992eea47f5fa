/* Changes to topics and groups that also affect the groups' offsets. */
#include "sandbox/broker/state.h"

void sb_topic_delete(sb_store *store, mqrt_str name)
{
    sb_topic *topic = sb_map_move(&store->topics, &store->deleted_topics, name);
    if (!topic)
        return;
    MQRT_EACH (queue, topic->queues) {
        queue->entries.count = 0;
        queue->min = 0;
    }
    if (sb_is_4(store->master))
        return; /* 4.x keeps the groups' offsets. */
    MQRT_EACH (node, store->nodes)
        SB_EACH (group, node->groups, sb_group)
            sb_offsets_remove(group, name);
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

void sb_group_set_readable(sb_group *group, mqrt_str topic, bool readable)
{
    SB_ENSURE(&group->progress, topic, sb_progress)->unreadable = !readable;
    sb_offsets_replicate(group->node->store);
}
