/* Messages that wait for a delay level or a timer before they enter their queue. They are in the
 * log, so they survive a crash unless it shortens the log. */
#include "remoting/wire/delay.h"
#include "sandbox/broker/state.h"

#define TIMER_MAX_MS (INT64_C(3) * 24 * 3600 * 1000)

static const char *const TIMERS[] = {"TIMER_DELAY_SEC", "TIMER_DELAY_MS", "TIMER_DELIVER_MS"};

typedef struct delayed {
    mqrt_link link;
    mqrt_timer timer;
    sb_store *store;
    sb_topic *topic;
    int64_t log_offset;
} delayed;

static void free_delayed(delayed *message)
{
    mqrt_timer_cancel(&message->store->master->sandbox->timers, &message->timer);
    mqrt_list_remove(&message->link);
    free(message);
}

static void deliver(mqrt_timer *timer)
{
    delayed *message = MQRT_OWNER(timer, delayed, timer);
    if (!message->store->master->alive)
        return;
    mqrt_record record;
    MQRT_CHECK(sb_log_read(message->store->master, message->log_offset, &record));
    record.stored_ms = 0;
    sb_store_put(message->store, message->topic, &record)->delayed_at = message->log_offset;
    free_delayed(message);
}

void sb_delayed_add(sb_store *store, sb_topic *topic, int64_t log_offset, int64_t wait_us)
{
    delayed *message = MQRT_NEW(delayed);
    *message = (delayed){.store = store, .topic = topic, .log_offset = log_offset};
    mqrt_list_append(&store->delayed, &message->link);
    mqrt_timer_set(&store->master->sandbox->timers, &message->timer,
                   sb_now(store->master) + wait_us, deliver);
}

/* Clamped, so that arithmetic on it is safe. */
static bool number_of(const mqrt_record *record, const char *name, int64_t *number)
{
    if (!mqrt_str_to_int(mqrt_properties_get(record->properties, name), number))
        return false;
    *number = MQRT_CLAMP(*number, 0, INT64_MAX / SB_SECOND);
    return true;
}

static bool has_level(const mqrt_record *record)
{
    int64_t level;
    return number_of(record, "DELAY", &level) && level > 0;
}

static void store_delayed(sb_store *store, sb_topic *topic, mqrt_record *record, int64_t delay_ms)
{
    mqrt_buf properties = {0};
    char *queue_id = mqrt_format("%d", record->queue_id);
    mqrt_buf_add(&properties, record->properties);
    for (size_t i = 0; has_level(record) && !sb_is_4(store->master) && i < MQRT_COUNT(TIMERS); i++)
        sb_property_set(&properties, TIMERS[i], (mqrt_str){0});
    sb_property_set(&properties, "REAL_TOPIC", topic->name);
    sb_property_set(&properties, "REAL_QID", mqrt_str_of(queue_id));
    record->properties = mqrt_buf_str(&properties);
    record->offset = -1;
    sb_log_append(store, topic, record);
    mqrt_buf_deinit(&properties);
    free(queue_id);

    bool at_once = store->master->sandbox->options.immediate_delays;
    sb_delayed_add(store, topic, record->log_offset, at_once ? 0 : delay_ms * SB_MS);
}

static bool has_bad_timer(const mqrt_record *record)
{
    int64_t number;
    for (size_t i = 0; i < MQRT_COUNT(TIMERS); i++)
        if (mqrt_properties_get(record->properties, TIMERS[i]).at)
            return !number_of(record, TIMERS[i], &number);
    return false;
}

/* A level overrides a timer, and 4.x has no timers. */
static int64_t delay_of(const mqrt_node *node, const mqrt_record *record)
{
    int64_t number;
    if (number_of(record, "DELAY", &number) && number > 0)
        return mqrt_delay_of_level(number);
    if (sb_is_4(node))
        return 0;
    if (number_of(record, "TIMER_DELAY_SEC", &number))
        return number * 1000;
    if (number_of(record, "TIMER_DELAY_MS", &number))
        return number;
    return number_of(record, "TIMER_DELIVER_MS", &number) ? number - sb_epoch_ms(node) : 0;
}

const char *sb_store_accept(sb_store *store, sb_topic *topic, mqrt_record *record)
{
    if (record->body.size > MQRT_BODY_MAX_BYTES)
        return "the body is over the limit of 4 MiB";
    if (record->properties.size > MQRT_PROPERTIES_MAX_BYTES)
        return "the properties are over the limit of 32767 bytes";
    if (!sb_is_4(store->master) && !has_level(record) && has_bad_timer(record))
        return "timer message illegal: its time is not a number";
    int64_t delay_ms = delay_of(store->master, record);
    if (delay_ms > TIMER_MAX_MS)
        return "the timer is over the limit of 3 days";
    if (delay_ms > 0)
        store_delayed(store, topic, record, delay_ms);
    else
        sb_store_put(store, topic, record);
    return NULL;
}

void sb_delayed_resume(sb_store *store)
{
    mqrt_timers *timers = &store->master->sandbox->timers;
    MQRT_LIST_EACH (message, store->delayed, delayed, link)
        if (!mqrt_timer_is_set(&message->timer))
            mqrt_timer_set(timers, &message->timer, message->timer.due, deliver);
}

void sb_delayed_drop(sb_store *store, int64_t log_offset)
{
    MQRT_LIST_EACH (message, store->delayed, delayed, link)
        if (message->log_offset >= log_offset)
            free_delayed(message);
}

int64_t sb_delayed_count(const sb_store *store, const sb_topic *topic)
{
    int64_t count = 0;
    MQRT_LIST_EACH (message, store->delayed, delayed, link)
        count += message->topic == topic;
    return count;
}
