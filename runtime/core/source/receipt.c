#include "core/source/receipt.h"

#include "core/queue/requests.h"
#include "remoting/resender.h"

enum { DECLINED_INVISIBLE_MS = 1000 };

typedef struct receipt {
    mqrt_popped_from from;
    mqrt_slot *slot;
    mqrt_ticket ticket;
    bool is_acknowledging;
    int64_t hidden_until_ms;
    mqrt_resender resender;
} receipt;

static void send_next(mqrt_resender *resender);

static receipt *receipt_of(const mqrt_slot *slot)
{
    return MQRT_OWNER(slot->popped_from, receipt, from);
}

static mqrt_ticket_request request_for(const mqrt_pq *pq, mqrt_ticket ticket, int64_t invisible_ms)
{
    return (mqrt_ticket_request){
        .group = pq->member->name,
        .topic = pq->name.topic,
        .original_topic = mqrt_pq_original_subscription(pq)->route->topic,
        .ticket = ticket,
        .invisible_ms = invisible_ms,
    };
}

static void renew_later(receipt *self, int64_t hidden_since_ms)
{
    self->resender.backoff_ms = 0;
    self->hidden_until_ms = hidden_since_ms + MQRT_INVISIBLE_MS;
    mqrt_resend_after(&self->resender, mqrt_slot_pq(self->slot)->env, MQRT_INVISIBLE_MS / 2,
                      send_next);
}

static void try_again(receipt *self, const mqrt_reply *reply, const char *action)
{
    const mqrt_member *member = mqrt_slot_pq(self->slot)->member;
    const char *topic = self->from.queue->topic;
    /* ACL reads the topic %RETRY%GROUP_TOPIC as the retry topic of a group GROUP_TOPIC. */
    if (reply->status == MQRT_REPLY_REFUSED && self->ticket.retry_form == 1)
        mqrt_log_throttled(member->env, MQRT_ERROR,
                           "%s: messages of %s that were popped before will be delivered again and "
                           "again, until the "
                           "account has Sub on the group %s_%s too",
                           member->name, topic, member->name, topic);
    else
        mqrt_log_throttled(
            member->env, MQRT_WARN,
            "%s: cannot %s popped messages of %s, so they may be delivered again: %s", member->name,
            action, topic, mqrt_reply_explain(reply));
    mqrt_resend(&self->resender, member->env, send_next);
}

static void on_acknowledged(mqrt_rpc *rpc, mqrt_reply *reply)
{
    receipt *self = MQRT_OWNER(rpc, receipt, resender.rpc);
    mqrt_slot *slot = self->slot;
    if (reply->status != MQRT_REPLY_OK && self->hidden_until_ms > mqrt_slot_pq(slot)->env->now_ms) {
        try_again(self, reply, "acknowledge");
        return;
    }
    mqrt_receipt_free(slot);
    mqrt_slot_finish(slot);
}

static void on_renewed(mqrt_rpc *rpc, mqrt_reply *reply)
{
    receipt *self = MQRT_OWNER(rpc, receipt, resender.rpc);
    if (reply->status != MQRT_REPLY_OK) {
        try_again(self, reply, "extend the invisible time of");
        return;
    }
    self->ticket = reply->renew->ticket;
    renew_later(self, reply->sent_ms);
    if (self->is_acknowledging)
        send_next(&self->resender);
}

/* A renewal makes the old ticket invalid, so an acknowledgement waits for the new ticket. */
static void send_next(mqrt_resender *resender)
{
    receipt *self = MQRT_OWNER(resender, receipt, resender);
    const mqrt_pq *pq = mqrt_slot_pq(self->slot);
    if (mqrt_rpc_is_busy(&resender->rpc))
        return;
    mqrt_ticket_request request = request_for(pq, self->ticket, MQRT_INVISIBLE_MS);
    if (self->is_acknowledging)
        mqrt_rpc_ack(&resender->rpc, mqrt_pq_target(pq), &request, on_acknowledged);
    else
        mqrt_rpc_renew(&resender->rpc, mqrt_pq_target(pq), &request, on_renewed);
}

void mqrt_receipt_new(mqrt_slot *slot, const mqrt_queue *queue, mqrt_ticket ticket)
{
    receipt *self = MQRT_NEW(receipt);
    *self = (receipt){.from = {queue, ticket.offset}, .slot = slot, .ticket = ticket};
    slot->popped_from = &self->from;
    renew_later(self, mqrt_slot_pq(slot)->env->now_ms);
}

void mqrt_receipt_free(mqrt_slot *slot)
{
    mqrt_resender_cancel(&receipt_of(slot)->resender);
    free(receipt_of(slot));
    slot->popped_from = NULL;
}

void mqrt_receipt_acknowledge(mqrt_slot *slot)
{
    mqrt_ordering_set_state(&mqrt_slot_pq(slot)->gen.ordering, slot, MQRT_SLOT_RETURNING);
    receipt_of(slot)->is_acknowledging = true;
    send_next(&receipt_of(slot)->resender);
}

void mqrt_receipt_decline(const mqrt_pq *pq, mqrt_ticket ticket)
{
    mqrt_ticket_request request = request_for(pq, ticket, DECLINED_INVISIBLE_MS);
    mqrt_rpc_renew(NULL, mqrt_pq_target(pq), &request, NULL);
}
