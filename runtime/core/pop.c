#include "core/pop.h"

#include "core/group.h"
#include "core/pop_retry.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "core/session.h"

enum {
    POP_COUNT = 32,
    POLL_MS = 10000,
    POP_TIMEOUT_MS = POLL_MS + 10000,
    SHORTEST_POLL_MS = 50,
    INVISIBLE_MS = 30000,
    RELEASED_INVISIBLE_MS = 1000,
};

static mqrt_pq *pq_of(const mqrt_receipt *receipt)
{
    return receipt->slot->batch->pq;
}

/* The feed of the topic that its messages were sent to. */
static mqrt_subscribed_topic *origin_of(const mqrt_pq *pq)
{
    return pq->subscription->origin ? pq->subscription->origin : pq->subscription;
}

/* ---- Tickets ---- */

static int64_t take_int(mqrt_str *rest)
{
    int64_t value = -1;
    mqrt_str_to_int(mqrt_str_split(rest, ' '), &value);
    return value;
}

/* The broker writes the handle itself on a message whose time was up before. */
static mqrt_handle handle_in(mqrt_str text)
{
    mqrt_handle handle;
    handle.start_offset = take_int(&text);
    handle.popped_ms = take_int(&text);
    handle.invisible_ms = take_int(&text);
    handle.revive_queue = take_int(&text);
    handle.retry_marker = take_int(&text);
    mqrt_str_split(&text, ' ');
    handle.queue_id = take_int(&text);
    handle.offset = take_int(&text);
    return handle;
}

static mqrt_handle handle_of(const mqrt_frame *reply, const mqrt_record *record)
{
    mqrt_str written = mqrt_properties_get(record->properties, "POP_CK");
    if (written.at)
        return handle_in(written);

    mqrt_handle handle = {
        .start_offset = record->offset,
        .popped_ms = mqrt_frame_get_int(reply, "popTime", 0),
        .invisible_ms = mqrt_frame_get_int(reply, "invisibleTime", 0),
        .revive_queue = mqrt_frame_get_int(reply, "reviveQid", 0),
        .queue_id = record->queue_id,
        .offset = record->offset,
    };
    if (mqrt_str_starts(record->topic, MQRT_RETRY_PREFIX))
        handle.retry_marker = mqrt_str_has(record->topic, "+") ? 2 : 1;
    for (mqrt_str rest = mqrt_frame_get(reply, "startOffsetInfo"); rest.at;) {
        mqrt_str item = mqrt_str_split(&rest, ';');
        if (take_int(&item) == handle.retry_marker && take_int(&item) == handle.queue_id)
            handle.start_offset = take_int(&item);
    }
    return handle;
}

static char *handle_topic(const mqrt_pq *pq, const mqrt_handle *handle)
{
    if (handle->retry_marker == 0)
        return mqrt_strdup(pq->name.topic);
    return mqrt_pop_retry_topic(origin_of(pq),
                                MQRT_POP_RETRY_SEPARATORS[handle->retry_marker != 1]);
}

/* Acknowledges the message, or with `invisible_ms` hides it afresh. Without `rpc`, one way. */
static void present(const mqrt_pq *pq, const mqrt_handle *handle, int64_t invisible_ms,
                    mqrt_rpc *rpc, mqrt_rpc_fn *done)
{
    char *topic = handle_topic(pq, handle);
    char *text =
        mqrt_format("%lld %lld %lld %lld %lld %s %lld %lld", (long long)handle->start_offset,
                    (long long)handle->popped_ms, (long long)handle->invisible_ms,
                    (long long)handle->revive_queue, (long long)handle->retry_marker,
                    pq->name.broker, (long long)handle->queue_id, (long long)handle->offset);
    mqrt_frame request = {.code = invisible_ms ? MQRT_REQ_CHANGE_INVISIBLE : MQRT_REQ_ACK,
                          .flag = rpc ? 0 : MQRT_FRAME_ONEWAY};
    mqrt_frame_set(&request, "consumerGroup", pq->group->name);
    mqrt_frame_set(&request, "topic", topic);
    mqrt_frame_set_int(&request, "queueId", handle->queue_id);
    mqrt_frame_set_int(&request, "offset", handle->offset);
    mqrt_frame_set(&request, "extraInfo", text);
    if (invisible_ms)
        mqrt_frame_set_int(&request, "invisibleTime", invisible_ms);
    if (rpc)
        mqrt_rpc_send(rpc, pq->session->broker->peer, &request, MQRT_RPC_TIMEOUT_MS, done);
    else
        mqrt_peer_tell(pq->session->broker->peer, &request);
    free(text);
    free(topic);
}

/* ---- Holding a message, and acknowledging it ---- */

static void on_timer(mqrt_timer *timer);

static void renew_later(mqrt_receipt *receipt, int64_t hidden_since_ms)
{
    receipt->backoff_ms = 0;
    receipt->hidden_until_ms = hidden_since_ms + INVISIBLE_MS;
    mqrt_after(pq_of(receipt)->group->core, &receipt->timer, INVISIBLE_MS / 2, on_timer);
}

static void try_again(mqrt_receipt *receipt, const mqrt_reply *reply)
{
    mqrt_group *group = pq_of(receipt)->group;
    const char *topic = receipt->queue->topic;
    /* ACL reads the topic %RETRY%GROUP_TOPIC as the retry topic of a group GROUP_TOPIC. */
    if (mqrt_reply_is_refusal(reply) && receipt->handle.retry_marker == 1)
        mqrt_complain(group->core, MQRT_ERROR,
                      "%s: messages of %s that were popped before will keep coming, until the "
                      "account has Sub on the group %s_%s too",
                      group->name, topic, group->name, topic);
    else
        mqrt_complain(group->core, MQRT_WARN,
                      "%s: cannot %s popped messages of %s, so they may come again: %s",
                      group->name,
                      reply->request_code == MQRT_REQ_ACK ? "acknowledge" : "keep hold of", topic,
                      mqrt_reply_explain(reply));
    mqrt_after(group->core, &receipt->timer, mqrt_backoff(&receipt->backoff_ms), on_timer);
}

static void on_acknowledged(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_receipt *receipt = MQRT_OWNER(rpc, mqrt_receipt, rpc);
    mqrt_pq *pq = pq_of(receipt);
    if (reply->code != MQRT_SUCCESS && receipt->hidden_until_ms > pq->group->core->now_ms) {
        try_again(receipt, reply);
        return;
    }
    mqrt_ordering_finish(&pq->ordering, receipt->slot);
    mqrt_pq_step(pq);
}

static void on_renewed(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_receipt *receipt = MQRT_OWNER(rpc, mqrt_receipt, rpc);
    mqrt_handle *handle = &receipt->handle;
    if (reply->code != MQRT_SUCCESS) {
        try_again(receipt, reply);
        return;
    }
    handle->start_offset = handle->offset;
    handle->popped_ms = mqrt_frame_get_int(reply->frame, "popTime", 0);
    handle->invisible_ms = mqrt_frame_get_int(reply->frame, "invisibleTime", 0);
    handle->revive_queue = mqrt_frame_get_int(reply->frame, "reviveQid", 0);
    renew_later(receipt, reply->sent_ms);
    if (receipt->acking)
        on_timer(&receipt->timer);
}

/* A renewal voids the old handle, so an ack waits for the new one. */
static void on_timer(mqrt_timer *timer)
{
    mqrt_receipt *receipt = MQRT_OWNER(timer, mqrt_receipt, timer);
    if (!mqrt_rpc_is_busy(&receipt->rpc))
        present(pq_of(receipt), &receipt->handle, receipt->acking ? 0 : INVISIBLE_MS, &receipt->rpc,
                receipt->acking ? on_acknowledged : on_renewed);
}

void mqrt_pop_ack(mqrt_slot *slot)
{
    mqrt_slot_set_state(slot, MQRT_SLOT_RETURNING);
    slot->receipt->acking = true;
    on_timer(&slot->receipt->timer);
}

void mqrt_receipt_free(mqrt_slot *slot)
{
    mqrt_rpc_cancel(&slot->receipt->rpc);
    mqrt_cancel(slot->batch->pq->group->core, &slot->receipt->timer);
    free(slot->receipt);
    slot->receipt = NULL;
}

/* ---- Popping ---- */

static void take_record(mqrt_pq *pq, mqrt_batch *batch, const mqrt_record *record)
{
    mqrt_slot *slot = mqrt_window_add(batch, record, pq->window.end++);
    slot->receipt = MQRT_NEW(mqrt_receipt);
    slot->receipt->slot = slot;
    slot->receipt->handle = handle_of(batch->reply, record);
    int32_t id = MQRT_CLAMP(record->queue_id, 0, MQRT_MAX_QUEUES);
    mqrt_pq *queue = mqrt_pq_of(origin_of(pq), pq->session->broker, id, false);
    slot->receipt->queue = &queue->name;
    if (slot->receipt->handle.retry_marker == 0)
        mqrt_log_history_note(&queue->pop_history.log_history, record);
    renew_later(slot->receipt, pq->group->core->now_ms);
    if (mqrt_subscription_wants(pq->subscription, record))
        mqrt_ordering_admit(&pq->ordering, slot, record);
    else
        mqrt_pop_ack(slot);
}

/* What cannot be read is not acknowledged, so it comes again. */
static void take_messages(mqrt_pq *pq, mqrt_frame *reply)
{
    size_t count = mqrt_batch_capacity(reply->body);
    mqrt_batch *batch = mqrt_batch_new(pq, reply, count);
    mqrt_str rest = reply->body;
    for (mqrt_record record; batch->count < count && mqrt_record_read(&rest, &record);)
        take_record(pq, batch, &record);
    if (rest.size)
        mqrt_complain(pq->group->core, MQRT_ERROR, MQRT_PQ_FORMAT ": the broker's reply is damaged",
                      MQRT_PQ_ARGS(pq));
    mqrt_batch_release(batch);
}

/* Lets the broker hand out again, soon, what we have no use or no room for. */
static void decline_messages(const mqrt_pq *pq, const mqrt_frame *reply)
{
    mqrt_str rest = reply->body;
    for (mqrt_record record; mqrt_record_read(&rest, &record);) {
        mqrt_handle handle = handle_of(reply, &record);
        present(pq, &handle, RELEASED_INVISIBLE_MS, NULL, NULL);
    }
}

/* A broker counts the poll time from the request's bornTime, on its own clock, and refuses a pop
 * whose time is over. So a long poll states the broker's time, learned from the reply before it,
 * and any other pop a time that never comes. Not all brokers fill in a bornTime of 0. */
static int64_t born_time_ms(const mqrt_fetch *pull)
{
    const mqrt_pq *pq = pull->pq;
    return pull->held ? pq->group->core->now_ms + pq->fetcher.broker_clock_ms : INT64_MAX / 2;
}

/* This refusal has the same code as a reply that found nothing. */
static bool is_too_late(const mqrt_reply *reply)
{
    return reply->code == MQRT_POLL_TIMEOUT &&
           mqrt_str_has(reply->frame->remark, "timeout too much");
}

static void take_reply(mqrt_fetch *pull, mqrt_reply *reply)
{
    mqrt_pq *pq = pull->pq;
    mqrt_fetcher *fetcher = &pq->fetcher;
    const mqrt_core *core = pq->group->core;
    fetcher->heard_ms = core->now_ms;
    if (is_too_late(reply) && pull->held) {
        fetcher->at_end = false;
        mqrt_fetcher_fail(fetcher, NULL);
        return;
    }
    bool is_empty = reply->code == MQRT_POLL_TIMEOUT || reply->code == MQRT_NOTHING_NEW;
    if (is_too_late(reply) || (!is_empty && reply->code != MQRT_SUCCESS)) {
        if (reply->code == MQRT_NO_TOPIC)
            mqrt_pop_start_reset(pq);
        mqrt_fetcher_fail(fetcher, reply);
        return;
    }
    int64_t broker_ms = mqrt_frame_get_int(reply->frame, "popTime", core->epoch_ms);
    fetcher->broker_clock_ms = MQRT_CLAMP(broker_ms, 0, INT64_MAX / 2) - core->now_ms;
    if (!is_empty && !mqrt_fetch_has_room(pull, reply->frame) && pq->state == MQRT_PQ_RUNNING) {
        decline_messages(pq, reply->frame);
        mqrt_fetch_free(pull);
        return;
    }

    mqrt_fetcher_set_at_end(fetcher, mqrt_frame_get_int(reply->frame, "restNum", 0) <= 0);
    if (!is_empty) {
        take_messages(pq, reply->frame);
        reply->frame = NULL;
    } else if (fetcher->heard_ms - reply->sent_ms < SHORTEST_POLL_MS &&
               (pull->held || !fetcher->at_end)) {
        mqrt_fetcher_fail(fetcher, NULL);
        return;
    }
    fetcher->backoff_ms = 0;
    mqrt_fetch_free(pull);
}

static void on_popped(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_fetch *pull = MQRT_OWNER(rpc, mqrt_fetch, rpc);
    mqrt_pq *pq = pull->pq;
    if (!mqrt_fetch_is_abandoned(pull) && pq->state <= MQRT_PQ_DRAINING) {
        take_reply(pull, reply);
        mqrt_pq_step(pq);
        return;
    }
    if (reply->code == MQRT_SUCCESS)
        decline_messages(pq, reply->frame);
    mqrt_fetch_free(pull);
}

void mqrt_pop_send(mqrt_fetch *pull)
{
    const mqrt_pq *pq = pull->pq;
    mqrt_frame request = {.code = MQRT_REQ_POP};
    mqrt_pq_address(pq, &request);
    mqrt_frame_set_int(&request, "maxMsgNums", POP_COUNT);
    mqrt_frame_set_int(&request, "invisibleTime", INVISIBLE_MS);
    mqrt_frame_set_int(&request, "pollTime", pull->held ? POLL_MS : 0);
    mqrt_frame_set_int(&request, "bornTime", born_time_ms(pull));
    /* From the first message: `from` has had its say, so a queue with no offset is a new one. */
    mqrt_frame_set_int(&request, "initMode", 0);
    mqrt_frame_set(&request, "expType", pq->subscription->sql ? "SQL92" : "TAG");
    mqrt_frame_set(&request, "exp", pq->subscription->expression);
    mqrt_frame_set(&request, "order", "false");
    mqrt_rpc_send(&pull->rpc, pq->session->broker->peer, &request, POP_TIMEOUT_MS, on_popped);
}
