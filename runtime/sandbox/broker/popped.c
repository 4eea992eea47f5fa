/* Messages that were popped and not yet acknowledged. When its invisible time ends, such a message
 * is copied to a retry topic of its group and topic. */
#include "sandbox/broker/request.h"

/* A real broker notices this long after the invisible time is over. */
#define REVIVE_LAG_US (3 * SB_SECOND)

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
    sb_topic *retry = sb_is_retry_topic(message->topic)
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

void sb_popped_add(sb_group *group, sb_topic *topic, int64_t queue_id, int64_t offset,
                   int64_t invisible_ms)
{
    mqrt_node *node = group->node;
    popped *message = MQRT_NEW(popped);
    *message = (popped){.group = group,
                        .topic = topic,
                        .queue_id = queue_id,
                        .offset = offset,
                        .pop_ms = sb_epoch_ms(node)};
    mqrt_list_append(&group->popped, &message->link);
    mqrt_timer_set(&node->sandbox->timers, &message->timer,
                   sb_now(node) + invisible_ms * SB_MS + REVIVE_LAG_US, revive);
}

void sb_popped_ack(sb_group *group, const sb_topic *topic, int64_t queue_id, int64_t offset,
                   int64_t pop_ms)
{
    MQRT_LIST_EACH (message, group->popped, popped, link) {
        if (message->topic == topic && message->queue_id == queue_id && message->offset == offset &&
            message->pop_ms == pop_ms) {
            free_popped(message);
            break;
        }
    }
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
