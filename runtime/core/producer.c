#include "core/producer.h"

#include "remoting/wire/delay.h"
#include "remoting/wire/record.h"
#include "remoting/wire/tags.h"

#include <stdio.h>

enum {
    SEND_TIMEOUT_MS = 5000,
    LAST_ATTEMPT_MS = 8000, /* No try begins later than this. */
    MAX_TRIES = 8,
    ROUTE_MAX_AGE_MS = 30000,
    NEW_TOPIC_QUEUES = 4,
    REQ_BROKER_CONFIG = 26,

    /* A broker that takes this long is avoided for a multiple of the time that it took. */
    SLOW_MS = 100,
    AVOID_FACTOR = 20,
    AVOID_MAX_MS = 60000,
    AVOID_FAILED_MS = 10000,
    /* Before any reply can tell, a slow broker shows by how many sends it is sitting on. */
    BACKLOG_SLACK = 8,
};

static void attempt(mqrt_sending *sending);

mqrt_frame mqrt_send_request(const mqrt_envelope *envelope)
{
    mqrt_frame request = {.code = MQRT_REQ_SEND, .body = envelope->body};
    mqrt_frame_set(&request, "a", envelope->producer);
    mqrt_frame_set(&request, "b", envelope->queue.topic);
    mqrt_frame_set(&request, "c", MQRT_TEMPLATE_TOPIC);
    mqrt_frame_set_int(&request, "d", envelope->new_topic_queues);
    mqrt_frame_set_int(&request, "e", envelope->queue.id);
    mqrt_frame_set_int(&request, "f", envelope->sys_flag);
    mqrt_frame_set_int(&request, "g", envelope->born_ms);
    mqrt_frame_set_int(&request, "h", envelope->user_flag);
    mqrt_frame_set_str(&request, "i", envelope->properties);
    return request;
}

bool mqrt_reply_is_stored(const mqrt_reply *reply)
{
    return reply->code == MQRT_SUCCESS || reply->code == MQRT_FLUSH_TIMEOUT ||
           reply->code == MQRT_NO_REPLICA || reply->code == MQRT_REPLICA_TIMEOUT;
}

static void fail(mqrt_sending *sending, const char *why)
{
    sending->done(sending, NULL, mqrt_format("cannot send to %s: %s", sending->topic->topic, why));
}

/* ---- Choosing a queue ---- */

/* A topic that does not exist borrows a route, and the broker that gets the send creates it. */
static mqrt_route *route_for(const mqrt_sending *sending)
{
    bool is_absent = sending->topic->missing && sending->topic->entries.count == 0;
    return is_absent ? mqrt_route_of(sending->core, MQRT_TEMPLATE_TOPIC) : sending->topic;
}

static int32_t open_queues(const mqrt_sending *sending, const mqrt_route *route,
                           const mqrt_route_entry *entry)
{
    if (!entry->broker->is_master)
        return 0;
    return route == sending->topic ? entry->writable : MQRT_MIN(entry->writable, NEW_TOPIC_QUEUES);
}

typedef enum standard { ANY, NOT_AVOIDED, NOT_BACKLOGGED } standard;

/* Brokers are judged by the best of them, since all may be slow. */
typedef struct best_broker {
    int64_t shortest_avoid_ms;
    size_t fewest_sends;
} best_broker;

static int64_t avoid_left_ms(const mqrt_sending *sending, const mqrt_broker *broker)
{
    return MQRT_MAX(broker->avoided_until_ms - sending->core->now_ms, 0);
}

static bool meets(const mqrt_sending *sending, const mqrt_broker *broker, standard least,
                  const best_broker *best)
{
    bool is_avoided = broker == sending->broker || /* It has just failed this very message. */
                      avoid_left_ms(sending, broker) > 2 * best->shortest_avoid_ms;
    return (least < NOT_AVOIDED || !is_avoided) &&
           (least < NOT_BACKLOGGED || broker->sends <= 2 * best->fewest_sends + BACKLOG_SLACK);
}

static best_broker measure(const mqrt_sending *sending, const mqrt_route *route)
{
    best_broker best = {INT32_MAX, SIZE_MAX / 4};
    MQRT_EACH (entry, route->entries)
        if (open_queues(sending, route, &entry) && entry.broker != sending->broker)
            best.shortest_avoid_ms =
                MQRT_MIN(best.shortest_avoid_ms, avoid_left_ms(sending, entry.broker));
    MQRT_EACH (entry, route->entries)
        if (open_queues(sending, route, &entry) && meets(sending, entry.broker, NOT_AVOIDED, &best))
            best.fewest_sends = MQRT_MIN(best.fewest_sends, entry.broker->sends);
    return best;
}

/* Takes the queue whose number is `turn`, among those of the brokers that meet the standard. */
static bool choose_among(mqrt_sending *sending, const mqrt_route *route, standard least,
                         uint64_t turn)
{
    best_broker best = measure(sending, route);
    uint64_t total = 0;
    MQRT_EACH (entry, route->entries)
        if (meets(sending, entry.broker, least, &best))
            total += (uint64_t)open_queues(sending, route, &entry);
    if (total == 0)
        return false;

    int32_t id = (int32_t)(turn % total);
    MQRT_EACH (entry, route->entries) {
        int32_t count =
            meets(sending, entry.broker, least, &best) ? open_queues(sending, route, &entry) : 0;
        if (id < count) {
            sending->broker = entry.broker;
            sending->queue_id = id;
            break;
        }
        id -= count;
    }
    return true;
}

static bool choose_queue(mqrt_sending *sending, mqrt_route *route)
{
    /* As Java's SelectMessageQueueByHash. A key keeps to its queue even when that is failing. */
    if (sending->sharded)
        return choose_among(sending, route, ANY, (uint64_t)llabs(sending->shard));
    uint64_t turn = route->sends++ + sending->core->id_bits[1] % MQRT_MAX_QUEUES;
    return choose_among(sending, route, NOT_BACKLOGGED, turn) ||
           choose_among(sending, route, ANY, turn);
}

/* ---- Trying ---- */

static void on_timer(mqrt_timer *timer)
{
    attempt(MQRT_OWNER(timer, mqrt_sending, timer));
}

static void try_again(mqrt_sending *sending, const char *why)
{
    mqrt_core *core = sending->core;
    if (++sending->tries >= MAX_TRIES || core->now_ms >= sending->give_up_ms)
        fail(sending, why);
    else
        mqrt_after(core, &sending->timer, mqrt_backoff(&sending->backoff_ms), on_timer);
}

static void uncount(mqrt_sending *sending)
{
    if (sending->counted)
        sending->broker->sends--;
    sending->counted = false;
}

static void avoid(mqrt_sending *sending, int64_t duration_ms)
{
    mqrt_broker *broker = sending->broker;
    broker->avoided_until_ms =
        MQRT_MAX(broker->avoided_until_ms, sending->core->now_ms + duration_ms);
}

static void on_sent(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_sending *sending = MQRT_OWNER(rpc, mqrt_sending, rpc);
    int64_t took_ms = sending->core->now_ms - reply->sent_ms;
    uncount(sending);
    if (took_ms >= SLOW_MS)
        avoid(sending, MQRT_MIN(took_ms * AVOID_FACTOR, AVOID_MAX_MS));

    if (mqrt_reply_is_stored(reply)) {
        if (sending->topic->missing)
            mqrt_route_refresh_later(sending->topic);
        sending->done(sending, mqrt_strdup(sending->id), NULL);
    } else if (reply->code == MQRT_ILLEGAL_MESSAGE ||
               (mqrt_reply_is_refusal(reply) && sending->tries > 0)) {
        fail(sending, mqrt_reply_explain(reply));
    } else {
        avoid(sending, AVOID_FAILED_MS);
        mqrt_route_refresh_later(sending->topic);
        try_again(sending, mqrt_reply_explain(reply));
    }
}

static bool has_timers(const mqrt_broker *broker)
{
    return broker->peer->version >= MQRT_VERSION_5;
}

/* 4.x would take a timer without a word and deliver at once, so there it is the next level up. */
static bool add_delay(mqrt_buf *properties, const mqrt_sending *sending)
{
    bool is_timer = has_timers(sending->broker);
    int level = mqrt_delay_table_level(&sending->broker->delay_levels, sending->delay_ms);
    char text[24];
    snprintf(text, sizeof text, "%lld", is_timer ? (long long)sending->delay_ms : level);
    mqrt_properties_add(properties, is_timer ? "TIMER_DELAY_MS" : "DELAY", mqrt_str_of(text));
    return is_timer || level > 0;
}

static void post(mqrt_sending *sending)
{
    size_t own_bytes = sending->properties.size;
    if (sending->delay_ms > 0 && !add_delay(&sending->properties, sending)) {
        fail(sending, "the delay is longer than every level of this RocketMQ 4 broker's "
                      "messageDelayLevel, which by default allows no more than 2 hours");
        return;
    }
    mqrt_frame request = mqrt_send_request(&(mqrt_envelope){
        .producer = "mqrt",
        .queue = {sending->topic->topic, sending->broker->name, sending->queue_id},
        .new_topic_queues = NEW_TOPIC_QUEUES,
        .sys_flag = sending->sys_flag,
        .born_ms = sending->born_ms,
        .properties = mqrt_buf_str(&sending->properties),
        .body = mqrt_buf_str(&sending->body),
    });
    mqrt_rpc_send(&sending->rpc, sending->broker->peer, &request, SEND_TIMEOUT_MS, on_sent);
    sending->properties.size = own_bytes;
    sending->broker->sends++;
    sending->counted = true;
}

/* A broker that will not show its settings is taken to have the default levels. */
static void on_config(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_sending *sending = MQRT_OWNER(rpc, mqrt_sending, rpc);
    if (reply->code != MQRT_SUCCESS && reply->code != MQRT_UNSUPPORTED &&
        !mqrt_reply_is_refusal(reply)) {
        on_sent(rpc, reply);
        return;
    }
    mqrt_delay_table_read(&sending->broker->delay_levels, reply->frame->body);
    sending->broker->delay_levels_connection = reply->peer->connection;
    post(sending);
}

/* A broker's levels change only at a restart, so they are read once for each connection. */
static void post_delayed(mqrt_sending *sending)
{
    const mqrt_broker *broker = sending->broker;
    if (has_timers(broker) ||
        (broker->peer->open && broker->delay_levels_connection == broker->peer->connection))
        post(sending);
    else
        mqrt_rpc_send(&sending->rpc, broker->peer, &(mqrt_frame){.code = REQ_BROKER_CONFIG},
                      MQRT_RPC_TIMEOUT_MS, on_config);
}

static void on_version(mqrt_rpc *rpc, mqrt_reply *reply)
{
    if (reply->frame)
        post_delayed(MQRT_OWNER(rpc, mqrt_sending, rpc));
    else
        on_sent(rpc, reply);
}

/* Any reply states the broker's version, even a refusal. */
static void ask_version(mqrt_sending *sending)
{
    mqrt_frame request = {.code = MQRT_REQ_MAX_OFFSET};
    mqrt_frame_set(&request, "topic", sending->topic->topic);
    mqrt_frame_set_int(&request, "queueId", sending->queue_id);
    mqrt_rpc_send(&sending->rpc, sending->broker->peer, &request, MQRT_RPC_TIMEOUT_MS, on_version);
}

static void on_routed(mqrt_route_waiter *waiter, const mqrt_reply *reply)
{
    mqrt_sending *sending = MQRT_OWNER(waiter, mqrt_sending, waiter);
    const mqrt_route *route = route_for(sending);
    if (route->entries.count || !route->tried)
        attempt(sending);
    else if (route->missing)
        fail(sending, "there is no such topic, and no broker creates topics by itself");
    else
        try_again(sending, mqrt_reply_explain(reply));
}

static void attempt(mqrt_sending *sending)
{
    mqrt_route *route = route_for(sending);
    if (route->entries.count == 0) {
        if (route != sending->topic)
            mqrt_route_refresh_later(sending->topic);
        mqrt_route_await(route, &sending->waiter);
        return;
    }
    if (sending->core->now_ms - route->refreshed_ms > ROUTE_MAX_AGE_MS)
        mqrt_route_refresh_later(route);

    if (!choose_queue(sending, route)) {
        mqrt_route_refresh_later(route);
        try_again(sending, "it has no writable queue on a live master");
    } else if (sending->delay_ms <= 0) {
        post(sending);
    } else if (sending->broker->peer->version == 0) {
        ask_version(sending);
    } else {
        post_delayed(sending);
    }
}

void mqrt_sending_init(mqrt_sending *sending, mqrt_core *core, const mqrt_outgoing *message,
                       mqrt_sent_fn *done)
{
    mqrt_str key = mqrt_properties_get(message->properties, "__SHARDINGKEY");
    *sending = (mqrt_sending){
        .core = core,
        .done = done,
        .topic = mqrt_route_borrow(core, message->topic),
        .sys_flag = (int32_t)message->codec,
        .born_ms = core->epoch_ms,
        .delay_ms = message->delay_ms,
        .sharded = key.size > 0,
        .shard = key.size ? mqrt_tag_code(key) : 0,
        .give_up_ms = core->now_ms + LAST_ATTEMPT_MS,
        .waiter.done = on_routed,
    };
    /* Java's tools read a time in the month from bytes 10 to 13, and search from there. The count
     * that stands there keeps it early. */
    snprintf(sending->id, sizeof sending->id, "%016llX%04X%012llX",
             (unsigned long long)core->id_bits[0], (unsigned)(core->id_bits[1] & 0xFFFF),
             (unsigned long long)(core->sent_count++ & 0xFFFFFFFFFFFF));
    mqrt_buf_add(&sending->body, message->body);
    mqrt_properties_add(&sending->properties, "UNIQ_KEY", mqrt_str_of(sending->id));
    mqrt_properties_add(&sending->properties, "WAIT", mqrt_str_of("true"));
    mqrt_buf_add(&sending->properties, message->properties);
    mqrt_after(core, &sending->timer, 0, on_timer);
}

void mqrt_sending_deinit(mqrt_sending *sending)
{
    uncount(sending);
    mqrt_list_remove(&sending->waiter.link);
    mqrt_rpc_cancel(&sending->rpc);
    mqrt_cancel(sending->core, &sending->timer);
    mqrt_buf_deinit(&sending->body);
    mqrt_buf_deinit(&sending->properties);
    mqrt_route_return(sending->topic);
}
