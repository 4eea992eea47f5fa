#include "core/copy.h"

#include "core/copy_history.h"
#include "core/group.h"
#include "core/process_queue.h"
#include "core/producer.h"
#include "core/session.h"
#include "remoting/wire/delay.h"
#include "remoting/wire/packed.h"

enum {
    SEND_TIMEOUT_MS = 5000,
    ROUTE_MAX_AGE_MS = 1000,
    NEW_ROUTE_TIMEOUT_MS = 10000,  /* For the route of a retry topic that the copy has created. */
    BROKER_PROPERTIES_BYTES = 512, /* Room for the properties that a broker adds. */
};

static mqrt_pq *pq_of(const mqrt_copy *copy)
{
    return copy->slot->batch->pq;
}

static mqrt_core *core_of(const mqrt_copy *copy)
{
    return pq_of(copy)->group->core;
}

/* ---- Properties ---- */

static bool is_left_out(mqrt_str name)
{
    return mqrt_property_is_spent(name) || mqrt_str_is(name, "UNIQ_KEY") ||
           mqrt_str_is(name, MQRT_TOPIC_PROPERTY);
}

static void add_number(mqrt_buf *out, const char *name, int64_t number)
{
    char *text = mqrt_format("%lld", (long long)number);
    mqrt_properties_add(out, name, mqrt_str_of(text));
    free(text);
}

/* A message that is read from a dead-letter topic, or was forwarded with all its properties, has a
 * RETRY_TOPIC of an earlier group. That stays, for the scripts that read it. */
static void add_topic(mqrt_buf *out, const mqrt_slot *slot, const mqrt_record *record)
{
    mqrt_str topic = mqrt_str_of(mqrt_slot_queue(slot)->topic);
    mqrt_str named = mqrt_properties_get(record->properties, "RETRY_TOPIC");
    if (named.at && mqrt_str_is(topic, slot->batch->pq->group->retry_topic))
        topic = mqrt_retried_topic(record->properties);
    if (!named.at)
        mqrt_properties_add(out, "RETRY_TOPIC", topic);
    else if (!mqrt_str_equal(topic, named))
        mqrt_properties_add(out, MQRT_TOPIC_PROPERTY, topic);
}

/* While anyone holds a queue lock under the group's name, 5.x turns a retry into a dead letter and
 * answers success. An invalid timer makes it refuse instead: a delay level removes the timer
 * unread, but a dead letter has lost its level. */
static void add_delay(mqrt_buf *out, const mqrt_copy *copy)
{
    add_number(out, "DELAY", mqrt_delay_level(copy->options.due_ms - core_of(copy)->now_ms));
    if (pq_of(copy)->session->broker->peer->version >= MQRT_VERSION_5)
        mqrt_properties_add(out, "TIMER_DELAY_SEC", mqrt_str_of("none"));
}

/* Adds `text` unless there is such a property or no room for it, and empties `text`. */
static void add_if_room(mqrt_buf *out, const char *name, mqrt_buf *text)
{
    if (!mqrt_properties_get(mqrt_buf_str(out), name).at &&
        out->size < MQRT_PROPERTIES_MAX_BYTES - BROKER_PROPERTIES_BYTES)
        mqrt_properties_add(out, name, mqrt_buf_str(text));
    text->size = 0;
}

static void write_properties(mqrt_buf *out, const mqrt_copy *copy, const mqrt_record *record)
{
    for (mqrt_str rest = record->properties, name, value;
         mqrt_properties_next(&rest, &name, &value);) {
        char *text = mqrt_str_dup(name);
        if (!is_left_out(mqrt_str_of(text)))
            mqrt_properties_add(out, text, value);
        free(text);
    }
    add_topic(out, copy->slot, record);
    if (!copy->options.is_dead)
        add_delay(out, copy);
    if (copy->options.unclaimed_epoch_ms)
        add_number(out, MQRT_UNCLAIMED_PROPERTY, copy->options.unclaimed_epoch_ms);

    /* Exactly one id: a broker keeps the last of two, and 5.x invents one if there is none. */
    mqrt_buf text = {0};
    mqrt_record_id(&text, record);
    mqrt_properties_add(out, "UNIQ_KEY", mqrt_buf_str(&text));
    text.size = 0;
    mqrt_record_offset_id(&text, record);
    add_if_room(out, "ORIGIN_MESSAGE_ID", &text);
    mqrt_host_format(&text, record->born_host);
    add_if_room(out, MQRT_BORN_HOST_PROPERTY, &text);
    mqrt_buf_deinit(&text);
}

/* ---- Sending ---- */

static void advance(mqrt_copy *copy);

static mqrt_route *retry_route(const mqrt_copy *copy)
{
    return mqrt_route_of(core_of(copy), pq_of(copy)->group->retry_topic);
}

/* How many queues of the retry topic are read on the copy's broker; -1 if it has no such topic. */
static int32_t readable_queues(const mqrt_copy *copy)
{
    const mqrt_route *route = retry_route(copy);
    const mqrt_route_entry *entry = mqrt_route_find(route, pq_of(copy)->session->broker);
    return entry && !route->missing ? entry->readable : -1;
}

/* Frees `why`. */
static void refuse(mqrt_copy *copy, char *why)
{
    copy->done(copy, why);
    free(why);
}

static char *explain_unreadable(const mqrt_copy *copy)
{
    return mqrt_format("%s has no readable queue there. Check the group's retryQueueNums (mqadmin "
                       "updateSubGroup -q), and that topic's readQueueNums and perm (mqadmin "
                       "updateTopic -r 1 -w 1 -p 6)",
                       pq_of(copy)->group->retry_topic);
}

static char *explain_refusal(const mqrt_copy *copy, const mqrt_reply *reply)
{
    if (readable_queues(copy) == 0 && !mqrt_reply_is_refusal(reply))
        return explain_unreadable(copy);
    if (!copy->options.is_dead && mqrt_str_has(reply->frame->remark, "timer"))
        return mqrt_strdup("an orderly member holds a queue lock of the group, and RocketMQ 5 "
                           "would then make each retry a dead letter");
    return mqrt_strdup(mqrt_reply_explain(reply));
}

static void on_timer(mqrt_timer *timer)
{
    advance(MQRT_OWNER(timer, mqrt_copy, timer));
}

static void advance_later(mqrt_copy *copy)
{
    mqrt_after(core_of(copy), &copy->timer, mqrt_backoff(&copy->backoff_ms), on_timer);
}

static void on_sent(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_copy *copy = MQRT_OWNER(rpc, mqrt_copy, rpc);
    if (mqrt_reply_is_stored(reply)) {
        mqrt_record record;
        MQRT_CHECK(mqrt_record_read(&copy->unsent, &record));
        mqrt_copy_history_add(copy->slot, &record, copy->options.is_dead, reply);
        copy->stored_ms = core_of(copy)->now_ms;
        advance(copy);
    } else if (reply->code == MQRT_NO_REPLY) {
        advance_later(copy);
    } else {
        refuse(copy, explain_refusal(copy, reply));
    }
}

/* A dead letter is also sent to the retry topic, with a count past the maximum. The broker then
 * creates the dead-letter topic, and ACL asks only for the right to the group. */
static void send_next(mqrt_copy *copy)
{
    const mqrt_pq *pq = pq_of(copy);
    mqrt_record record;
    MQRT_CHECK(mqrt_record_read(&(mqrt_str){copy->unsent.at, copy->unsent.size}, &record));
    if (record.body.size == 0) {
        /* 5.x stores an empty body only as part of a batch. These bytes are its zlib form. */
        record.body = (mqrt_str){"\x78\x9c\x03\x00\x00\x00\x00\x01", 8};
        record.sys_flag = MQRT_RECORD_COMPRESSED;
    }
    mqrt_buf properties = {0};
    write_properties(&properties, copy, &record);

    int32_t queues = copy->options.is_dead ? 1 : MQRT_MAX(readable_queues(copy), 1);
    mqrt_frame request = mqrt_send_request(&(mqrt_envelope){
        .producer = pq->group->name,
        .queue = {pq->group->retry_topic, pq->name.broker, (int32_t)(copy->slot->place % queues)},
        .new_topic_queues = 1,
        .sys_flag = record.sys_flag & (MQRT_RECORD_COMPRESSED | MQRT_RECORD_CODEC),
        .user_flag = record.user_flag,
        .born_ms = record.born_ms,
        .properties = mqrt_buf_str(&properties),
        .body = record.body,
    });
    mqrt_frame_set_int(&request, "j", copy->options.retries);
    mqrt_frame_set_int(&request, "l", copy->options.is_dead ? 0 : INT32_MAX);
    mqrt_rpc_send(&copy->rpc, pq->session->broker->peer, &request, SEND_TIMEOUT_MS, on_sent);
    mqrt_buf_deinit(&properties);
}

/* A retry is not sent while the route says that nobody can read it. If the route does not have the
 * broker, the send creates the topic, and the copy counts only once the route shows that. */
static void advance(mqrt_copy *copy)
{
    int32_t queues = copy->options.is_dead ? 1 : readable_queues(copy);
    if (queues == 0) {
        refuse(copy, explain_unreadable(copy));
    } else if (copy->unsent.size > 0) {
        send_next(copy);
    } else if (queues > 0) {
        copy->done(copy, NULL);
    } else if (core_of(copy)->now_ms - copy->stored_ms < NEW_ROUTE_TIMEOUT_MS) {
        mqrt_route_refresh_later(retry_route(copy));
        advance_later(copy);
    } else {
        refuse(copy,
               mqrt_format("the name servers do not list %s there", retry_route(copy)->topic));
    }
}

static void on_routed(mqrt_route_waiter *waiter, const mqrt_reply *reply)
{
    (void)reply; /* After a failure, the last known route decides. */
    advance(MQRT_OWNER(waiter, mqrt_copy, waiter));
}

void mqrt_copy_start(mqrt_copy *copy, const mqrt_slot *slot, mqrt_copy_options options,
                     mqrt_copied_fn *done)
{
    /* After a refusal it goes on where it was, so that nothing is stored twice. */
    if (!copy->slot) {
        mqrt_record record = mqrt_slot_record(slot);
        bool is_packed = mqrt_record_unpack(&copy->unpacked, &record, INT64_MIN);
        copy->unsent = is_packed ? mqrt_buf_str(&copy->unpacked) : slot->record;
    }
    copy->slot = slot;
    copy->options = options;
    copy->done = done;
    copy->waiter.done = on_routed;
    mqrt_route *route = retry_route(copy);
    if (core_of(copy)->now_ms - route->refreshed_ms > ROUTE_MAX_AGE_MS)
        mqrt_route_await(route, &copy->waiter);
    else
        mqrt_after(core_of(copy), &copy->timer, 0, on_timer);
}

void mqrt_copy_deinit(mqrt_copy *copy)
{
    if (!copy->slot)
        return;
    mqrt_list_remove(&copy->waiter.link);
    mqrt_rpc_cancel(&copy->rpc);
    mqrt_cancel(core_of(copy), &copy->timer);
    mqrt_buf_deinit(&copy->unpacked);
    *copy = (mqrt_copy){0};
}
