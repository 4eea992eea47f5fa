/* The groups' stored offsets: how they are saved, lost in a crash, and copied to replicas. */
#include "sandbox/broker/state.h"

#define SAVE_PERIOD_US (5 * SB_SECOND)
#define REPLICATE_PERIOD_US (10 * SB_SECOND)

static sb_cursor empty_cursor(int64_t queue_id)
{
    return (sb_cursor){(int32_t)queue_id, -1, -1, -1, -1, -1};
}

/* Where the queue's cursor is, or would be. */
static size_t index_of(const sb_progress *progress, int64_t queue_id)
{
    size_t low = 0, high = progress->cursors.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (progress->cursors.at[middle].queue_id < queue_id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

sb_cursor *sb_cursor_find(const sb_group *group, mqrt_str topic, int64_t queue_id)
{
    sb_progress *progress = group ? sb_map_get(&group->progress, topic) : NULL;
    if (!progress)
        return NULL;
    size_t index = index_of(progress, queue_id);
    bool found =
        index < progress->cursors.count && progress->cursors.at[index].queue_id == queue_id;
    return found ? &progress->cursors.at[index] : NULL;
}

sb_cursor *sb_cursor_ensure(sb_group *group, mqrt_str topic, int64_t queue_id)
{
    MQRT_CHECK(sb_is_queue_id(queue_id));
    sb_cursor *cursor = sb_cursor_find(group, topic, queue_id);
    if (cursor)
        return cursor;
    sb_progress *progress = SB_ENSURE(&group->progress, topic, sb_progress);
    size_t index = index_of(progress, queue_id);
    MQRT_PUSH(progress->cursors, empty_cursor(queue_id));
    cursor = &progress->cursors.at[index];
    memmove(cursor + 1, cursor, (progress->cursors.count - 1 - index) * sizeof *cursor);
    *cursor = empty_cursor(queue_id);
    return cursor;
}

int64_t sb_offset_get(const sb_group *group, mqrt_str topic, int64_t queue_id)
{
    const sb_cursor *cursor = sb_cursor_find(group, topic, queue_id);
    return cursor ? cursor->stored : -1;
}

/* Saving needs no timer: a cursor remembers the offset that it had when the current period
 * began. */
static int64_t save_period(const mqrt_node *node)
{
    return (sb_now(node) - node->started_us) / SAVE_PERIOD_US;
}

void sb_offset_set(sb_group *group, mqrt_str topic, int64_t queue_id, int64_t offset)
{
    sb_cursor *cursor = sb_cursor_ensure(group, topic, queue_id);
    if (cursor->period != save_period(group->node))
        cursor->saved = cursor->stored;
    cursor->period = group->node->alive ? save_period(group->node) : -1;
    cursor->stored = MQRT_MAX(offset, -1);
    sb_progress *progress = sb_map_get(&group->progress, topic);
    if (!progress->first_commit)
        progress->first_commit = ++group->node->sandbox->serial;
    if (!sb_is_replica(group->node))
        sb_offsets_replicate(group->node->store);
}

void sb_offsets_remove(sb_group *group, mqrt_str topic)
{
    sb_progress *progress = sb_map_get(&group->progress, topic);
    if (progress)
        progress->first_commit = progress->cursors.count = 0;
}

void sb_offsets_crash(sb_group *group, bool lose_commits)
{
    SB_EACH (progress, group->progress, sb_progress) {
        bool kept = false;
        for (size_t i = 0; i < progress->cursors.count; i++) {
            sb_cursor *cursor = &progress->cursors.at[i];
            bool lost = lose_commits && cursor->period == save_period(group->node);
            int64_t stored = lost ? cursor->saved : cursor->stored;
            *cursor = empty_cursor(cursor->queue_id);
            cursor->stored = stored;
            kept |= stored >= 0;
        }
        if (!kept)
            progress->first_commit = 0;
    }
}

static void copy_group(const sb_group *from, sb_group *to)
{
    to->settings = from->settings;
    SB_EACH (progress, from->progress, sb_progress) {
        SB_ENSURE(&to->progress, progress->name, sb_progress)->unreadable = progress->unreadable;
        MQRT_EACH (cursor, progress->cursors)
            if (progress->first_commit)
                sb_offset_set(to, progress->name, cursor.queue_id, cursor.stored);
    }
}

static void replicate(mqrt_timer *timer)
{
    sb_store *store = MQRT_OWNER(timer, sb_store, replicate);
    MQRT_EACH (node, store->nodes)
        if (sb_is_replica(node) && node->alive && !node->lagging && store->master->alive)
            SB_EACH (group, store->master->groups, sb_group)
                copy_group(group, sb_group_entry(node, group->name));
}

void sb_offsets_replicate(sb_store *store)
{
    mqrt_node *master = store->master;
    if (store->nodes.count > 1 && !mqrt_timer_is_set(&store->replicate))
        mqrt_timer_set(&master->sandbox->timers, &store->replicate,
                       sb_tick_after(master, sb_now(master), REPLICATE_PERIOD_US), replicate);
}
