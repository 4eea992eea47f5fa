/* Pulls. A pull that finds nothing new may be held. A matching message wakes it at once; otherwise
 * it waits for the broker's check of held pulls, every 5 s. Then it is served again from the start,
 * but its commit is not repeated. */
#include "sandbox/handlers/handlers.h"

enum { BATCH_COUNT = 32, BATCH_BYTES = 256 << 10, SCAN_ENTRIES = 800 };

enum { FORBIDDEN_GROUP = 2, FORBIDDEN_TOPIC, FORBIDDEN_BROADCASTING, FORBIDDEN_READING };

/* The code that refuses a pull. 5.x also says which kind of ban applies. */
static int forbid(sb_request *request, int kind)
{
    if (!sb_is_4(request->node) && request->frame->code != MQRT_REQ_POP)
        mqrt_frame_set_int(&request->reply->frame, "forbiddenType", kind);
    return MQRT_NO_PERMISSION;
}

int sb_target_find(sb_request *request, sb_target *target)
{
    mqrt_str group = sb_field(request, "consumerGroup"), topic = sb_field(request, "topic");
    *target = (sb_target){sb_group_ensure(request->node, group), sb_request_topic(request)};
    if (!target->group)
        return sb_refuse_group(request, group);
    if (target->group->settings.no_consuming)
        return sb_refuse(request, forbid(request, FORBIDDEN_GROUP),
                         "subscription group no permission, %.*s", MQRT_STR_ARGS(group));
    if (!target->topic)
        return sb_refuse_topic(request, topic);
    if (!(target->topic->perm & MQRT_PERM_READ))
        return sb_refuse(request, forbid(request, FORBIDDEN_TOPIC),
                         "the topic[%.*s] pulling message is forbidden", MQRT_STR_ARGS(topic));
    int64_t id = sb_number(request, "queueId", -1);
    if (id >= target->topic->read_queues || (id < 0 && request->frame->code != MQRT_REQ_POP))
        return sb_refuse(request, sb_bad_parameter(request),
                         "queueId[%lld] is illegal, topic:[%.*s] topicConfig.readQueueNums:[%d]",
                         (long long)id, MQRT_STR_ARGS(topic), target->topic->read_queues);
    return MQRT_SUCCESS;
}

sb_scan sb_scan_start(const sb_request *request, const sb_queue *queue, int64_t offset,
                      int64_t max_count)
{
    int64_t cap = request->node->sandbox->options.pull_batch;
    int64_t entries =
        MQRT_MIN(MQRT_MAX(max_count, SCAN_ENTRIES), sb_queue_end(request->node, queue) - offset);
    return (sb_scan){
        .queue = queue,
        .offset = offset,
        .end = offset + entries,
        .max_count = MQRT_MIN(max_count, cap > 0 ? cap : BATCH_COUNT),
    };
}

const sb_entry *sb_scan_next(sb_scan *scan, const sb_filter *filter)
{
    while (scan->offset < scan->end) {
        const sb_entry *entry = &scan->queue->entries.at[scan->offset];
        size_t bytes = scan->bytes + entry->bytes.size;
        if (scan->count > 0 && (scan->count >= scan->max_count || bytes > BATCH_BYTES))
            break;
        scan->offset++;
        if (sb_filter_passes(filter, entry->tag_code, entry->bytes)) {
            scan->count++;
            scan->bytes = bytes;
            return entry;
        }
    }
    return NULL;
}

static int refuse_sql(sb_request *request)
{
    return sb_refuse(request, MQRT_SYSTEM_ERROR,
                     "The broker does not support consumer to filter message by SQL92");
}

/* An invalid SQL92 expression is not an error here: it passes every message. */
static int use_own_filter(sb_request *request)
{
    mqrt_str type = sb_field(request, "expressionType");
    bool valid = sb_filter_compile(&request->filter, type, sb_field(request, "subscription"),
                                   sb_is_4(request->node));
    if (sb_filter_is_sql(type))
        return request->node->sandbox->options.no_sql ? refuse_sql(request) : MQRT_SUCCESS;
    return valid ? MQRT_SUCCESS
                 : sb_refuse(request, MQRT_BAD_FILTER, "parse the consumer's subscription failed");
}

/* A broker checks two of its bans only here, so they do not stop a pull that has its own filter. */
static int use_group_filter(sb_request *request, sb_target target)
{
    if (target.group->members.count == 0)
        return sb_refuse(request, MQRT_NO_SUBSCRIPTION, "the consumer's group info not exist");
    if (target.group->broadcasting && target.group->settings.no_broadcasting)
        return sb_refuse(request, forbid(request, FORBIDDEN_BROADCASTING),
                         "the consumer group[%s] can not consume by broadcast way",
                         target.group->name.at);
    if (!sb_group_may_read(target.group, target.topic->name))
        return sb_refuse(request, forbid(request, FORBIDDEN_READING),
                         "the consumer group[%s] is forbidden for topic[%s]", target.group->name.at,
                         target.topic->name.at);
    const sb_subscription *subscription = sb_subscription_to(target.group, target.topic->name);
    if (!subscription)
        return sb_refuse(request, MQRT_NO_SUBSCRIPTION, "the consumer's subscription not exist");
    if (subscription->version < sb_number(request, "subVersion", 0))
        return sb_refuse(request, MQRT_OLD_SUBSCRIPTION, "the consumer's subscription not latest");
    if (sb_filter_is_sql(mqrt_str_of(subscription->type))) {
        if (!subscription->filter.sql)
            return sb_refuse(request, MQRT_NO_FILTER,
                             "The broker's consumer filter data is not exist");
        if (request->node->sandbox->options.no_sql)
            return refuse_sql(request);
    }
    sb_filter_copy(&request->filter, &subscription->filter);
    return MQRT_SUCCESS;
}

typedef struct outcome {
    int code;
    const char *status;
    int64_t next;
} outcome;

static outcome read_queue(sb_request *request, const sb_queue *queue, sb_cursor *cursor)
{
    int64_t offset = sb_number(request, "queueOffset", 0), max = sb_queue_end(request->node, queue);
    int64_t reset = cursor->reset;
    cursor->reset = -1;
    if (reset >= 0)
        return (outcome){MQRT_OFFSET_MOVED, "OFFSET_RESET", reset};
    if (max == 0)
        return (outcome){offset ? MQRT_OFFSET_MOVED : MQRT_NOTHING_NEW, "NO_MESSAGE_IN_QUEUE", 0};
    if (offset < queue->min)
        return (outcome){MQRT_OFFSET_MOVED, "OFFSET_TOO_SMALL", queue->min};
    if (offset == max)
        return (outcome){MQRT_NOTHING_NEW, "OFFSET_OVERFLOW_ONE", max};
    if (offset > max)
        return (outcome){MQRT_OFFSET_MOVED, "OFFSET_OVERFLOW_BADLY", max};

    sb_scan scan = sb_scan_start(request, queue, offset, sb_number(request, "maxMsgNums", 1));
    for (const sb_entry *entry; (entry = sb_scan_next(&scan, &request->filter));)
        mqrt_buf_add(&request->reply->body, entry->bytes);
    if (scan.count == 0)
        return (outcome){MQRT_PULL_AGAIN, "NO_MATCHED_MESSAGE", scan.offset};
    return (outcome){MQRT_SUCCESS, "FOUND", scan.offset};
}

static int reply_with(sb_request *request, const sb_queue *queue, outcome result)
{
    mqrt_frame *frame = &request->reply->frame;
    mqrt_frame_set_int(frame, "suggestWhichBrokerId", 0);
    mqrt_frame_set_int(frame, "nextBeginOffset", result.next);
    mqrt_frame_set_int(frame, "maxOffset", sb_queue_end(request->node, queue));
    mqrt_frame_set_int(frame, "minOffset", queue->min);
    if (!sb_is_4(request->node)) {
        mqrt_frame_set_int(frame, "groupSysFlag", 0);
        mqrt_frame_set_int(frame, "topicSysFlag", 0);
    }
    mqrt_buf_add_text(&request->reply->remark, result.status);
    return result.code;
}

static int hold(sb_request *request, sb_queue *queue)
{
    int64_t wait_ms = sb_number(request, "suspendTimeoutMillis", 0);
    int64_t end_us = sb_now(request->node) + MQRT_CLAMP(wait_ms, 0, INT32_MAX) * SB_MS;
    return sb_request_hold(request, &queue->pulls,
                           sb_tick_after(request->node, end_us, SB_SWEEP_US), sb_serve_pull);
}

int sb_serve_pull(sb_request *request)
{
    const mqrt_node *node = request->node;
    if (sb_is_replica(node) && !sb_is_4(node) && !node->sandbox->options.replica_reads)
        return sb_refuse(request, MQRT_BUSY, "[REJECTREQUEST]system busy");
    int64_t flags = sb_number(request, "sysFlag", 0);
    sb_target target;
    int code = sb_target_find(request, &target);
    if (code == MQRT_SUCCESS)
        code = flags & MQRT_PULL_HAS_FILTER ? use_own_filter(request)
                                            : use_group_filter(request, target);
    if (code != MQRT_SUCCESS)
        return code;

    int64_t id = sb_number(request, "queueId", -1);
    sb_queue *queue = sb_queue_of(target.topic, id);
    sb_cursor *cursor = sb_cursor_ensure(target.group, target.topic->name, id);
    outcome result = read_queue(request, queue, cursor);
    /* A replica may simply be behind, so it never says that an offset moved. It tells the client to
     * pull again. */
    if (result.code == MQRT_OFFSET_MOVED && sb_is_replica(node))
        result = (outcome){MQRT_PULL_AGAIN, result.status, sb_number(request, "queueOffset", 0)};
    cursor->pulled = result.next;
    if (request->was_held)
        return reply_with(request, queue, result);
    if (flags & MQRT_PULL_COMMITS && !sb_is_replica(node))
        sb_offset_commit(request, target.group, sb_number(request, "commitOffset", 0));
    if (flags & MQRT_PULL_MAY_HOLD && result.code == MQRT_NOTHING_NEW)
        return hold(request, queue);
    return reply_with(request, queue, result);
}
