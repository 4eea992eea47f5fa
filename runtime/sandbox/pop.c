/* POP, in 5.x. The stored offset moves when a message is popped. One that is not acknowledged in
 * its invisible time is copied to a retry topic of that group and topic, which pops read too. */
#include "sandbox/request.h"

#include <inttypes.h>

/* A real broker notices this long after the invisible time is over. */
#define REVIVE_LAG_US (3 * SB_SECOND)

enum { MAX_MESSAGES = 32, CLOCK_SLACK_MS = 500, RETRY_FIRST_ODDS = 5 };

typedef struct popped {
    mqrt_link link;
    mqrt_timer timer;
    sb_group *group;
    sb_topic *topic; /* Which it was read from: perhaps the retry topic. */
    int64_t queue_id, offset, pop_ms;
} popped;

sb_topic *sb_pop_retry_topic(sb_store *store, mqrt_str group, const sb_topic *topic, bool create)
{
    char *prefix = mqrt_format("%s%.*s_", MQRT_RETRY_PREFIX, MQRT_STR_ARGS(group));
    sb_topic *retry = sb_topic_of_group(store, prefix, topic->name, create ? 1 : 0);
    free(prefix);
    return retry;
}

static bool is_retry(const sb_topic *topic)
{
    return mqrt_str_starts(topic->name, MQRT_RETRY_PREFIX);
}

void sb_pops_wake(sb_topic *topic)
{
    MQRT_LIST_EACH (request, topic->pops, sb_request, waiting)
        sb_request_wake(request, sb_now(request->node));
}

static void free_popped(popped *message)
{
    mqrt_timer_cancel(&message->group->node->sandbox->timers, &message->timer);
    mqrt_list_remove(&message->link);
    free(message);
}

static void copy_for_retry(const popped *message, mqrt_record *record)
{
    sb_store *store = message->group->node->store;
    mqrt_buf properties = {0}, time = {0};
    mqrt_buf_add(&properties, record->properties);
    mqrt_buf_add_decimal(&time, message->pop_ms);
    sb_property_default(&properties, "1ST_POP_TIME", mqrt_buf_str(&time));
    record->properties = mqrt_buf_str(&properties);
    record->born_host = store->master->host;
    record->retries += record->retries < INT32_MAX;
    record->queue_id = 0;
    record->stored_ms = 0;
    sb_topic *retry = is_retry(message->topic)
                          ? message->topic
                          : sb_pop_retry_topic(store, message->group->name, message->topic, true);
    if (sb_offset_get(message->group, retry->name, 0) < 0)
        sb_offset_set(message->group, retry->name, 0, 0);
    sb_store_put(store, retry, record);
    mqrt_buf_deinit(&properties);
    mqrt_buf_deinit(&time);
    SB_EACH (topic, store->topics, sb_topic) /* Pops wait on the original topic. */
        sb_pops_wake(topic);
}

static void revive(mqrt_timer *timer)
{
    popped *message = MQRT_OWNER(timer, popped, timer);
    if (!message->group->node->alive)
        return;
    mqrt_record record;
    if (sb_queue_read(sb_queue_of(message->topic, message->queue_id), message->offset, &record))
        copy_for_retry(message, &record);
    free_popped(message);
}

static int64_t invisible_ms(const sb_request *request)
{
    int64_t asked = sb_number(request, "invisibleTime", 0);
    return MQRT_CLAMP(asked, 0, INT32_MAX);
}

static void hide(const sb_request *request, sb_source source, int64_t queue_id, int64_t offset)
{
    mqrt_node *node = request->node;
    popped *message = MQRT_NEW(popped);
    *message = (popped){.group = source.group,
                        .topic = source.topic,
                        .queue_id = queue_id,
                        .offset = offset,
                        .pop_ms = sb_epoch_ms(node)};
    mqrt_list_append(&source.group->popped, &message->link);
    mqrt_timer_set(&node->sandbox->timers, &message->timer,
                   sb_now(node) + invisible_ms(request) * SB_MS + REVIVE_LAG_US, revive);
}

void sb_popped_resume(sb_group *group)
{
    mqrt_timers *timers = &group->node->sandbox->timers;
    MQRT_LIST_EACH (message, group->popped, popped, link)
        if (!mqrt_timer_is_set(&message->timer))
            mqrt_timer_set(timers, &message->timer, message->timer.due, revive);
}

void sb_popped_clear(sb_group *group)
{
    MQRT_LIST_EACH (message, group->popped, popped, link)
        free_popped(message);
}

int64_t sb_popped_count(const sb_group *group, const sb_topic *topic)
{
    int64_t count = 0;
    MQRT_LIST_EACH (message, group->popped, popped, link)
        count += message->topic == topic;
    return count;
}

/* One pop, as it goes through the queues. */
typedef struct popping {
    sb_request *request;
    int64_t wanted;
    int64_t rest; /* Messages left behind. */
} popping;

/* A retried message goes out under its original topic, with its handle already on it. */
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

static int64_t start_of(const sb_request *request, sb_source source, int32_t id)
{
    const sb_queue *queue = sb_queue_of(source.topic, id);
    sb_cursor *cursor = sb_cursor_ensure(source.group, source.topic->name, id);
    bool from_pull = request->node->sandbox->options.pop_kv && cursor->pulled >= 0;
    int64_t start = from_pull ? cursor->pulled : cursor->stored, max = sb_queue_max(queue);
    cursor->reset = -1;
    /* A queue that still has its first message starts there, whatever was asked. */
    if (start < 0 && queue->min > 0 && !is_retry(source.topic) && sb_number(request, "initMode", 0))
        start = max - 1;
    return MQRT_CLAMP(start, queue->min, max);
}

static void list_item(mqrt_buf *list, bool retried, int32_t queue_id, int64_t offset)
{
    mqrt_buf_printf(list, "%s%d %d %" PRId64, list->size ? ";" : "", retried, queue_id, offset);
}

static void pop_queue(popping *pop, sb_source source, int32_t id, bool retried)
{
    sb_request *request = pop->request;
    mqrt_buf *starts = &request->reply->texts[0], *offsets = &request->reply->texts[1];
    const sb_queue *queue = sb_queue_of(source.topic, id);
    int64_t start = start_of(request, source, id);
    sb_reading reading = sb_reading_start(request, queue, start, pop->wanted);
    reading.end = sb_queue_max(queue);
    for (const sb_entry *entry;
         pop->wanted > 0 && (entry = sb_reading_next(&reading, &request->filter)); pop->wanted--) {
        int64_t offset = reading.offset - 1;
        if (reading.count == 1) {
            list_item(starts, is_retry(source.topic), id, start);
            list_item(offsets, is_retry(source.topic), id, offset);
        } else {
            mqrt_buf_printf(offsets, ",%" PRId64, offset);
        }
        if (retried)
            write_retried(request, entry->bytes, start);
        else
            mqrt_buf_add(&request->reply->body, entry->bytes);
        hide(request, source, id, offset);
    }
    /* The KV service goes on from the pull offset, and stores where this pop began. */
    bool is_kv = request->node->sandbox->options.pop_kv;
    sb_offset_set(source.group, source.topic->name, id, is_kv ? start : reading.offset);
    if (is_kv)
        sb_cursor_ensure(source.group, source.topic->name, id)->pulled = reading.offset;
    pop->rest += sb_queue_max(queue) - reading.offset;
    if (request->reply->body.size > MQRT_BODY_MAX_BYTES)
        pop->wanted = 0; /* The reply must fit in a frame. */
}

static void pop_queues(popping *pop, sb_source source)
{
    mqrt_node *node = pop->request->node;
    sb_source retry = {source.group,
                       sb_pop_retry_topic(node->store, source.group->name, source.topic, false)};
    uint64_t luck = mqrt_random(&node->sandbox->random) >> 1;
    bool retry_first = luck % RETRY_FIRST_ODDS == 0;
    int64_t id = sb_number(pop->request, "queueId", -1);
    uint64_t count = (uint64_t)source.topic->read_queues;
    if (retry.topic && retry_first)
        pop_queue(pop, retry, 0, true);
    if (id >= 0)
        pop_queue(pop, source, (int32_t)id, false);
    for (uint64_t i = 0; id < 0 && i < count; i++)
        pop_queue(pop, source, (int32_t)((luck + i) % count), false);
    if (retry.topic && !retry_first)
        pop_queue(pop, retry, 0, true);
}

static void describe_hiding(sb_request *request)
{
    mqrt_frame *frame = &request->reply->frame;
    mqrt_frame_set_int(frame, "popTime", sb_epoch_ms(request->node));
    mqrt_frame_set_int(frame, "invisibleTime", invisible_ms(request));
    mqrt_frame_set_int(frame, "reviveQid", 0);
}

/* The poll time counts from when the client says that it asked, on the broker's clock. */
static int64_t poll_left_ms(const sb_request *request)
{
    int64_t born_ms = sb_number(request, "bornTime", 0),
            poll_ms = sb_number(request, "pollTime", 0);
    return MQRT_CLAMP(born_ms, 0, INT64_MAX / SB_SECOND) + MQRT_CLAMP(poll_ms, 0, INT32_MAX) -
           sb_epoch_ms(request->node);
}

/* A client that sends 0 leaves the time to the broker. */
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
    sb_source source;
    int code = check_pop(request);
    if (code != MQRT_SUCCESS || (code = sb_source_find(request, &source)) != MQRT_SUCCESS)
        return code;
    popping pop = {request, sb_number(request, "maxMsgNums", 0), 0};
    pop_queues(&pop, source);

    sb_reply *reply = request->reply;
    bool found = reply->body.size > 0;
    if (!found && sb_number(request, "pollTime", 0) > 0 && poll_left_ms(request) > 0)
        return sb_request_hold(request, &source.topic->pops,
                               sb_now(request->node) + poll_left_ms(request) * SB_MS, sb_serve_pop);
    describe_hiding(request);
    mqrt_frame_set_int(&reply->frame, "restNum", pop.rest);
    mqrt_frame_set_str(&reply->frame, "startOffsetInfo", mqrt_buf_str(&reply->texts[0]));
    mqrt_frame_set_str(&reply->frame, "msgOffsetInfo", mqrt_buf_str(&reply->texts[1]));
    mqrt_buf_add_text(&reply->remark, found ? "FOUND" : "NO_MESSAGE_IN_QUEUE");
    return found ? MQRT_SUCCESS : MQRT_POLL_TIMEOUT;
}

/* An acknowledgement that matches nothing, being late or wrong, succeeds and has no effect. */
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
    MQRT_LIST_EACH (message, group->popped, popped, link) {
        if (message->topic == topic && message->queue_id == id && message->offset == offset &&
            message->pop_ms == pop_ms) {
            free_popped(message);
            break;
        }
    }
    return MQRT_SUCCESS;
}

/* This acknowledges the old handle and hides the message anew, even if that handle had run out. */
int sb_serve_change_invisible(sb_request *request)
{
    int code = sb_serve_ack(request);
    if (code != MQRT_SUCCESS)
        return code;
    sb_source source = {sb_group_entry(request->node, sb_field(request, "consumerGroup")),
                        sb_request_topic(request)};
    hide(request, source, sb_number(request, "queueId", -1), sb_number(request, "offset", -1));
    describe_hiding(request);
    return MQRT_SUCCESS;
}
