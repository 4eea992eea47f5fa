/* Requests about a group's offsets, and about a queue's range. A commit is never checked against
 * the queue or its owner: the last one wins. */
#include "sandbox/handlers/handlers.h"

enum { RACE_ODDS = 4 };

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
    if (!sb_is_queue_id(queue_id) || offset == INT64_MIN)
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
