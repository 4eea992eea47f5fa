/* Sends, batches, and messages sent back for a retry or to the dead-letter topic. */
#include "remoting/wire/delay.h"
#include "sandbox/handlers/handlers.h"

#include <inttypes.h>

/* A broker reads properties into a map, so if a name is repeated, the last value wins. */
static void copy_properties(mqrt_buf *out, mqrt_str properties)
{
    for (mqrt_str name, value; mqrt_properties_next(&properties, &name, &value);) {
        char *text = mqrt_str_dup(name);
        sb_property_set(out, text, value);
        free(text);
    }
}

/* Request 10 has full field names. The other send requests use single letters. */
static const char *name_of(const sb_request *request, char letter)
{
    static const char *const names[][2] = {
        {"a", "producerGroup"}, {"b", "topic"},
        {"c", "defaultTopic"},  {"d", "defaultTopicQueueNums"},
        {"e", "queueId"},       {"f", "sysFlag"},
        {"g", "bornTimestamp"}, {"h", "flag"},
        {"i", "properties"},    {"j", "reconsumeTimes"},
        {"k", "unitMode"},      {"l", "maxReconsumeTimes"},
        {"m", "batch"},
    };
    return names[letter - 'a'][request->frame->code == MQRT_REQ_SEND_LONG];
}

static mqrt_str text_of(const sb_request *request, char letter)
{
    return sb_field(request, name_of(request, letter));
}

static int64_t number_of(const sb_request *request, char letter, int64_t otherwise)
{
    return sb_number(request, name_of(request, letter), otherwise);
}

static int32_t any_queue(sb_topic *topic)
{
    return (int32_t)(topic->next_queue++ % (size_t)topic->write_queues);
}

static int refuse_on_replica(sb_request *request)
{
    return sb_is_4(request->node)
               ? sb_refuse(request, MQRT_UNAVAILABLE, "service not available now: slave")
               : sb_refuse(request, MQRT_BUSY, "[REJECTREQUEST]system busy");
}

/* The topic of a send. If it is missing, it is created when the broker creates topics; otherwise
 * NULL. */
static sb_topic *target_of(const sb_request *request, mqrt_str name)
{
    sb_store *store = request->node->store;
    sb_topic *topic = sb_map_get(&store->topics, name);
    if (topic)
        return topic;
    if (!request->node->sandbox->options.no_auto_topics &&
        mqrt_str_is(text_of(request, 'c'), MQRT_TEMPLATE_TOPIC)) {
        int64_t asked = number_of(request, 'd', 0);
        int32_t queues = (int32_t)MQRT_CLAMP(asked, 0, SB_TEMPLATE_QUEUES);
        return sb_topic_set(store, name, queues, queues);
    }
    return mqrt_str_starts(name, MQRT_RETRY_PREFIX) ? sb_topic_set(store, name, 1, 1) : NULL;
}

/* Whether a send to the group's retry topic goes to its dead-letter topic instead. */
static bool is_dead_letter(const sb_request *request, const sb_group *group, int32_t retries)
{
    int64_t max = number_of(request, 'l', group->settings.max_retries);
    return sb_is_4(request->node) ? retries >= max : retries > max || sb_locks_any(group);
}

static int store_one(sb_request *request, sb_topic *topic, mqrt_record *record,
                     mqrt_buf *properties)
{
    sb_property_set(properties, "CLUSTER", mqrt_str_of(SB_CLUSTER));
    if (!sb_is_4(request->node)) {
        sb_property_default(properties, "MSG_REGION", mqrt_str_of("DefaultRegion"));
        sb_property_default(properties, "TRACE_ON", mqrt_str_of("true"));
    }
    record->properties = mqrt_buf_str(properties);
    const char *error = sb_store_accept(request->node->store, topic, record);
    if (error)
        return sb_refuse(request, MQRT_ILLEGAL_MESSAGE, "%s", error);
    mqrt_buf *ids = &request->reply->texts[0];
    if (ids->size > 0)
        mqrt_buf_add_char(ids, ',');
    mqrt_record_offset_id(ids, record);
    return MQRT_SUCCESS;
}

static bool is_delayed(mqrt_str properties)
{
    int64_t level;
    return mqrt_str_to_int(mqrt_properties_get(properties, "DELAY"), &level) && level > 0;
}

static int send_single(sb_request *request, sb_topic *topic, mqrt_record *record)
{
    mqrt_node *node = request->node;
    mqrt_buf *properties = &request->reply->texts[1];
    copy_properties(properties, record->properties);
    if (record->body.size == 0 && !sb_is_4(node))
        return sb_refuse(request, MQRT_SYSTEM_ERROR, "the body is empty");
    /* 4.x treats any message with this property as a new transaction, even a retry. */
    bool is_retry = !sb_is_4(node) && record->retries > 0 && is_delayed(record->properties);
    if (mqrt_str_is(mqrt_properties_get(record->properties, "TRAN_MSG"), "true") && !is_retry)
        return sb_refuse(request, MQRT_NO_PERMISSION, "sending transaction message is forbidden");
    if (mqrt_str_starts(topic->name, MQRT_RETRY_PREFIX)) {
        mqrt_str name = mqrt_str_of(topic->name.at + strlen(MQRT_RETRY_PREFIX));
        const sb_group *group = sb_group_ensure(node, name);
        if (!group)
            return sb_refuse_group(request, name);
        if (is_dead_letter(request, group, record->retries)) {
            topic = sb_topic_of_group(node->store, MQRT_DLQ_PREFIX, name, 1);
            record->queue_id = 0;
            sb_property_set(properties, "DELAY", mqrt_str_of(sb_is_4(node) ? "0" : "-1"));
        }
    }
    if (!sb_is_4(node))
        sb_property_add_id(node->sandbox, properties);
    return store_one(request, topic, record, properties);
}

/* A batch is stored whole or not at all. */
static const char *check_batch(const sb_topic *topic, const mqrt_record *batch)
{
    if (batch->body.size == 0 || batch->body.size > MQRT_BODY_MAX_BYTES)
        return "the batch is empty, or over the limit of 4 MiB";
    if (is_delayed(batch->properties) || mqrt_str_starts(topic->name, MQRT_RETRY_PREFIX))
        return "a batch can have no delay, and cannot go to a retry topic";
    mqrt_record part;
    for (mqrt_str rest = batch->body; rest.size > 0;) {
        if (!mqrt_batch_read(&rest, &part))
            return "the batch is malformed";
        if (part.properties.size + batch->properties.size > MQRT_PROPERTIES_MAX_BYTES)
            return "the properties are over the limit of 32767 bytes";
    }
    return NULL;
}

static int send_batch(sb_request *request, sb_topic *topic, mqrt_record *batch)
{
    const char *error = check_batch(topic, batch);
    if (error)
        return sb_refuse(request, MQRT_ILLEGAL_MESSAGE, "%s", error);
    mqrt_buf *ids = &request->reply->texts[0], *properties = &request->reply->texts[1];
    batch->offset = sb_queue_max(sb_queue_of(topic, batch->queue_id));
    for (mqrt_str rest = batch->body; rest.size > 0;) {
        mqrt_record record = *batch;
        mqrt_batch_read(&rest, &record);
        properties->size = 0;
        mqrt_buf_add(properties, record.properties);
        sb_property_set(properties, "CLUSTER", mqrt_str_of(SB_CLUSTER));
        mqrt_buf_add(properties, batch->properties);
        record.properties = mqrt_buf_str(properties);
        sb_store_put(request->node->store, topic, &record);
        mqrt_record_offset_id(ids, &record);
        if (rest.size > 0)
            mqrt_buf_add_char(ids, ',');
    }
    return MQRT_SUCCESS;
}

static void describe_sent(sb_request *request, const mqrt_record *record)
{
    mqrt_frame *frame = &request->reply->frame;
    mqrt_frame_set_str(frame, "msgId", mqrt_buf_str(&request->reply->texts[0]));
    mqrt_frame_set_int(frame, "queueId", record->queue_id);
    mqrt_frame_set_int(frame, "queueOffset", MQRT_MAX(record->offset, 0));
    mqrt_frame_set(frame, "MSG_REGION", "DefaultRegion");
    mqrt_frame_set(frame, "TRACE_ON", "true");
    if (!sb_is_4(request->node))
        mqrt_frame_set_str(frame, "transactionId",
                           mqrt_properties_get(record->properties, "UNIQ_KEY"));
}

int sb_serve_send(sb_request *request)
{
    if (sb_is_replica(request->node))
        return refuse_on_replica(request);
    mqrt_str name = text_of(request, 'b');
    if (!sb_name_is_valid(name, SB_TOPIC_MAX_BYTES))
        return sb_refuse(request, sb_bad_parameter(request),
                         "The specified topic is blank, too long or contains illegal characters");
    sb_topic *topic = target_of(request, name);
    if (!topic)
        return sb_refuse_topic(request, name);
    int64_t queue_id = number_of(request, 'e', -1);
    if (queue_id >= MQRT_MAX(topic->read_queues, topic->write_queues))
        return sb_refuse(request, sb_bad_parameter(request),
                         "request queueId[%" PRId64 "] is illegal", queue_id);
    if (queue_id < 0 && topic->write_queues == 0)
        return sb_refuse(request, MQRT_SYSTEM_ERROR, "java.lang.ArithmeticException: / by zero");

    mqrt_record record = {
        .queue_id = queue_id < 0 ? any_queue(topic) : (int32_t)queue_id,
        .sys_flag = (int32_t)number_of(request, 'f', 0),
        .born_ms = number_of(request, 'g', 0),
        .user_flag = (int32_t)number_of(request, 'h', 0),
        .properties = text_of(request, 'i'),
        .retries = (int32_t)number_of(request, 'j', 0),
        .born_host = request->connection->host,
        .body = request->frame->body,
    };
    bool batch = mqrt_str_is(text_of(request, 'm'), "true");
    int code = (batch ? send_batch : send_single)(request, topic, &record);
    if (code == MQRT_SUCCESS)
        describe_sent(request, &record);
    return code;
}

/* Turns a stored record into its copy for delay `level`, or with 0 for the dead-letter topic. */
static void prepare_copy(sb_request *request, mqrt_record *record, int64_t level)
{
    mqrt_buf *text = &request->reply->texts[0], *properties = &request->reply->texts[1];
    copy_properties(properties, record->properties);
    sb_property_default(properties, "RETRY_TOPIC", record->topic);
    mqrt_record_offset_id(text, record);
    sb_property_default(properties, "ORIGIN_MESSAGE_ID", mqrt_buf_str(text));
    sb_property_set(properties, "WAIT", mqrt_str_of("false"));
    text->size = 0;
    mqrt_buf_add_decimal(text, MQRT_MIN(level, MQRT_DELAY_LEVELS));
    sb_property_set(properties, "DELAY", mqrt_buf_str(text));
    /* A timer that has expired must not start again. */
    sb_property_set(properties, "TIMER_DELAY_SEC", (mqrt_str){0});
    sb_property_set(properties, "TIMER_DELAY_MS", (mqrt_str){0});
    sb_property_set(properties, "TIMER_DELIVER_MS", (mqrt_str){0});
    record->properties = mqrt_buf_str(properties);
    record->retries += record->retries < INT32_MAX;
    record->stored_ms = 0;
}

int sb_serve_send_back(sb_request *request)
{
    sb_store *store = request->node->store;
    if (sb_is_replica(request->node))
        return sb_refuse(request, MQRT_SYSTEM_ERROR, "no master available");
    mqrt_str name = sb_field(request, "group");
    const sb_group *group = sb_group_ensure(request->node, name);
    if (!group)
        return sb_refuse_group(request, name);
    if (group->settings.retry_queues <= 0)
        return MQRT_SUCCESS;
    sb_topic *topic = sb_group_retry_topic(group);
    if (!(topic->perm & MQRT_PERM_WRITE))
        return sb_refuse(request, MQRT_NO_PERMISSION, "the topic[%s] sending message is forbidden",
                         topic->name.at);
    mqrt_record record;
    int64_t log_offset = sb_number(request, "offset", -1);
    if (!sb_log_read(request->node, log_offset, &record))
        return sb_refuse(request, MQRT_SYSTEM_ERROR, "look message by offset failed, %" PRId64,
                         log_offset);

    int64_t level = sb_number(request, "delayLevel", 0);
    if (level < 0 ||
        record.retries >= sb_number(request, "maxReconsumeTimes", group->settings.max_retries)) {
        if (!sb_is_4(request->node) && !sb_field(request, "originTopic").at)
            return sb_refuse(request, MQRT_SYSTEM_ERROR, "a dead letter needs originTopic");
        topic = sb_topic_of_group(store, MQRT_DLQ_PREFIX, name, 1);
        level = 0;
    } else if (level == 0) {
        level = MQRT_FIRST_RETRY_LEVEL + (int64_t)record.retries;
    }
    prepare_copy(request, &record, level);
    /* The group's setting picks the queue, though the topic may have been made with fewer. */
    int64_t queues =
        level == 0 ? 1 : MQRT_MIN(group->settings.retry_queues, MQRT_SANDBOX_MAX_QUEUES);
    record.queue_id = (int32_t)(topic->next_queue++ % (size_t)queues);
    sb_topic_grow(topic, record.queue_id + 1);
    const char *error = sb_store_accept(store, topic, &record);
    return error ? sb_refuse(request, MQRT_SYSTEM_ERROR, "%s", error) : MQRT_SUCCESS;
}
