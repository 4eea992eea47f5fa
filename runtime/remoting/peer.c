/* The connection to one server. */
#include "remoting/private.h"

mqrt_peer *mqrt_peer_at(mqrt_remoting *remoting, const char *address)
{
    MQRT_EACH (peer, remoting->peers)
        if (strcmp(peer->address, address) == 0)
            return peer;
    mqrt_peer *peer = MQRT_NEW(mqrt_peer);
    peer->remoting = remoting;
    peer->address = mqrt_strdup(address);
    MQRT_PUSH(remoting->peers, peer);
    return peer;
}

static void on_opening_timeout(mqrt_timer *timer)
{
    mqrt_peer_close(MQRT_OWNER(timer, mqrt_peer, opening), "connecting timed out");
}

uint64_t mqrt_peer_connect(mqrt_peer *peer)
{
    mqrt_env *env = peer->remoting->env;
    if (peer->connection)
        return peer->connection;
    peer->connection = ++peer->remoting->last_connection;
    mqrt_effect effect = {.kind = MQRT_EFFECT_OPEN, .connection = peer->connection};
    mqrt_buf_add_text(&effect.bytes, peer->address);
    mqrt_buf_text(&effect.bytes);
    mqrt_env_emit(env, effect);
    mqrt_after(env, &peer->opening, MQRT_RPC_TIMEOUT_MS, on_opening_timeout);
    return peer->connection;
}

static void flush_soon(mqrt_peer *peer)
{
    if (peer->open && peer->outbox.size && !peer->unflushed.list)
        mqrt_list_append(&peer->remoting->unflushed, &peer->unflushed);
}

void mqrt_peer_opened(mqrt_peer *peer)
{
    peer->open = true;
    peer->silent_since_ms = MQRT_NEVER;
    mqrt_cancel(peer->remoting->env, &peer->opening);
    flush_soon(peer);
}

void mqrt_peer_write(mqrt_peer *peer, mqrt_frame *frame)
{
    const mqrt_remoting *remoting = peer->remoting;
    mqrt_credentials credentials = {remoting->access_key, remoting->secret_key, remoting->signer};
    bool is_signed = remoting->access_key && !(frame->flag & MQRT_FRAME_REPLY);
    frame->version = MQRT_CLIENT_VERSION;
    frame->language = MQRT_LANGUAGE_OTHER;
    frame->binary = true;
    mqrt_frame_encode(frame, is_signed ? &credentials : NULL, &peer->outbox);
    mqrt_peer_connect(peer);
    flush_soon(peer);
}

void mqrt_peer_closed(mqrt_peer *peer, const char *why)
{
    mqrt_remoting *remoting = peer->remoting;
    peer->connection = 0;
    peer->open = false;
    mqrt_buf_deinit(&peer->outbox);
    mqrt_list_remove(&peer->unflushed);
    mqrt_cancel(remoting->env, &peer->opening);

    /* Requests that the callbacks send belong to the next connection, and must not fail now. */
    mqrt_list failed = {0};
    while (peer->requests.first)
        mqrt_list_append(&failed, mqrt_list_shift(&peer->requests));
    remoting->events->disconnected(remoting, peer, why);
    while (failed.first)
        mqrt_rpc_fail(MQRT_LINKED(failed.first, mqrt_rpc, by_peer), why);
}

void mqrt_peer_close(mqrt_peer *peer, const char *why)
{
    if (!peer->connection)
        return;
    mqrt_env_emit(peer->remoting->env,
                  (mqrt_effect){.kind = MQRT_EFFECT_CLOSE, .connection = peer->connection});
    mqrt_peer_closed(peer, why);
}
