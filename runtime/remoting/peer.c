/* The connection to one server. proxy.h says what it means for a broker behind a proxy. */
#include "remoting/private.h"

mqrt_peer *mqrt_peer_add(mqrt_remoting *remoting, const char *address)
{
    mqrt_peer *peer = MQRT_NEW(mqrt_peer);
    peer->remoting = remoting;
    peer->address = mqrt_strdup(address);
    MQRT_PUSH(remoting->peers, peer);
    return peer;
}

mqrt_peer *mqrt_peer_at(mqrt_remoting *remoting, const char *address)
{
    MQRT_EACH (peer, remoting->peers)
        if (!mqrt_peer_is_relayed(peer) && strcmp(peer->address, address) == 0)
            return peer;
    return mqrt_peer_add(remoting, address);
}

/* True if `peer` has a connection, and that is, or depends on, the connection of `server`. */
static bool is_carried_by(mqrt_peer *peer, const mqrt_peer *server)
{
    return peer->connection && (peer == server || mqrt_peer_carrier(peer) == server);
}

/* ---- Opening and writing ---- */

static void on_opening_timeout(mqrt_timer *timer)
{
    mqrt_peer_close(MQRT_OWNER(timer, mqrt_peer, opening), "connecting timed out");
}

static void dial(mqrt_peer *peer)
{
    mqrt_env *env = peer->remoting->env;
    peer->connection = ++peer->remoting->last_connection;
    mqrt_effect effect = {.kind = MQRT_EFFECT_OPEN, .connection = peer->connection};
    mqrt_buf_add_text(&effect.bytes, peer->address);
    mqrt_buf_text(&effect.bytes);
    mqrt_env_emit(env, effect);
    mqrt_after(env, &peer->opening, MQRT_RPC_TIMEOUT_MS, on_opening_timeout);
}

uint64_t mqrt_peer_connect(mqrt_peer *peer)
{
    mqrt_peer *carrier = mqrt_peer_carrier(peer);
    if (!carrier->connection)
        dial(carrier);
    if (!peer->connection) {
        peer->connection = ++peer->remoting->last_connection;
        peer->open = carrier->open;
    }
    return peer->connection;
}

static void flush_soon(mqrt_peer *peer)
{
    if (peer->open && peer->outbox.size && !peer->unflushed.list)
        mqrt_list_append(&peer->remoting->unflushed, &peer->unflushed);
}

void mqrt_peer_opened(mqrt_peer *peer)
{
    MQRT_EACH (each, peer->remoting->peers)
        each->open |= is_carried_by(each, peer);
    peer->silent_since_ms = MQRT_NEVER;
    mqrt_cancel(peer->remoting->env, &peer->opening);
    flush_soon(peer);
}

void mqrt_peer_write(mqrt_peer *peer, mqrt_frame *frame)
{
    const mqrt_remoting *remoting = peer->remoting;
    mqrt_peer *carrier = mqrt_peer_carrier(peer);
    mqrt_credentials credentials = {remoting->access_key, remoting->secret_key,
                                    remoting->security_token, remoting->signer};
    bool is_request = !(frame->flag & MQRT_FRAME_REPLY);
    if (mqrt_peer_is_relayed(peer))
        mqrt_frame_set(frame, frame->code == MQRT_REQ_SEND ? "n" : "bname", peer->broker);
    if (is_request && remoting->namespace_v2) {
        mqrt_frame_set(frame, "nsd", "true");
        mqrt_frame_set(frame, "ns", remoting->namespace_v2);
    }
    frame->version = frame->version ? frame->version : MQRT_CLIENT_VERSION;
    frame->language = MQRT_LANGUAGE_OTHER;
    frame->binary = true;
    mqrt_frame_encode(frame, is_request ? &credentials : NULL, &carrier->outbox);
    mqrt_peer_connect(peer);
    flush_soon(carrier);
}

/* ---- Closing ---- */

/* Connections that have ended. They are reported only after all have been forgotten, because
 * requests that the callbacks send belong to the next connections, and must not fail now. */
typedef struct ending {
    MQRT_VEC(mqrt_peer *) peers;
    mqrt_list requests;
} ending;

static ending forget_connections(mqrt_peer *server)
{
    ending ended = {0};
    MQRT_EACH (peer, server->remoting->peers)
        if (is_carried_by(peer, server))
            MQRT_PUSH(ended.peers, peer);
    MQRT_EACH (peer, ended.peers) {
        peer->connection = 0;
        peer->open = false;
        peer->has_failed = true;
        peer->lost_ms = peer->heard_ms;
        mqrt_buf_deinit(&peer->outbox);
        mqrt_list_remove(&peer->unflushed);
        mqrt_cancel(peer->remoting->env, &peer->opening);
    }
    return ended;
}

static void report(ending *ended, const char *why)
{
    MQRT_EACH (peer, ended->peers)
        while (peer->requests.first)
            mqrt_list_append(&ended->requests, mqrt_list_shift(&peer->requests));
    MQRT_EACH (peer, ended->peers)
        peer->remoting->events->disconnected(peer->remoting, peer, why);
    while (ended->requests.first)
        mqrt_rpc_fail(MQRT_LINKED(ended->requests.first, mqrt_rpc, by_peer), why);
    free(ended->peers.at);
}

static void hang_up(const mqrt_peer *peer, uint64_t connection)
{
    if (connection && !mqrt_peer_is_relayed(peer))
        mqrt_env_emit(peer->remoting->env,
                      (mqrt_effect){.kind = MQRT_EFFECT_CLOSE, .connection = connection});
}

void mqrt_peer_closed(mqrt_peer *peer, const char *why)
{
    ending ended = forget_connections(peer);
    report(&ended, why);
}

void mqrt_peer_close(mqrt_peer *peer, const char *why)
{
    hang_up(peer, peer->connection);
    mqrt_peer_closed(peer, why);
}

static void end_lingering(mqrt_timer *timer)
{
    mqrt_peer *peer = MQRT_OWNER(timer, mqrt_peer, linger);
    hang_up(peer, peer->lingering);
    peer->lingering = 0;
}

void mqrt_peer_close_later(mqrt_peer *peer, int64_t delay_ms, const char *why)
{
    end_lingering(&peer->linger);
    peer->lingering = peer->connection;
    mqrt_after(peer->remoting->env, &peer->linger, delay_ms, end_lingering);
    mqrt_peer_closed(peer, why);
}

void mqrt_peer_replace_proxy(mqrt_peer *proxy)
{
    mqrt_remoting *remoting = proxy->remoting;
    ending ended = {0};
    if (remoting->proxy) {
        hang_up(remoting->proxy, remoting->proxy->connection);
        ended = forget_connections(remoting->proxy);
    }
    remoting->proxy = proxy;
    proxy->is_proxy = true;
    MQRT_EACH (peer, remoting->peers) {
        if (mqrt_peer_is_relayed(peer)) {
            free(peer->address);
            peer->address = mqrt_strdup(proxy->address);
        }
    }
    report(&ended, "another proxy serves it now");
}
