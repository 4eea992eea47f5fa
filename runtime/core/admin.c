#include "core/admin.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "core/session.h"
#include "core/status.h"

/* Where an answer goes. */
typedef struct caller {
    mqrt_peer *peer;
    uint64_t connection;
    mqrt_frame *request;
} caller;

/* Releases `body`, which may be NULL. */
static void answer(const caller *to, int code, const char *remark, mqrt_buf *body)
{
    mqrt_frame reply = {.code = code,
                        .opaque = to->request->opaque,
                        .flag = MQRT_FRAME_REPLY,
                        .remark = mqrt_str_of(remark),
                        .body = body ? mqrt_buf_str(body) : (mqrt_str){0}};
    if (!(to->request->flag & MQRT_FRAME_ONEWAY) && to->peer->connection == to->connection)
        mqrt_peer_tell(to->peer, &reply);
    if (body)
        mqrt_buf_deinit(body);
}

/* ---- Resets, other than those that come in the reply to a pull ---- */

typedef void reset_fn(mqrt_pq *pq, const mqrt_json *item);

static void move(mqrt_pq *pq, const mqrt_json *item)
{
    int64_t offset = mqrt_json_int(item->key ? item : mqrt_json_get(item, "offset"), -1);
    if (offset >= 0 && !mqrt_pq_reset(pq, offset) && pq->wanted)
        pq->starter.reset_to = offset;
}

/* 5.x tells a reset to the queue's next pull. That is far off while the broker holds one, and never
 * comes while the buffer is full. A queue whose generation has changed has heard already. */
static void pull_again(mqrt_pq *pq, const mqrt_json *item)
{
    int64_t generation = mqrt_json_int(mqrt_json_get(item, "generation"), -1);
    if (pq->state == MQRT_PQ_RUNNING && (int64_t)pq->generation == generation && !pq->popped)
        mqrt_pq_rewind(pq, mqrt_commit_point(pq));
}

static void reset(mqrt_group *group, const mqrt_frame *request, reset_fn *apply)
{
    mqrt_json *json = mqrt_json_parse(request->body);
    /* A table from queue to offset, or a list of both together if a C++ tool asked. */
    MQRT_JSON_EACH (item, mqrt_json_get(json, "offsetTable")) {
        mqrt_queue queue;
        if (!mqrt_queue_read(item->key ? item->key : item, &queue))
            continue;
        MQRT_LIST_EACH (pq, group->held, mqrt_pq, held)
            if (mqrt_queue_compare(&pq->name, &queue) == 0)
                apply(pq, item);
    }
    mqrt_json_free(json);
}

/* `mqrt reset` puts exact offsets into a request for running info, which brokers pass on whole. On
 * 4.x whoever may send that may also reset. On 5.x it takes a lesser right, so it moves nothing. */
static void hear_of_reset(const caller *from, mqrt_group *group)
{
    int32_t version = from->peer->version;
    if (mqrt_frame_get(from->request, "mqrtReset").at)
        reset(group, from->request, version > 0 && version < MQRT_VERSION_5 ? move : pull_again);
}

/* ---- Reports ---- */

static void report_offsets(const caller *to, const mqrt_group *group)
{
    mqrt_str topic = mqrt_frame_get(to->request, "topic");
    mqrt_buf body = {0};
    mqrt_json_write(&body, "{'messageQueueTable':{");
    MQRT_LIST_EACH (pq, group->held, mqrt_pq, held) {
        if (pq->has_start && !pq->popped && mqrt_str_is(topic, pq->name.topic)) {
            mqrt_json_write(&body, "%,");
            mqrt_queue_write(&body, &pq->name);
            mqrt_json_write(&body, ":%l", mqrt_commit_point(pq));
        }
    }
    mqrt_json_write(&body, "}}");
    answer(to, MQRT_SUCCESS, NULL, &body);
}

static void write_properties(mqrt_buf *json, const caller *to, const mqrt_group *group)
{
    const mqrt_core *core = group->core;
    mqrt_buf text = {0};
    MQRT_EACH (peer, core->namesrv)
        mqrt_buf_printf(&text, "%s;", peer->address);
    mqrt_json_write(json, "{'PROP_NAMESERVER_ADDR':%S,'PROP_CONSUME_TYPE':%s,", mqrt_buf_str(&text),
                    mqrt_session_consume_type(group));
    mqrt_json_write(json, "'PROP_CONSUMER_START_TIMESTAMP':'%l','PROP_CONSUMEORDERLY':'%b',",
                    core->started_epoch_ms, group->order != MQRT_UNORDERED);
    mqrt_json_write(json,
                    "'PROP_THREADPOOL_CORE_SIZE':'%d','PROP_CLIENT_VERSION':%s,'consumerGroup':%s",
                    (int)group->dispatcher.workers.count, "mqrt " MQRT_VERSION, group->name);
    /* Only for `mqrt inspect`, which asks for it: mqadmin would print it all. */
    if (mqrt_frame_get(to->request, "mqrtStatus").at) {
        text.size = 0;
        mqrt_status_write_group(&text, group);
        mqrt_json_write(json, ",'mqrtStatus':%S", mqrt_buf_str(&text));
    }
    mqrt_json_write(json, "}");
    mqrt_buf_deinit(&text);
}

static void write_queue_info(mqrt_buf *json, const mqrt_pq *pq)
{
    const mqrt_core *core = pq->group->core;
    const mqrt_slot *head = mqrt_window_head(&pq->window);
    const mqrt_slot *tail = MQRT_LINKED(pq->window.slots.last, mqrt_slot, in_window);
    int64_t to_epoch_ms = core->epoch_ms - core->now_ms;
    mqrt_json_write(json, "%,");
    mqrt_queue_write(json, &pq->name);
    mqrt_json_write(json, ":{'commitOffset':%l,'cachedMsgMinOffset':%l,'cachedMsgMaxOffset':%l,",
                    mqrt_commit_point(pq), head ? mqrt_slot_offset(head) : 0,
                    tail ? mqrt_slot_offset(tail) : 0);
    mqrt_json_write(json, "'cachedMsgCount':%d,'cachedMsgSizeInMiB':%d,'locked':%b,'droped':false,",
                    (int)pq->window.slots.count, (int)(pq->window.bytes >> 20), pq->lease.granted);
    mqrt_json_write(json,
                    "'tryUnlockTimes':0,'lastLockTimestamp':%l,'lastPullTimestamp':%l,'"
                    "lastConsumeTimestamp':%l}",
                    MQRT_MAX(pq->lease.granted_ms, pq->since_ms) + to_epoch_ms,
                    MQRT_MAX(pq->fetcher.heard_ms, pq->since_ms) + to_epoch_ms,
                    MQRT_MAX(pq->ordering.finished_ms, pq->since_ms) + to_epoch_ms);
}

static void report_running_info(const caller *to, mqrt_group *group)
{
    hear_of_reset(to, group);
    if (mqrt_frame_get(to->request, "mqrtSameId").at)
        mqrt_admission_note_waiter(group);
    mqrt_buf body = {0};
    mqrt_json_write(&body, "{'properties':");
    write_properties(&body, to, group);
    mqrt_json_write(&body, ",'subscriptionSet':");
    mqrt_session_write_subscriptions(&body, group);
    mqrt_json_write(&body, ",'statusTable':{},'mqTable':{");
    MQRT_LIST_EACH (pq, group->held, mqrt_pq, held)
        if (pq->has_start && !pq->popped)
            write_queue_info(&body, pq);
    mqrt_json_write(&body, "}}");
    answer(to, MQRT_SUCCESS, NULL, &body);
}

/* ---- One message, handled at an operator's word ---- */

typedef struct direct_call {
    mqrt_queued_job queued_job;
    caller to;
    int64_t started_ms;
    char *topic, *broker;
    mqrt_queue queue;
    mqrt_delivery delivery;
} direct_call;

static void on_handled(mqrt_queued_job *queued_job, bool in_time)
{
    const direct_call *run = MQRT_OWNER(queued_job, direct_call, queued_job);
    const mqrt_group *group = queued_job->asker;
    bool done = in_time && run->delivery.verdict == MQRT_DONE;
    mqrt_buf body = {0};
    mqrt_json_write(
        &body, "{'order':%b,'autoCommit':true,'consumeResult':%s,'remark':%s,'spentTimeMills':%l}",
        group->order != MQRT_UNORDERED, done ? "CR_SUCCESS" : "CR_LATER",
        in_time ? run->delivery.detail : "the handler ran past its timeout",
        group->core->now_ms - run->started_ms);
    answer(&run->to, MQRT_SUCCESS, NULL, &body);
}

static void release_direct_call(mqrt_queued_job *queued_job)
{
    direct_call *run = MQRT_OWNER(queued_job, direct_call, queued_job);
    mqrt_frame_free(run->to.request);
    free(run->delivery.detail);
    free(run->topic);
    free(run->broker);
    free(run);
}

/* Takes the caller's request, if it returns true. */
static bool consume_directly(const caller *to, mqrt_group *group)
{
    mqrt_str body = to->request->body;
    mqrt_record record;
    if (group->tuning.polled || !mqrt_record_read(&body, &record)) {
        answer(to, MQRT_SYSTEM_ERROR,
               group->tuning.polled ? "a pull consumer has no handler" : "the message is damaged",
               NULL);
        return false;
    }
    direct_call *run = MQRT_NEW(direct_call);
    run->to = *to;
    run->started_ms = group->core->now_ms;
    run->topic = mqrt_str_dup(record.topic);
    run->broker = mqrt_str_dup(mqrt_frame_get(to->request, "brokerName"));
    run->queue = (mqrt_queue){run->topic, run->broker, record.queue_id};
    run->delivery = (mqrt_delivery){.record = record.bytes,
                                    .queue = &run->queue,
                                    .offset = record.offset,
                                    .retries = record.retries,
                                    .verdict = MQRT_RETRY,
                                    .delay_ms = -1};
    run->queued_job = (mqrt_queued_job){
        .job = {.kind = MQRT_JOB_DIRECT,
                .group_index = group->index,
                .count = 1,
                .deliveries = &run->delivery},
        .answered = on_handled,
        .release = release_direct_call,
        .asker = group,
    };
    mqrt_job_queue_add(&group->dispatcher.job_queue, &run->queued_job);
    return true;
}

void mqrt_admin_serve(mqrt_peer *peer, mqrt_frame *request)
{
    caller to = {peer, peer->connection, request};
    mqrt_str name = mqrt_frame_get(request, "consumerGroup");
    mqrt_group *group =
        mqrt_group_named(peer->core, name.at ? name : mqrt_frame_get(request, "group"));
    if (!group)
        answer(&to, MQRT_SYSTEM_ERROR, "this process is not in that group", NULL);
    else if (request->code == MQRT_REQ_MEMBERS_CHANGED)
        mqrt_group_rebalance(group);
    else if (request->code == MQRT_REQ_RESET_MEMBER)
        reset(group, request, move);
    else if (request->code == MQRT_REQ_MEMBER_OFFSETS)
        report_offsets(&to, group);
    else if (request->code == MQRT_REQ_RUNNING_INFO)
        report_running_info(&to, group);
    else if (request->code != MQRT_REQ_CONSUME_DIRECTLY)
        answer(&to, MQRT_UNSUPPORTED, "mqrt does not know this request", NULL);
    else if (consume_directly(&to, group))
        return;
    mqrt_frame_free(request);
}
