/* POP, in 5.x. The stored offset moves when a message is popped. A pop reads the retry topic of its
 * group and topic too. */
#include "sandbox/handlers/handlers.h"

#include <inttypes.h>

enum { MAX_MESSAGES = 32, CLOCK_SLACK_MS = 500, RETRY_FIRST_ODDS = 5 };

static int64_t invisible_ms(const sb_request *request)
{
    int64_t asked = sb_number(request, "invisibleTime", 0);
    return MQRT_CLAMP(asked, 0, INT32_MAX);
}

/* The progress of one pop through the queues. */
typedef struct pop_state {
    sb_request *request;
    int64_t wanted;
    int64_t rest; /* Messages that remain in the queues. */
} pop_state;

/* A retried message is sent with its original topic, and with its receipt handle in a property. */
static void write_retried(sb_request *request, mqrt_str bytes, int64_t start)
{
    mqrt_record record;
    MQRT_CHECK(mqrt_record_read(&bytes, &record));
    char *handle = mqrt_format("%" PRId64 " %" PRId64 " %" PRId64 " 0 1 %s %d %" PRId64, start,
                               sb_epoch_ms(request->node), invisible_ms(request),
                               request->node->store->name, record.queue_id, record.offset);
    mqrt_buf properties = {0};
    mqrt_buf_add(&properties, record.properties);
    sb_property_default(&properties, "POP_CK", mqrt_str_of(handle));
    record.properties = mqrt_buf_str(&properties);
    record.topic = sb_request_topic(request)->name;
    mqrt_record_write(&request->reply->body, &record);
    mqrt_buf_deinit(&properties);
    free(handle);
}

static int64_t start_of(const sb_request *request, sb_target target, int32_t id)
{
    const sb_queue *queue = sb_queue_of(target.topic, id);
    sb_cursor *cursor = sb_cursor_ensure(target.group, target.topic->name, id);
    bool from_pull = request->node->sandbox->options.pop_kv && cursor->pulled >= 0;
    int64_t start = from_pull ? cursor->pulled : cursor->stored, max = sb_queue_max(queue);
    cursor->reset = -1;
    /* A queue that still has its first message starts there, whatever was asked. */
    if (start < 0 && queue->min > 0 && !sb_is_retry_topic(target.topic) &&
        sb_number(request, "initMode", 0))
        start = max - 1;
    return MQRT_CLAMP(start, queue->min, max);
}

static void list_item(mqrt_buf *list, bool retried, int32_t queue_id, int64_t offset)
{
    mqrt_buf_printf(list, "%s%d %d %" PRId64, list->size ? ";" : "", retried, queue_id, offset);
}

static void pop_queue(pop_state *pop, sb_target target, int32_t id, bool retried)
{
    sb_request *request = pop->request;
    mqrt_buf *starts = &request->reply->texts[0], *offsets = &request->reply->texts[1];
    const sb_queue *queue = sb_queue_of(target.topic, id);
    int64_t start = start_of(request, target, id);
    sb_scan scan = sb_scan_start(request, queue, start, pop->wanted);
    scan.end = sb_queue_max(queue);
    for (const sb_entry *entry; pop->wanted > 0 && (entry = sb_scan_next(&scan, &request->filter));
         pop->wanted--) {
        int64_t offset = scan.offset - 1;
        if (scan.count == 1) {
            list_item(starts, sb_is_retry_topic(target.topic), id, start);
            list_item(offsets, sb_is_retry_topic(target.topic), id, offset);
        } else {
            mqrt_buf_printf(offsets, ",%" PRId64, offset);
        }
        if (retried)
            write_retried(request, entry->bytes, start);
        else
            mqrt_buf_add(&request->reply->body, entry->bytes);
        sb_popped_add(target.group, target.topic, id, offset, invisible_ms(request));
    }
    /* The KV service continues from the pull offset, and stores the offset at which this pop
     * began. */
    bool is_kv = request->node->sandbox->options.pop_kv;
    sb_offset_set(target.group, target.topic->name, id, is_kv ? start : scan.offset);
    if (is_kv)
        sb_cursor_ensure(target.group, target.topic->name, id)->pulled = scan.offset;
    pop->rest += sb_queue_max(queue) - scan.offset;
    if (request->reply->body.size > MQRT_BODY_MAX_BYTES)
        pop->wanted = 0; /* The reply must fit in a frame. */
}

static void pop_queues(pop_state *pop, sb_target target)
{
    mqrt_node *node = pop->request->node;
    sb_target retry = {target.group,
                       sb_pop_retry_topic(node->store, target.group->name, target.topic, false)};
    uint64_t draw = mqrt_random(&node->sandbox->random) >> 1;
    bool retry_first = draw % RETRY_FIRST_ODDS == 0;
    int64_t id = sb_number(pop->request, "queueId", -1);
    uint64_t count = (uint64_t)target.topic->read_queues;
    if (retry.topic && retry_first)
        pop_queue(pop, retry, 0, true);
    if (id >= 0)
        pop_queue(pop, target, (int32_t)id, false);
    for (uint64_t i = 0; id < 0 && i < count; i++)
        pop_queue(pop, target, (int32_t)((draw + i) % count), false);
    if (retry.topic && !retry_first)
        pop_queue(pop, retry, 0, true);
}

static void reply_invisible_time(sb_request *request)
{
    mqrt_frame *frame = &request->reply->frame;
    mqrt_frame_set_int(frame, "popTime", sb_epoch_ms(request->node));
    mqrt_frame_set_int(frame, "invisibleTime", invisible_ms(request));
    mqrt_frame_set_int(frame, "reviveQid", 0);
}

/* The poll time starts at the client's `bornTime`, and is measured by the broker's clock. */
static int64_t poll_left_ms(const sb_request *request)
{
    int64_t born_ms = sb_number(request, "bornTime", 0),
            poll_ms = sb_number(request, "pollTime", 0);
    return MQRT_CLAMP(born_ms, 0, INT64_MAX / SB_SECOND) + MQRT_CLAMP(poll_ms, 0, INT32_MAX) -
           sb_epoch_ms(request->node);
}

/* If the client sends 0, the broker uses its own time. */
static void fill_born_time(sb_request *request)
{
    mqrt_frame *frame = request->frame;
    for (mqrt_field *field = frame->fields; field < frame->fields + frame->field_count; field++)
        if (mqrt_str_is(field->name, "bornTime") && mqrt_str_is(field->text, "0"))
            *field = (mqrt_field){.name = field->name, .number = sb_epoch_ms(request->node)};
}

static int check_pop(sb_request *request)
{
    mqrt_str expression = sb_field(request, "exp");
    if (poll_left_ms(request) < -CLOCK_SLACK_MS)
        return sb_refuse(request, MQRT_POLL_TIMEOUT, "pop message is timeout too much");
    if (sb_number(request, "maxMsgNums", 0) > MAX_MESSAGES)
        return sb_refuse(request, MQRT_BAD_PARAMETER, "pop message's num is greater than 32");
    if (mqrt_str_is(sb_field(request, "order"), "true") || sb_is_replica(request->node))
        return sb_refuse(request, MQRT_UNSUPPORTED, "the sandbox pops only unordered, on a master");
    if (expression.size > 0 &&
        !sb_filter_compile(&request->filter, sb_field(request, "expType"), expression, false))
        return sb_refuse(request, MQRT_BAD_FILTER, "parse the consumer's subscription failed");
    return MQRT_SUCCESS;
}

int sb_serve_pop(sb_request *request)
{
    fill_born_time(request);
    sb_target target;
    int code = check_pop(request);
    if (code != MQRT_SUCCESS || (code = sb_target_find(request, &target)) != MQRT_SUCCESS)
        return code;
    pop_state pop = {request, sb_number(request, "maxMsgNums", 0), 0};
    pop_queues(&pop, target);

    sb_reply *reply = request->reply;
    bool found = reply->body.size > 0;
    if (!found && sb_number(request, "pollTime", 0) > 0 && poll_left_ms(request) > 0)
        return sb_request_hold(request, &target.topic->pops,
                               sb_now(request->node) + poll_left_ms(request) * SB_MS, sb_serve_pop);
    reply_invisible_time(request);
    mqrt_frame_set_int(&reply->frame, "restNum", pop.rest);
    mqrt_frame_set_str(&reply->frame, "startOffsetInfo", mqrt_buf_str(&reply->texts[0]));
    mqrt_frame_set_str(&reply->frame, "msgOffsetInfo", mqrt_buf_str(&reply->texts[1]));
    mqrt_buf_add_text(&reply->remark, found ? "FOUND" : "NO_MESSAGE_IN_QUEUE");
    return found ? MQRT_SUCCESS : MQRT_POLL_TIMEOUT;
}

/* A late or wrong acknowledgement matches no message. It succeeds and has no effect. */
int sb_serve_ack(sb_request *request)
{
    const sb_topic *topic = sb_request_topic(request);
    int64_t id = sb_number(request, "queueId", -1), offset = sb_number(request, "offset", -1);
    if (!topic)
        return sb_refuse_topic(request, sb_field(request, "topic"));
    if (id < 0 || id >= topic->read_queues)
        return sb_refuse(request, MQRT_ILLEGAL_MESSAGE, "queueId[%" PRId64 "] is illegal", id);
    const sb_queue *queue = sb_queue_of(topic, id);
    if (offset < queue->min || offset > sb_queue_max(queue))
        return sb_refuse(request, MQRT_NO_MESSAGE, "offset is illegal, %" PRId64, offset);

    mqrt_str handle = sb_field(request, "extraInfo");
    int64_t pop_ms;
    mqrt_str_split(&handle, ' ');
    if (!mqrt_str_to_int(mqrt_str_split(&handle, ' '), &pop_ms))
        return sb_refuse(request, MQRT_SYSTEM_ERROR, "extraInfo is malformed");
    sb_group *group = sb_group_ensure(request->node, sb_field(request, "consumerGroup"));
    if (!group)
        return sb_refuse_group(request, sb_field(request, "consumerGroup"));
    sb_popped_ack(group, topic, id, offset, pop_ms);
    return MQRT_SUCCESS;
}

/* This acknowledges the old handle and hides the message again, even if that handle had expired. */
int sb_serve_change_invisible(sb_request *request)
{
    int code = sb_serve_ack(request);
    if (code != MQRT_SUCCESS)
        return code;
    sb_group *group = sb_group_entry(request->node, sb_field(request, "consumerGroup"));
    sb_popped_add(group, sb_request_topic(request), sb_number(request, "queueId", -1),
                  sb_number(request, "offset", -1), invisible_ms(request));
    reply_invisible_time(request);
    return MQRT_SUCCESS;
}
