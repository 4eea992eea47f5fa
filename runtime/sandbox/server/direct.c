/* Direct access to the brokers' state, without requests, for the simulator and the command line. */
#include "sandbox/broker/state.h"

static sb_topic *topic_of(const mqrt_node *master, const char *name)
{
    return master ? sb_map_get(&master->store->topics, mqrt_str_of(name)) : NULL;
}

static sb_queue *queue_of(const mqrt_sandbox *sandbox, const mqrt_queue *name)
{
    return sb_queue_of(topic_of(mqrt_sandbox_master(sandbox, name->broker), name->topic), name->id);
}

static sb_group *group_of(const mqrt_node *node, const char *name)
{
    return node ? sb_map_get(&node->groups, mqrt_str_of(name)) : NULL;
}

const char *mqrt_sandbox_set_topic(mqrt_sandbox *sandbox, const char *broker, const char *topic,
                                   int32_t queues)
{
    if (!sb_name_is_valid(mqrt_str_of(topic), SB_TOPIC_MAX_BYTES))
        return "a topic's name is 1 to 127 letters, digits and _-%|";
    if (strcmp(topic, MQRT_TEMPLATE_TOPIC) == 0)
        return "that topic's name is reserved";
    if (queues < 0 || queues > MQRT_SANDBOX_MAX_QUEUES)
        return "a topic has from 0 to 16384 queues on a broker";
    if (broker && !mqrt_sandbox_master(sandbox, broker))
        return "there is no such broker";
    MQRT_EACH (store, sandbox->stores)
        if (!broker || strcmp(broker, store->name) == 0)
            sb_topic_set(store, mqrt_str_of(topic), queues, queues);
    return NULL;
}

void mqrt_node_delete_topic(mqrt_node *broker, const char *topic)
{
    sb_topic_delete(broker->store, mqrt_str_of(topic));
}

void mqrt_node_set_perm(mqrt_node *broker, const char *topic_name, int32_t perm)
{
    sb_topic *topic = topic_of(broker, topic_name);
    if (topic)
        topic->perm = perm;
}

mqrt_group_settings *mqrt_node_group(mqrt_node *broker, const char *group_name)
{
    sb_group *group = sb_group_create(broker, mqrt_str_of(group_name));
    sb_offsets_replicate(broker->store);
    return group ? &group->settings : NULL;
}

void mqrt_node_delete_group(mqrt_node *broker, const char *group)
{
    sb_group_delete(sb_group_entry(broker, mqrt_str_of(group)), true);
}

void mqrt_node_set_readable(mqrt_node *broker, const char *group, const char *topic, bool readable)
{
    sb_group_set_readable(sb_group_entry(broker, mqrt_str_of(group)), mqrt_str_of(topic), readable);
}

const char *mqrt_sandbox_topic_at(const mqrt_sandbox *sandbox, size_t index)
{
    if (index >= sandbox->topic_names.items.count)
        return NULL;
    return ((const sb_topic_name *)sandbox->topic_names.items.at[index])->name.at;
}

bool mqrt_sandbox_queue_at(const mqrt_sandbox *sandbox, const char *topic_name, size_t index,
                           mqrt_queue *queue)
{
    MQRT_EACH (store, sandbox->stores) {
        const sb_topic *topic = topic_of(store->master, topic_name);
        size_t count = topic ? (size_t)topic->read_queues : 0;
        if (index < count) {
            *queue = (mqrt_queue){topic->name.at, store->name, (int32_t)index};
            return true;
        }
        index -= count;
    }
    return false;
}

static bool choose_queue(mqrt_sandbox *sandbox, const mqrt_sandbox_message *message,
                         mqrt_queue *queue)
{
    if (!message->broker) {
        sb_topic_name *name = sb_map_get(&sandbox->topic_names, mqrt_str_of(message->topic));
        if (name && !mqrt_sandbox_queue_at(sandbox, message->topic, name->next_queue, queue))
            name->next_queue = 0;
        return name && mqrt_sandbox_queue_at(sandbox, message->topic, name->next_queue++, queue);
    }
    const mqrt_node *master = mqrt_sandbox_master(sandbox, message->broker);
    sb_topic *topic = topic_of(master, message->topic);
    if (!topic || MQRT_MAX(message->queue_id, 0) >= topic->write_queues)
        return false;
    *queue = (mqrt_queue){topic->name.at, master->store->name, message->queue_id};
    if (queue->id < 0)
        queue->id = (int32_t)(topic->next_queue++ % (size_t)topic->write_queues);
    return true;
}

const char *mqrt_sandbox_append(mqrt_sandbox *sandbox, const mqrt_sandbox_message *message,
                                mqrt_queue *queue, mqrt_record *record)
{
    mqrt_queue chosen;
    if (!choose_queue(sandbox, message, &chosen))
        return "there is no such topic or queue";
    mqrt_node *master = mqrt_sandbox_master(sandbox, chosen.broker);
    mqrt_buf properties = {0};
    mqrt_buf_add(&properties, message->properties);
    sb_property_add_id(sandbox, &properties);
    mqrt_record stored = {
        .queue_id = chosen.id,
        .sys_flag = message->sys_flag,
        .born_ms = message->stored_ms ? message->stored_ms : sb_epoch_ms(master),
        .stored_ms = message->stored_ms,
        .born_host = master->host,
        .body = message->body,
        .properties = mqrt_buf_str(&properties),
    };
    const char *error = sb_store_accept(master->store, topic_of(master, chosen.topic), &stored);
    mqrt_buf_deinit(&properties);
    if (!error && queue)
        *queue = chosen;
    if (!error && record)
        *record = stored;
    return error;
}

bool mqrt_sandbox_range(const mqrt_sandbox *sandbox, const mqrt_queue *queue_name, int64_t *min,
                        int64_t *max)
{
    const sb_queue *queue = queue_of(sandbox, queue_name);
    if (!queue)
        return false;
    *min = queue->min;
    *max = sb_queue_max(queue);
    return true;
}

bool mqrt_sandbox_record(const mqrt_sandbox *sandbox, const mqrt_queue *queue, int64_t offset,
                         mqrt_record *record)
{
    return sb_queue_read(queue_of(sandbox, queue), offset, record);
}

void mqrt_sandbox_trim(mqrt_sandbox *sandbox, const mqrt_queue *queue_name, int64_t min)
{
    sb_queue *queue = queue_of(sandbox, queue_name);
    if (queue)
        sb_log_trim(mqrt_sandbox_master(sandbox, queue_name->broker)->store, queue, min);
}

int64_t mqrt_sandbox_offset(const mqrt_sandbox *sandbox, const char *group, const mqrt_queue *queue)
{
    return sb_offset_get(group_of(mqrt_sandbox_master(sandbox, queue->broker), group),
                         mqrt_str_of(queue->topic), queue->id);
}

void mqrt_sandbox_set_offset(mqrt_sandbox *sandbox, const char *group_name, const mqrt_queue *queue,
                             int64_t offset)
{
    if (!queue_of(sandbox, queue))
        return;
    mqrt_node *master = mqrt_sandbox_master(sandbox, queue->broker);
    sb_group_ensure(master, mqrt_str_of(group_name));
    sb_group *group = sb_group_entry(master, mqrt_str_of(group_name));
    sb_offset_set(group, mqrt_str_of(queue->topic), queue->id, offset);
    sb_cursor_ensure(group, mqrt_str_of(queue->topic), queue->id)->period = -1; /* Saved already. */
}

const char *mqrt_node_member_at(const mqrt_node *broker, const char *group_name, size_t index)
{
    const sb_group *group = group_of(broker, group_name);
    if (group)
        MQRT_LIST_EACH (member, group->members, sb_member, in_group)
            if (index-- == 0)
                return member->id;
    return NULL;
}

const char *mqrt_sandbox_lock_holder(const mqrt_sandbox *sandbox, const char *group,
                                     const mqrt_queue *queue)
{
    return sb_lock_holder(group_of(mqrt_sandbox_master(sandbox, queue->broker), group), queue);
}

static int64_t backlog_in(const sb_store *store, const sb_group *group, const sb_topic *topic)
{
    if (!topic)
        return 0;
    int64_t left = sb_delayed_count(store, topic) + (group ? sb_popped_count(group, topic) : 0);
    for (int32_t id = 0; id < topic->read_queues; id++) {
        const sb_queue *queue = sb_queue_of(topic, id);
        int64_t stored = sb_offset_get(group, topic->name, id), max = sb_queue_max(queue);
        left += max - (stored > max ? queue->min : MQRT_MAX(stored, queue->min));
    }
    return left;
}

int64_t mqrt_sandbox_backlog(const mqrt_sandbox *sandbox, const char *group_name,
                             const char *topic_name)
{
    int64_t left = 0;
    MQRT_EACH (store, sandbox->stores) {
        const sb_group *group = group_of(store->master, group_name);
        const sb_topic *topic = topic_of(store->master, topic_name);
        const sb_topic *retry =
            sb_topic_of_group(store, MQRT_RETRY_PREFIX, mqrt_str_of(group_name), 0);
        left += backlog_in(store, group, retry);
        if (topic && topic != retry)
            left += backlog_in(store, group, topic) +
                    backlog_in(store, group,
                               sb_pop_retry_topic(store, mqrt_str_of(group_name), topic, false));
    }
    return left;
}

void mqrt_sandbox_set_pop(mqrt_sandbox *sandbox, const char *group_name, const char *topic,
                          bool pop)
{
    MQRT_EACH (store, sandbox->stores) {
        sb_group *group = sb_group_entry(store->master, mqrt_str_of(group_name));
        SB_ENSURE(&group->progress, mqrt_str_of(topic), sb_progress)->pop = pop;
    }
}
