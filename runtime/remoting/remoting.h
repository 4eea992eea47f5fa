/* The RocketMQ client: connections to name servers and brokers. A connection opens when there is
 * something to send. It does no I/O: it emits effects, and the driver reports what happened.
 *
 * rpc.h has what all requests share, and each subject has a header with its typed requests. */
#ifndef MQRT_REMOTING_REMOTING_H
#define MQRT_REMOTING_REMOTING_H

#include "base/list.h"
#include "env/env.h"
#include "remoting/wire/frame.h"

enum { MQRT_RPC_BUCKETS = 256 };

typedef struct mqrt_remoting mqrt_remoting;
typedef struct mqrt_incoming mqrt_incoming;

/* A server, by address, or a broker behind a proxy, by name: see proxy.h. It lives as long as the
 * client. Only remoting writes it. */
typedef struct mqrt_peer {
    mqrt_remoting *remoting;
    char *address;       /* For a broker behind a proxy, that of the present proxy. */
    uint64_t connection; /* 0 unless open or opening. */
    bool open;
    int64_t heard_ms;   /* When it last sent anything. */
    int64_t lost_ms;    /* The same, as it was when its last connection ended. */
    int64_t slowest_ms; /* About the longest time of its recent replies, long polls excepted. */

    /* The rest is private to remoting. */
    char *broker; /* The name of a broker behind a proxy; else NULL. */
    bool is_proxy;
    bool has_failed; /* A connection has ended, and it has sent nothing since. */
    int32_t version; /* As its replies state it; 0 before the first. */
    mqrt_buf outbox;
    mqrt_link unflushed;
    mqrt_list requests;
    mqrt_timer opening;
    uint64_t lingering; /* A connection that is no longer used, and that `linger` closes; or 0. */
    mqrt_timer linger;
    int64_t silent_since_ms;   /* When the oldest request was sent that timed out in silence. */
    int64_t dropping_until_ms; /* See mqrt_peer_drops_replies. */
    struct mqrt_delay_table *delay_levels; /* Of a 4.x broker; NULL until they are needed. */
    uint64_t delay_levels_connection;      /* Over which they were read. */
} mqrt_peer;

/* What the client reports to its owner, which embeds it. */
typedef struct mqrt_remoting_events {
    /* A connection has ended, or could not be opened. Its requests fail right after this. */
    void (*disconnected)(mqrt_remoting *remoting, mqrt_peer *peer, const char *why);
    /* A broker does not know a group or a subscription, so it needs a heartbeat. This comes just
     * before the callback of the reply that said so. */
    void (*heartbeat_needed)(mqrt_remoting *remoting, mqrt_peer *peer);
    /* A broker has sent a request. The callee must free it: see incoming.h. */
    void (*incoming)(mqrt_remoting *remoting, mqrt_incoming *request);
} mqrt_remoting_events;

/* Embed it in its owner. Only `env` and `access_key` are for the owner to read. */
struct mqrt_remoting {
    mqrt_env *env;
    const mqrt_remoting_events *events;
    char *access_key, *secret_key; /* NULL without ACL. */
    char *security_token;          /* NULL unless the credentials are temporary. */
    const mqrt_signer *signer;
    char *namespace_v2; /* Or NULL. */

    MQRT_VEC(mqrt_peer *) peers;
    MQRT_VEC(mqrt_peer *) namesrv;
    size_t preferred_namesrv;
    mqrt_peer *proxy;                      /* The one in use; NULL until a route names one. */
    int64_t unmatched_failure_ms;          /* When it last lost a broker without saying which. */
    mqrt_list unflushed;                   /* Peers that have bytes to write. */
    mqrt_list in_flight[MQRT_RPC_BUCKETS]; /* Requests, by opaque. */
    uint64_t last_connection;
    uint32_t last_opaque;
    mqrt_buf explanation; /* The result of mqrt_reply_explain. */
};

/* Copies the addresses. There must be at least one name server. */
void mqrt_remoting_init(mqrt_remoting *remoting, mqrt_env *env, const mqrt_remoting_events *events,
                        const char *const *namesrv, size_t namesrv_count);

/* Copies it, and names it in all later requests, as Java's namespaceV2 does. */
void mqrt_remoting_set_namespace(mqrt_remoting *remoting, const char *name);

/* Copies them, and signs all later requests with them. */
void mqrt_remoting_set_credentials(mqrt_remoting *remoting, const mqrt_credentials *credentials);

/* Cancels every request, so that their owners can be freed in any order before the deinit. */
void mqrt_remoting_cancel_all(mqrt_remoting *remoting);
void mqrt_remoting_deinit(mqrt_remoting *remoting);

/* The driver's reports. One about a connection that was closed meanwhile is ignored. The client
 * frees `frame`. */
void mqrt_remoting_opened(mqrt_remoting *remoting, uint64_t connection);
void mqrt_remoting_received(mqrt_remoting *remoting, uint64_t connection, mqrt_frame *frame);
void mqrt_remoting_closed(mqrt_remoting *remoting, uint64_t connection, const char *why);

/* Emits one write for each connection that has something to send. */
void mqrt_remoting_flush(mqrt_remoting *remoting);

static inline bool mqrt_remoting_needs_flush(const mqrt_remoting *remoting)
{
    return remoting->unflushed.count > 0;
}

mqrt_peer *mqrt_peer_at(mqrt_remoting *remoting, const char *address);

/* Begins to open the peer's connection if it has none, and returns the connection. */
uint64_t mqrt_peer_connect(mqrt_peer *peer);

/* Reports `disconnected`, and fails the peer's requests. */
void mqrt_peer_close(mqrt_peer *peer, const char *why);

/* The same, but the server sees the connection end only after `delay_ms`. */
void mqrt_peer_close_later(mqrt_peer *peer, int64_t delay_ms, const char *why);

/* True for a minute after mqrt_rpc_presume_lost, unless that reply came after all. With
 * enableNetWorkFlowControl, a broker drops a reply while it is still writing another. */
static inline bool mqrt_peer_drops_replies(const mqrt_peer *peer)
{
    return peer->dropping_until_ms > peer->remoting->env->now_ms;
}

#endif
