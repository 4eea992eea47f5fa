/* Requests that the broker forwards to a group's members, and holds until they reply. */
#include "sandbox/handlers/handlers.h"

#define CALL_TIMEOUT_US (10 * SB_SECOND)
#define STATUS_TIMEOUT_US (5 * SB_SECOND)

enum { LOG_OFFSET_DIGITS = 16 };

static int forward_to(sb_request *request, const sb_member *member, mqrt_frame *outgoing,
                      int64_t timeout_us, sb_handler *on_reply)
{
    sb_connection_send_request(member->connection, outgoing);
    request->forward.opaque = outgoing->opaque;
    request->forward.connection = member->connection->id;
    request->forward.answer = NULL;
    return sb_request_hold(request, &request->node->forwarded, sb_now(request->node) + timeout_us,
                           on_reply);
}

void sb_forward_answered(sb_connection *connection, const mqrt_frame *answer)
{
    MQRT_LIST_EACH (request, connection->node->forwarded, sb_request, waiting) {
        if (request->forward.connection == connection->id &&
            request->forward.opaque == answer->opaque) {
            request->forward.answer = answer;
            sb_request_serve(request);
            return;
        }
    }
}

static int relay(sb_request *request)
{
    const mqrt_frame *answer = request->forward.answer;
    if (!answer || answer->code == SB_HELD)
        return sb_refuse(request, MQRT_MEMBER_TIMEOUT, "consumer <%.*s> Timeout",
                         MQRT_STR_ARGS(sb_field(request, "clientId")));
    sb_reply *reply = request->reply;
    reply->frame = *answer;
    mqrt_buf_add(&reply->remark, answer->remark);
    mqrt_buf_add(&reply->body, answer->body);
    return answer->code;
}

static int call_member(sb_request *request, mqrt_frame *outgoing)
{
    mqrt_str name = sb_field(request, "consumerGroup"), id = sb_field(request, "clientId");
    const sb_group *group = sb_group_online(request->node, name);
    const sb_member *member = group ? sb_member_named(group, id) : NULL;
    if (!member)
        return sb_refuse(request, MQRT_SYSTEM_ERROR, "The Consumer <%.*s> <%.*s> not online",
                         MQRT_STR_ARGS(name), MQRT_STR_ARGS(id));
    outgoing->flag = 0;
    outgoing->binary = false;
    return forward_to(request, member, outgoing, CALL_TIMEOUT_US, relay);
}

int sb_serve_running_info(sb_request *request)
{
    mqrt_frame outgoing = *request->frame;
    return call_member(request, &outgoing);
}

/* An offset id ends with the log offset. */
static int64_t log_offset_of(mqrt_str id)
{
    char digits[LOG_OFFSET_DIGITS + 1] = "", *end;
    if (id.size < LOG_OFFSET_DIGITS)
        return -1;
    memcpy(digits, id.at + id.size - LOG_OFFSET_DIGITS, LOG_OFFSET_DIGITS);
    int64_t offset = strtoll(digits, &end, 16);
    return end == digits + LOG_OFFSET_DIGITS ? offset : -1;
}

int sb_serve_consume_directly(sb_request *request)
{
    mqrt_record record;
    if (!sb_log_read(request->node, log_offset_of(sb_field(request, "msgId")), &record))
        return sb_refuse(request, MQRT_SYSTEM_ERROR, "can not find message by its id");
    mqrt_frame outgoing = {.code = MQRT_REQ_CONSUME_DIRECTLY, .body = record.bytes};
    static const char *const kept[] = {"consumerGroup", "clientId", "msgId", "topic"};
    for (size_t i = 0; i < MQRT_COUNT(kept); i++)
        mqrt_frame_set_str(&outgoing, kept[i], sb_field(request, kept[i]));
    mqrt_frame_set(&outgoing, "brokerName", request->node->store->name);
    return call_member(request, &outgoing);
}

/* Adds the reply of the member that was asked last. */
static void gather_status(sb_request *request, const sb_member *member)
{
    const mqrt_frame *answer = request->forward.answer;
    mqrt_json *json = answer && answer->code == MQRT_SUCCESS ? mqrt_json_parse(answer->body) : NULL;
    if (!json)
        return;
    mqrt_buf *out = &request->forward.gathered;
    mqrt_json_write(out, "%,%s:{", member->id);
    MQRT_JSON_EACH (offset, mqrt_json_get(json, "messageQueueTable")) {
        mqrt_queue queue;
        if (!mqrt_queue_read(offset->key, &queue))
            continue;
        mqrt_json_write(out, "%,");
        mqrt_queue_write(out, &queue);
        mqrt_json_write(out, ":%l", mqrt_json_int(offset, -1));
    }
    mqrt_json_write(out, "}");
    mqrt_json_free(json);
}

/* Members are asked one at a time, in order of their connections' ids. */
int sb_serve_group_status(sb_request *request)
{
    const sb_group *group = sb_group_online(request->node, sb_field(request, "group"));
    if (!group)
        return sb_refuse(request, MQRT_SYSTEM_ERROR,
                         "No Any Consumer online in the consumer group");
    mqrt_str only = sb_field(request, "clientAddr");
    const sb_member *next = NULL;
    MQRT_LIST_EACH (member, group->members, sb_member, in_group) {
        uint64_t id = member->connection->id;
        if (id == request->forward.connection)
            gather_status(request, member);
        if (id > request->forward.connection && (!next || id < next->connection->id) &&
            (only.size == 0 || mqrt_str_is(only, member->id)))
            next = member;
    }
    if (next) {
        mqrt_frame outgoing = {.code = MQRT_REQ_MEMBER_OFFSETS};
        mqrt_frame_set_str(&outgoing, "topic", sb_field(request, "topic"));
        mqrt_frame_set_str(&outgoing, "group", group->name);
        return forward_to(request, next, &outgoing, STATUS_TIMEOUT_US, sb_serve_group_status);
    }
    mqrt_buf *out = &request->reply->body;
    mqrt_json_write(out, "{'consumerTable':{");
    mqrt_buf_add(out, mqrt_buf_str(&request->forward.gathered));
    mqrt_json_write(out, "},'messageQueueTable':{}}");
    return MQRT_SUCCESS;
}
