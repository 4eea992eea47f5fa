/* Groups' offsets, and the questions about a queue's own. A commit is never checked against the
 * queue or its owner: the last one wins. */
#include "sandbox/request.h"

#define SAVE_PERIOD_US (5 * SB_SECOND)
#define REPLICATE_PERIOD_US (10 * SB_SECOND)

enum { RACE_ODDS = 4 };

static sb_cursor blank(int64_t queue_id)
{
    return (sb_cursor){(int32_t)queue_id, -1, -1, -1, -1, -1};
}

static bool is_queue_id(int64_t id)
{
    return id >= INT32_MIN && id <= INT32_MAX;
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
    MQRT_CHECK(is_queue_id(queue_id));
    sb_cursor *cursor = sb_cursor_find(group, topic, queue_id);
    if (cursor)
        return cursor;
    sb_progress *progress = SB_ENSURE(&group->progress, topic, sb_progress);
    size_t index = index_of(progress, queue_id);
    MQRT_PUSH(progress->cursors, blank(queue_id));
    cursor = &progress->cursors.at[index];
    memmove(cursor + 1, cursor, (progress->cursors.count - 1 - index) * sizeof *cursor);
    *cursor = blank(queue_id);
    return cursor;
}

int64_t sb_offset_get(const sb_group *group, mqrt_str topic, int64_t queue_id)
{
    const sb_cursor *cursor = sb_cursor_find(group, topic, queue_id);
    return cursor ? cursor->stored : -1;
}

/* Saving needs no timer: a cursor remembers what it held when the present period began. */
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
            *cursor = blank(cursor->queue_id);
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

void sb_offset_commit(const sb_request *request, sb_group *group, int64_t offset)
{
    mqrt_sandbox *sandbox = request->node->sandbox;
    mqrt_str topic = sb_field(request, "topic");
    /* Two threads that each find no table each make one, and the later replaces the earlier. */
    sb_progress *progress = sb_map_get(&group->progress, topic);
    if (sandbox->options.racing_commits && progress && progress->first_commit > request->serial &&
        mqrt_random(&sandbox->random) % RACE_ODDS == 0)
        for (size_t i = 0; i < progress->cursors.count; i++)
            progress->cursors.at[i].stored = -1;
    sb_offset_set(group, topic, sb_number(request, "queueId", -1), offset);
}

int sb_serve_commit(sb_request *request)
{
    mqrt_node *node = request->node;
    mqrt_str name = sb_field(request, "consumerGroup"), topic = sb_field(request, "topic");
    const sb_group *known = sb_map_get(&node->groups, name);
    int64_t queue_id = sb_number(request, "queueId", INT64_MIN);
    int64_t offset = sb_number(request, "commitOffset", INT64_MIN);
    if (!sb_is_4(node) && !(known && known->settings.exists))
        return sb_refuse_group(request, name);
    if (!sb_is_4(node) && !sb_request_topic(request))
        return sb_refuse_topic(request, topic);
    if (!is_queue_id(queue_id) || offset == INT64_MIN)
        return sb_refuse(request, sb_bad_parameter(request), "queueId or commitOffset is illegal");

    const sb_cursor *cursor = sb_cursor_find(known, topic, queue_id);
    if (cursor && cursor->reset >= 0)
        return sb_refuse(request, MQRT_SUCCESS, "Offset has been previously reset");
    sb_offset_commit(request, sb_group_entry(node, name), offset);
    return MQRT_SUCCESS;
}

static int reply_offset(sb_request *request, int64_t offset)
{
    mqrt_frame_set_int(&request->reply->frame, "offset", offset);
    return MQRT_SUCCESS;
}

/* Whether a group with no offset is told 0. Every message here counts as recent. */
static bool starts_at_zero(const sb_request *request)
{
    const sb_queue *queue = sb_request_queue(request);
    if (queue && queue->min > 0)
        return false;
    return sb_is_4(request->node) ||
           (sb_queue_end(request->node, queue) > 0 &&
            !mqrt_str_is(sb_field(request, "setZeroIfNotFound"), "false"));
}

int sb_serve_query_offset(sb_request *request)
{
    const sb_group *group = sb_map_get(&request->node->groups, sb_field(request, "consumerGroup"));
    int64_t offset =
        sb_offset_get(group, sb_field(request, "topic"), sb_number(request, "queueId", -1));
    if (offset < 0 && !starts_at_zero(request))
        return sb_refuse(request, MQRT_NO_OFFSET,
                         "Not found, maybe this group consumer boot first");
    return reply_offset(request, MQRT_MAX(offset, 0));
}

int sb_serve_all_offsets(sb_request *request)
{
    mqrt_buf *out = &request->reply->body, *key = &request->reply->texts[0];
    mqrt_json_write(out, "{'offsetTable':{");
    SB_EACH (group, request->node->groups, sb_group) {
        SB_EACH (progress, group->progress, sb_progress) {
            if (!progress->first_commit)
                continue;
            key->size = 0;
            mqrt_buf_printf(key, "%s@%s", progress->name.at, group->name.at);
            mqrt_json_write(out, "%,%S:{", mqrt_buf_str(key));
            MQRT_EACH (cursor, progress->cursors)
                if (cursor.stored >= 0)
                    mqrt_json_write(out, "%,%d:%l", cursor.queue_id, cursor.stored);
            mqrt_json_write(out, "}");
        }
    }
    mqrt_json_write(out, "}}");
    return MQRT_SUCCESS;
}

int sb_serve_min_offset(sb_request *request)
{
    const sb_queue *queue = sb_request_queue(request);
    return reply_offset(request, queue ? queue->min : 0);
}

int sb_serve_max_offset(sb_request *request)
{
    return reply_offset(request, sb_queue_end(request->node, sb_request_queue(request)));
}

int sb_serve_offset_by_time(sb_request *request)
{
    bool upper = mqrt_str_is(sb_field(request, "boundaryType"), "UPPER");
    return reply_offset(request, sb_queue_search(request->node, sb_request_queue(request),
                                                 sb_number(request, "timestamp", 0), upper));
}
