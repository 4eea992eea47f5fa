/* POP, on 5.x: the broker keeps the queue's offset, and hides each message that it hands out until
 * it is acknowledged or its invisible time ends. */
#ifndef MQRT_REMOTING_POP_H
#define MQRT_REMOTING_POP_H

#include "remoting/membership.h"
#include "remoting/message.h"

/* False until the peer has replied to something. */
bool mqrt_peer_supports_pop(const mqrt_peer *peer);

/* A queue that has no offset is popped from its first message. */
typedef struct mqrt_pop_request {
    const char *group;
    mqrt_filter filter; /* Names the topic. */
    int32_t queue_id;   /* -1 for every queue of the broker. */
    int64_t count, invisible_ms;
    int64_t hold_ms;         /* As for a pull. */
    int64_t broker_epoch_ms; /* With `hold_ms`: the time now, on the broker's clock. */
} mqrt_pop_request;

typedef struct mqrt_pop_reply {
    bool found;
    bool has_more;           /* The broker has further messages. */
    int64_t broker_epoch_ms; /* The broker's clock, or ours if it did not say. Safe to add to. */
    mqrt_records records;
    /* Set with MQRT_REPLY_FAILED: the request's `broker_epoch_ms` was too far in the past. */
    bool is_too_late;

    /* For mqrt_pop_ticket. */
    int64_t popped_ms, invisible_ms, revive_queue;
    mqrt_str start_offsets;
} mqrt_pop_reply;

/* Gives `pop`. */
void mqrt_rpc_pop(mqrt_rpc *rpc, mqrt_target to, const mqrt_pop_request *request,
                  mqrt_rpc_fn *done);

/* What the broker needs to find a popped message again. */
typedef struct mqrt_ticket {
    int64_t queue_id, offset;
    int64_t retry_form; /* 0 unless it came from a POP retry topic: see mqrt_pop_retry_topic. */
    int64_t start_offset, popped_ms, invisible_ms, revive_queue;
} mqrt_ticket;

mqrt_ticket mqrt_pop_ticket(const mqrt_pop_reply *reply, const mqrt_record *record);

typedef struct mqrt_ticket_request {
    const char *group;
    const char *topic;          /* The one that the pop named. */
    const char *original_topic; /* The same, unless that was a POP retry topic. */
    mqrt_ticket ticket;
    int64_t invisible_ms; /* Only for a renewal. */
} mqrt_ticket_request;

void mqrt_rpc_ack(mqrt_rpc *rpc, mqrt_target to, const mqrt_ticket_request *request,
                  mqrt_rpc_fn *done);

typedef struct mqrt_renew_reply {
    mqrt_ticket ticket; /* It replaces the old one, which is no longer valid. */
} mqrt_renew_reply;

/* Hides the message for `invisible_ms` from now. Gives `renew`. With a NULL `rpc` it is one-way. */
void mqrt_rpc_renew(mqrt_rpc *rpc, mqrt_target to, const mqrt_ticket_request *request,
                    mqrt_rpc_fn *done);

#endif
