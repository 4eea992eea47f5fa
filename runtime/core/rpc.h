/* Connections, and requests over them. A connection opens when there is something to send.
 * Nothing is sent twice here: whoever sent a request decides when to try again. */
#ifndef MQRT_RPC_H
#define MQRT_RPC_H

#include "core/state.h"
#include "remoting/wire/codes.h"

enum { MQRT_RPC_TIMEOUT_MS = 3000, MQRT_NO_REPLY = -1 };

/* A name server or a broker, by address. */
struct mqrt_peer {
    mqrt_core *core;
    char *address;
    uint64_t connection; /* 0 unless open or opening. */
    bool open;
    int32_t version; /* As its replies state it; 0 before the first. */
    mqrt_buf outbox;
    mqrt_link unflushed;
    mqrt_list requests;
    mqrt_timer opening;
    int64_t heard_ms;
    int64_t silent_since_ms; /* When the first request left that has timed out since then. */
    int64_t slowest_ms; /* About the longest that its recent replies took, but for long polls. */
    int64_t
        dropping_until_ms; /* Until then, it is taken to drop replies when it has many to send. */
};

typedef struct mqrt_reply {
    int code;          /* Or MQRT_NO_REPLY. */
    mqrt_frame *frame; /* NULL with MQRT_NO_REPLY. To keep it, take it and leave NULL. */
    const char *failure;
    mqrt_peer *peer;
    int request_code;
    int64_t sent_ms;
} mqrt_reply;

typedef struct mqrt_rpc mqrt_rpc;
typedef void mqrt_rpc_fn(mqrt_rpc *rpc, mqrt_reply *reply);

/* One request in flight. Embed it in its owner, zeroed, and cancel it before the owner goes. */
struct mqrt_rpc {
    mqrt_peer *peer; /* NULL unless in flight. */
    mqrt_rpc_fn *done;
    int32_t opaque;
    int request_code;
    int64_t sent_ms;
    bool is_long_poll;     /* Set by its owner after sending. */
    bool is_presumed_lost; /* By mqrt_rpc_presume_lost. */
    mqrt_timer timeout;
    mqrt_link by_opaque, by_peer;
};

mqrt_peer *mqrt_peer_at(mqrt_core *core, const char *address);

/* Begins to open its connection if it has none, and returns it. */
uint64_t mqrt_peer_connect(mqrt_peer *peer);

/* Fails its requests, and tells the groups. */
void mqrt_peer_close(mqrt_peer *peer, const char *why);

/* Sends a one-way request, or a reply whose flag and opaque are set. */
void mqrt_peer_tell(mqrt_peer *peer, mqrt_frame *frame);

/* Calls `done` once, unless cancelled, and never before returning. It may send `rpc` again, or free
 * it. `request` is given its opaque, version and language, and is not kept. */
void mqrt_rpc_send(mqrt_rpc *rpc, mqrt_peer *peer, mqrt_frame *request, int64_t timeout_ms,
                   mqrt_rpc_fn *done);

/* The same, with the usual timeout and with `body`, which it releases. */
void mqrt_rpc_post(mqrt_rpc *rpc, mqrt_peer *peer, int code, mqrt_buf *body, mqrt_rpc_fn *done);

/* Forgets the request, if there is one. The peer may still carry it out. */
void mqrt_rpc_cancel(mqrt_rpc *rpc);

/* Takes the missing reply for a sign that the peer drops replies, unless it still comes. */
void mqrt_rpc_presume_lost(mqrt_rpc *rpc);

static inline bool mqrt_peer_drops_replies(const mqrt_peer *peer)
{
    return peer->dropping_until_ms > peer->core->now_ms;
}

static inline bool mqrt_rpc_is_busy(const mqrt_rpc *rpc)
{
    return rpc->peer != NULL;
}

/* The body of a successful reply, for the caller to free; else NULL. */
mqrt_json *mqrt_reply_json(const mqrt_reply *reply);

/* Whether ACL turned the request down. */
bool mqrt_reply_is_refusal(const mqrt_reply *reply);

/* Why a reply is of no use, for the log. Valid until the next call. */
const char *mqrt_reply_explain(const mqrt_reply *reply);

void mqrt_peers_flush(mqrt_core *core);
void mqrt_rpc_cancel_all(mqrt_core *core);
void mqrt_peers_free(mqrt_core *core);

#endif
