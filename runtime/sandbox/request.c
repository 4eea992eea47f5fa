/* Finds each request's handler, runs it, and sends the reply. */
#include "sandbox/request.h"

enum { NAMESRV = 1, JSON_BODY = 2, SINCE_5 = 4 };

typedef struct service {
    int32_t code;
    unsigned flags;
    sb_handler *handler;
} service;

static const service services[] = {
    {MQRT_REQ_PULL, 0, sb_serve_pull},
    {MQRT_REQ_COMMIT, 0, sb_serve_commit},
    {MQRT_REQ_SEND, 0, sb_serve_send},
    {MQRT_REQ_SEND_LONG, 0, sb_serve_send},
    {MQRT_REQ_SEND_BATCH, 0, sb_serve_send},
    {MQRT_REQ_SEND_BACK, 0, sb_serve_send_back},
    {MQRT_REQ_ROUTE, NAMESRV, sb_serve_route},
    {MQRT_REQ_CLUSTER, NAMESRV, sb_serve_cluster},
    {MQRT_REQ_TOPICS, NAMESRV, sb_serve_topics},
    {MQRT_REQ_HEARTBEAT, JSON_BODY, sb_serve_heartbeat},
    {MQRT_REQ_UNREGISTER, 0, sb_serve_unregister},
    {MQRT_REQ_MEMBERS, 0, sb_serve_members},
    {MQRT_REQ_CHECK_FILTER, JSON_BODY, sb_serve_check_filter},
    {MQRT_REQ_LOCK, JSON_BODY, sb_serve_lock},
    {MQRT_REQ_UNLOCK, JSON_BODY, sb_serve_unlock},
    {MQRT_REQ_QUERY_OFFSET, 0, sb_serve_query_offset},
    {MQRT_REQ_ALL_OFFSETS, 0, sb_serve_all_offsets},
    {MQRT_REQ_MIN_OFFSET, 0, sb_serve_min_offset},
    {MQRT_REQ_MAX_OFFSET, 0, sb_serve_max_offset},
    {MQRT_REQ_OFFSET_BY_TIME, 0, sb_serve_offset_by_time},
    {MQRT_REQ_LITE_PULL, SINCE_5, sb_serve_pull},
    {MQRT_REQ_ASSIGNMENT, SINCE_5 | JSON_BODY, sb_serve_assignment},
    {MQRT_REQ_SET_MODE, SINCE_5 | JSON_BODY, sb_serve_set_mode},
    {MQRT_REQ_POP, SINCE_5, sb_serve_pop},
    {MQRT_REQ_ACK, SINCE_5, sb_serve_ack},
    {MQRT_REQ_CHANGE_INVISIBLE, SINCE_5, sb_serve_change_invisible},
    {MQRT_REQ_UPDATE_TOPIC, 0, sb_serve_update_topic},
    {MQRT_REQ_DELETE_TOPIC, 0, sb_serve_delete_topic},
    {MQRT_REQ_DELETE_ROUTE, NAMESRV, sb_serve_delete_route},
    {MQRT_REQ_TOPIC_CONFIG, SINCE_5, sb_serve_topic_config},
    {MQRT_REQ_UPDATE_GROUP, JSON_BODY, sb_serve_update_group},
    {MQRT_REQ_DELETE_GROUP, 0, sb_serve_delete_group},
    {MQRT_REQ_ALL_GROUPS, 0, sb_serve_all_groups},
    {MQRT_REQ_GROUP_CONFIG, SINCE_5, sb_serve_group_config},
    {MQRT_REQ_GROUP_READABLE, SINCE_5, sb_serve_group_readable},
    {MQRT_REQ_TOPIC_STATS, 0, sb_serve_topic_stats},
    {MQRT_REQ_CONSUME_STATS, 0, sb_serve_consume_stats},
    {MQRT_REQ_CONNECTIONS, 0, sb_serve_connections},
    {MQRT_REQ_TOPIC_GROUPS, 0, sb_serve_topic_groups},
    {MQRT_REQ_VIEW_MESSAGE, 0, sb_serve_view_message},
    {MQRT_REQ_RESET, 0, sb_serve_reset},
    {MQRT_REQ_GROUP_STATUS, 0, sb_serve_group_status},
    {MQRT_REQ_RUNNING_INFO, 0, sb_serve_running_info},
    {MQRT_REQ_CONSUME_DIRECTLY, 0, sb_serve_consume_directly},
};

static const service *service_for(const mqrt_node *node, int32_t code)
{
    for (const service *s = services; s < services + MQRT_COUNT(services); s++) {
        bool for_broker = !(s->flags & NAMESRV), is_broker = node->store;
        if (s->code == code && for_broker == is_broker && !(s->flags & SINCE_5 && sb_is_4(node)))
            return s;
    }
    return NULL;
}

static int dispatch(sb_request *request)
{
    const service *found = service_for(request->node, request->frame->code);
    if (!found && !request->node->store && sb_is_4(request->node))
        request->frame->flag |= MQRT_FRAME_ONEWAY; /* That name server does not answer. */
    if (!found)
        return sb_refuse(request, MQRT_UNSUPPORTED, " request type %d not supported",
                         request->frame->code);
    if (found->flags & JSON_BODY) {
        request->json = mqrt_json_parse(request->frame->body);
        if (!request->json || request->json->type != MQRT_JSON_OBJECT)
            return sb_refuse(request, MQRT_SYSTEM_ERROR, "the body is not a JSON object");
    }
    return found->handler(request);
}

static void on_due(mqrt_timer *timer)
{
    sb_request_serve(MQRT_OWNER(timer, sb_request, timer));
}

void sb_request_start(sb_connection *connection, mqrt_frame *frame)
{
    mqrt_sandbox *sandbox = connection->node->sandbox;
    sb_request *request = MQRT_NEW(sb_request);
    request->connection = connection;
    request->node = connection->node;
    request->reply = &sandbox->reply;
    request->frame = frame;
    request->serial = ++sandbox->serial;
    request->handler = dispatch;
    mqrt_list_append(&connection->requests, &request->link);
    if (sandbox->options.reorder_us <= 0) {
        sb_request_serve(request);
        return;
    }
    uint64_t wait_us = mqrt_random(&sandbox->random) % ((uint64_t)sandbox->options.reorder_us + 1);
    mqrt_timer_set(&sandbox->timers, &request->timer, sb_now(request->node) + (int64_t)wait_us,
                   on_due);
}

void sb_request_free(sb_request *request)
{
    mqrt_list_remove(&request->link);
    mqrt_list_remove(&request->waiting);
    mqrt_timer_cancel(&request->node->sandbox->timers, &request->timer);
    sb_filter_deinit(&request->filter);
    mqrt_buf_deinit(&request->forward.gathered);
    mqrt_json_free(request->json);
    mqrt_frame_free(request->frame);
    free(request);
}

static void send_reply(sb_request *request, int code)
{
    sb_reply *reply = request->reply;
    mqrt_frame *frame = &reply->frame;
    frame->code = code;
    frame->opaque = request->frame->opaque;
    frame->flag = MQRT_FRAME_REPLY;
    frame->binary = request->frame->binary && sb_is_4(request->node) && !request->was_held;
    frame->remark = reply->remark.size > 0 ? mqrt_buf_str(&reply->remark) : (mqrt_str){0};
    frame->body = mqrt_buf_str(&reply->body);
    sb_connection_write(request->connection, frame);
}

void sb_request_serve(sb_request *request)
{
    sb_reply *reply = request->reply;
    reply->frame.field_count = reply->body.size = reply->remark.size = 0;
    reply->texts[0].size = reply->texts[1].size = 0;
    mqrt_list_remove(&request->waiting);
    int code = request->handler(request);
    if (code == SB_HELD)
        return;
    if (!(request->frame->flag & MQRT_FRAME_ONEWAY))
        send_reply(request, code);
    sb_request_free(request);
}

int sb_request_hold(sb_request *request, mqrt_list *list, int64_t due_us, sb_handler *handler)
{
    request->was_held = true;
    request->handler = handler;
    mqrt_list_append(list, &request->waiting);
    mqrt_timer_set(&request->node->sandbox->timers, &request->timer, due_us, on_due);
    return SB_HELD;
}

void sb_request_wake(sb_request *request, int64_t due_us)
{
    if (due_us < request->timer.due)
        mqrt_timer_set(&request->node->sandbox->timers, &request->timer, due_us, on_due);
}

int sb_refuse(sb_request *request, int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    mqrt_buf_vprintf(&request->reply->remark, format, args);
    va_end(args);
    return code;
}

int sb_refuse_topic(sb_request *request, mqrt_str topic)
{
    return sb_refuse(request, MQRT_NO_TOPIC, "topic[%.*s] not exist", MQRT_STR_ARGS(topic));
}

int sb_refuse_group(sb_request *request, mqrt_str group)
{
    return sb_refuse(request, MQRT_NO_GROUP, "subscription group [%.*s] does not exist",
                     MQRT_STR_ARGS(group));
}

void sb_write_queue_key(mqrt_buf *out, const sb_store *store, const sb_topic *topic, int32_t id)
{
    mqrt_json_write(out, "%,");
    mqrt_queue_write(out, &(mqrt_queue){topic->name.at, store->name, id});
    mqrt_buf_add_char(out, ':');
}
