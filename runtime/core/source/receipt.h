/* A popped message's receipt. The broker hides the message until it is acknowledged, or until its
 * invisible time ends. The receipt renews that time while this member has the message. */
#ifndef MQRT_CORE_SOURCE_RECEIPT_H
#define MQRT_CORE_SOURCE_RECEIPT_H

#include "core/queue/batch.h"
#include "remoting/pop.h"

enum { MQRT_INVISIBLE_MS = 30000 };

/* Gives the slot a receipt. `queue` is where the message is stored. */
void mqrt_receipt_new(mqrt_slot *slot, const mqrt_queue *queue, mqrt_ticket ticket);
void mqrt_receipt_free(mqrt_slot *slot);

/* Finishes the slot once the broker has accepted the acknowledgement. */
void mqrt_receipt_acknowledge(mqrt_slot *slot);

/* Lets the broker soon deliver again a message that `pq` has popped and does not keep. */
void mqrt_receipt_decline(const mqrt_pq *pq, mqrt_ticket ticket);

/* The subscription to the topic that the messages of `pq` were first sent to. */
static inline mqrt_subscription *mqrt_pq_original_subscription(const mqrt_pq *pq)
{
    return pq->subscription->parent ? pq->subscription->parent : pq->subscription;
}

#endif
