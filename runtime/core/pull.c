#include "core/pull.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "core/session.h"
#include "remoting/wire/packed.h"

enum {
    /* More than a broker gives, unless told to, and it makes a sparse filter scan further. */
    OPEN_COUNT = 1024,
    HOLD_MS = 15000,
    /* A long poll cannot be cancelled, and a switch to POP must wait for its end. */
    ASSIGNED_HOLD_MS = 1000,
    HOLD_SLACK_MS = 10000, /* A broker sweeps its long polls every 5 s. */
    PULL_TIMEOUT_MS = 10000,
    SHORTEST_HOLD_MS = 50,
    /* How far a broker's clock may be behind ours, when `to` is a time at the end of a queue. */
    CLOCK_SLACK_MS = 1000,
};

void mqrt_pull_request(mqrt_frame *request, const mqrt_pq *pq, int64_t offset, int64_t count,
                       const char *expression, bool sql, int64_t hold_ms)
{
    request->code = MQRT_REQ_PULL;
    mqrt_pq_address(pq, request);
    mqrt_frame_set_int(request, "queueOffset", offset);
    mqrt_frame_set_int(request, "maxMsgNums", count);
    mqrt_frame_set_int(request, "sysFlag",
                       MQRT_PULL_HAS_FILTER | (hold_ms ? MQRT_PULL_MAY_HOLD : 0));
    mqrt_frame_set_int(request, "commitOffset", 0);
    mqrt_frame_set_int(request, "suspendTimeoutMillis", hold_ms);
    mqrt_frame_set(request, "subscription", expression);
    mqrt_frame_set(request, "expressionType", sql ? "SQL92" : "TAG");
    mqrt_frame_set_int(request, "subVersion", sql ? pq->group->subscribed_epoch_ms : 0);
}

bool mqrt_pull_is_answer(const mqrt_reply *reply)
{
    return (reply->code == MQRT_SUCCESS || reply->code == MQRT_NOTHING_NEW ||
            reply->code == MQRT_PULL_AGAIN || reply->code == MQRT_OFFSET_MOVED) &&
           mqrt_frame_get_int(reply->frame, "nextBeginOffset", -1) >= 0 &&
           mqrt_frame_get_int(reply->frame, "maxOffset", -1) >= 0;
}

/* The queue is someone else's by now, so the broker is asked to tell them in turn. */
static void pass_reset_on(const mqrt_pq *pq, mqrt_peer *peer, int64_t offset)
{
    mqrt_say(pq->group->core, MQRT_WARN,
             MQRT_PQ_FORMAT ": heard of a reset to offset %lld that is another member's, and asked "
                            "the broker to repeat it",
             MQRT_PQ_ARGS(pq), (long long)offset);
    mqrt_frame request = {.code = MQRT_REQ_RESET, .flag = MQRT_FRAME_ONEWAY};
    mqrt_frame_set(&request, "group", pq->group->name);
    mqrt_frame_set(&request, "topic", pq->name.topic);
    mqrt_frame_set_int(&request, "queueId", pq->name.id);
    mqrt_frame_set_int(&request, "offset", offset);
    mqrt_frame_set_int(&request, "timestamp", 0);
    mqrt_frame_set(&request, "isForce", "true");
    mqrt_peer_tell(peer, &request);
}

bool mqrt_pull_is_reset(const mqrt_reply *reply)
{
    return reply->code == MQRT_OFFSET_MOVED && mqrt_str_has(reply->frame->remark, "OFFSET_RESET") &&
           mqrt_pull_is_answer(reply);
}

bool mqrt_pq_apply_reset(mqrt_pq *pq, const mqrt_reply *reply)
{
    if (!mqrt_pull_is_reset(reply))
        return false;
    int64_t offset = mqrt_frame_get_int(reply->frame, "nextBeginOffset", 0);
    if (pq->group->mode == MQRT_PEEK || !mqrt_pq_reset(pq, offset))
        pass_reset_on(pq, reply->peer, offset);
    return true;
}

/* ---- Taking a reply in ---- */

static const mqrt_position *end_of(const mqrt_pq *pq)
{
    static const mqrt_position none = {0};
    return pq->subscription->is_retry ? &none : &pq->group->tuning.to;
}

/* Adds the records of `batch` to the window, and moves its end past each. Stops at the bound, and
 * at anything that does not belong there. Says whether all was in order. `last` is set to the bytes
 * of the last record that was passed. */
static bool take_records(mqrt_pq *pq, mqrt_batch *batch, size_t count, int64_t next, mqrt_str *last)
{
    const mqrt_position *end = end_of(pq);
    mqrt_str rest = batch->reply->body;
    for (size_t i = 0; i < count; i++) {
        mqrt_record record;
        if (!mqrt_record_read(&rest, &record) || record.offset < pq->window.end ||
            record.offset >= next)
            return false;
        if (end->kind == MQRT_AT_TIME && record.stored_ms >= end->value)
            pq->fetcher.bound = MQRT_MIN(pq->fetcher.bound, record.offset);
        if (record.offset >= pq->fetcher.bound)
            return true;
        if (mqrt_subscription_wants(pq->subscription, &record))
            mqrt_ordering_admit(&pq->ordering, mqrt_window_add(batch, &record, record.offset),
                                &record);
        pq->window.end = record.offset + 1;
        *last = record.bytes;
    }
    return count > 0 && rest.size == 0;
}

static bool take_messages(mqrt_pq *pq, mqrt_fetch *pull, int64_t next)
{
    size_t count = mqrt_batch_capacity(pull->reply->body);
    mqrt_fetcher_adapt(&pq->fetcher, (int64_t)count == next - pull->offset ? (int64_t)count : 0);
    mqrt_batch *batch = mqrt_batch_new(pq, pull->reply, count);
    pull->reply = NULL;
    mqrt_str last = {0};
    mqrt_record record;
    bool in_order = take_records(pq, batch, count, next, &last);
    if (mqrt_record_read(&last, &record))
        mqrt_log_check_note(pq, &record);
    mqrt_batch_release(batch);
    if (!in_order)
        mqrt_complain(pq->group->core, MQRT_ERROR,
                      MQRT_PQ_FORMAT
                      ": the broker's reply is damaged at offset %lld; asking again, "
                      "and not going past it",
                      MQRT_PQ_ARGS(pq), (long long)pq->window.end);
    return in_order;
}

static void move_end(mqrt_pq *pq, const mqrt_fetch *pull, int64_t next)
{
    mqrt_fetcher *fetcher = &pq->fetcher;
    const mqrt_position *end = end_of(pq);
    if (end->kind == MQRT_AT_TIME && next >= fetcher->max &&
        pull->sent_epoch_ms - CLOCK_SLACK_MS >= end->value)
        fetcher->bound = MQRT_MIN(fetcher->bound, next);
    pq->window.end = MQRT_MAX(pq->window.end, MQRT_MIN(next, fetcher->bound));
    fetcher->at_bound = pq->window.end >= fetcher->bound;
    mqrt_fetcher_set_at_end(fetcher, fetcher->at_bound || next >= fetcher->max);
}

typedef enum outcome { TAKEN, STOPPED, NO_PROGRESS, POSTPONED } outcome;

/* A replica that is behind has not lost anything: the master has it. */
static bool is_out_of_range(const mqrt_fetch *pull)
{
    int64_t min = mqrt_frame_get_int(pull->reply, "minOffset", 0);
    return pull->offset < min ||
           (pull->offset > pull->pq->fetcher.max && pull->pq->session->broker->is_master);
}

static bool needs_log_check(mqrt_fetch *pull)
{
    mqrt_str body = pull->reply->body;
    mqrt_record first;
    bool has_first = pull->reply->code == MQRT_SUCCESS && mqrt_record_read(&body, &first);
    if (!mqrt_log_check_suspects(pull, has_first ? &first : NULL))
        return false;
    pull->pq->fetcher.at_end &= !has_first;
    return true;
}

static outcome take_reply(mqrt_pq *pq, mqrt_fetch *pull)
{
    mqrt_fetcher *fetcher = &pq->fetcher;
    int code = pull->reply->code;
    int64_t next = mqrt_frame_get_int(pull->reply, "nextBeginOffset", 0);
    fetcher->max = mqrt_frame_get_int(pull->reply, "maxOffset", 0);
    if (code == MQRT_OFFSET_MOVED && !is_out_of_range(pull))
        return NO_PROGRESS;
    if (needs_log_check(pull))
        return POSTPONED;
    if (end_of(pq)->kind == MQRT_AT_LAST && fetcher->bound == MQRT_NEVER)
        fetcher->bound = fetcher->max;

    if (code == MQRT_OFFSET_MOVED) {
        fetcher->out_of_range = true;
        fetcher->at_end = false;
        return STOPPED;
    }
    if (next < pull->offset)
        return NO_PROGRESS;
    if (code != MQRT_SUCCESS)
        mqrt_fetcher_adapt(fetcher, 0);
    else if (!take_messages(pq, pull, next))
        return NO_PROGRESS;
    /* Messages stored during a pull can put `next` past `max`. Then only those that came count. */
    if (next > fetcher->max)
        next = pq->window.end;
    move_end(pq, pull, next);

    /* A broker that answers at once, with nothing, must not be asked in a tight loop. */
    bool came_at_once = pq->group->core->now_ms - pull->rpc.sent_ms < SHORTEST_HOLD_MS;
    if (next == pull->offset && came_at_once && (pull->held || !fetcher->at_end))
        return NO_PROGRESS;
    fetcher->backoff_ms = 0;
    return fetcher->at_bound ? STOPPED : TAKEN;
}

static void take_replies(mqrt_pq *pq)
{
    mqrt_fetcher *fetcher = &pq->fetcher;
    while (fetcher->pulls.first && pq->log_check.state == MQRT_LOG_TRUSTED) {
        mqrt_fetch *pull = MQRT_OWNER(fetcher->pulls.first, mqrt_fetch, link);
        if (pull->offset == pq->window.end && !pull->reply)
            return;
        outcome result = pull->offset == pq->window.end ? take_reply(pq, pull) : STOPPED;
        if (result == TAKEN)
            mqrt_fetch_free(pull);
        else if (result == STOPPED)
            mqrt_fetcher_abandon(fetcher);
        else if (result == NO_PROGRESS)
            mqrt_fetcher_fail(fetcher, NULL);
    }
}

void mqrt_pull_resume(mqrt_pq *pq)
{
    take_replies(pq);
    mqrt_pq_step(pq);
}

static void on_reply(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_fetch *pull = MQRT_OWNER(rpc, mqrt_fetch, rpc);
    mqrt_pq *pq = pull->pq;
    mqrt_fetcher *fetcher = &pq->fetcher;
    if (mqrt_fetch_is_abandoned(pull)) {
        mqrt_fetch_free(pull);
        mqrt_pq_apply_reset(pq, reply);
        return;
    }
    fetcher->heard_ms = pq->group->core->now_ms;
    if (reply->code == MQRT_SUCCESS)
        reply->frame = mqrt_frame_unpack(reply->frame, pull->offset);
    if (mqrt_pq_apply_reset(pq, reply) ||
        (reply->code == MQRT_SUCCESS && !mqrt_fetch_has_room(pull, reply->frame))) {
        mqrt_fetcher_abandon(fetcher);
    } else if (!mqrt_pull_is_answer(reply)) {
        mqrt_log_check_on_failure(pq, reply);
        mqrt_fetcher_fail(fetcher, reply);
    } else {
        pull->reply = reply->frame;
        reply->frame = NULL;
        take_replies(pq);
    }
    mqrt_pq_step(pq);
}

void mqrt_pull_send(mqrt_fetch *pull)
{
    const mqrt_pq *pq = pull->pq;
    const mqrt_position *end = end_of(pq);
    int64_t hold_ms = !pull->held                        ? 0
                      : pq->group->tuning.broker_assigns ? ASSIGNED_HOLD_MS
                                                         : HOLD_MS;
    /* Near the time that `to` names, short polls end the run more promptly than a long one. */
    if (end->kind == MQRT_AT_TIME && end->value < pull->sent_epoch_ms + HOLD_MS + HOLD_SLACK_MS)
        hold_ms = 0;

    mqrt_frame request = {0};
    mqrt_pull_request(&request, pq, pull->offset, pull->range ? pull->range : OPEN_COUNT,
                      pq->subscription->expression, pq->subscription->sql, hold_ms);
    mqrt_rpc_send(&pull->rpc, pq->session->broker->peer, &request,
                  hold_ms ? hold_ms + HOLD_SLACK_MS : PULL_TIMEOUT_MS, on_reply);
}
