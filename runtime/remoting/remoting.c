/* The client's lifetime, and the driver's reports. */
#include "remoting/private.h"

static char *copy_or_null(const char *text)
{
    return text ? mqrt_strdup(text) : NULL;
}

void mqrt_remoting_init(mqrt_remoting *remoting, mqrt_env *env, const mqrt_remoting_events *events,
                        const char *const *namesrv, size_t namesrv_count)
{
    MQRT_CHECK(namesrv_count > 0);
    *remoting = (mqrt_remoting){
        .env = env,
        .events = events,
    };
    for (size_t i = 0; i < namesrv_count; i++)
        MQRT_PUSH(remoting->namesrv, mqrt_peer_at(remoting, namesrv[i]));
}

static void replace(char **place, const char *text)
{
    free(*place);
    *place = copy_or_null(text);
}

void mqrt_remoting_set_namespace(mqrt_remoting *remoting, const char *name)
{
    replace(&remoting->namespace_v2, name);
}

void mqrt_remoting_set_credentials(mqrt_remoting *remoting, const mqrt_credentials *credentials)
{
    replace(&remoting->access_key, credentials->access_key);
    replace(&remoting->secret_key, credentials->secret_key);
    replace(&remoting->security_token, credentials->security_token);
    remoting->signer = credentials->signer;
}

void mqrt_remoting_cancel_all(mqrt_remoting *remoting)
{
    MQRT_EACH (peer, remoting->peers)
        MQRT_LIST_EACH (rpc, peer->requests, mqrt_rpc, by_peer)
            mqrt_rpc_cancel(rpc);
}

void mqrt_remoting_deinit(mqrt_remoting *remoting)
{
    MQRT_EACH (peer, remoting->peers) {
        mqrt_cancel(remoting->env, &peer->opening);
        mqrt_cancel(remoting->env, &peer->linger);
        mqrt_buf_deinit(&peer->outbox);
        free(peer->delay_levels);
        free(peer->broker);
        free(peer->address);
        free(peer);
    }
    mqrt_buf_deinit(&remoting->explanation);
    free(remoting->peers.at);
    free(remoting->namesrv.at);
    free(remoting->namespace_v2);
    mqrt_remoting_set_credentials(remoting, &(mqrt_credentials){0});
}

static mqrt_peer *find_peer(const mqrt_remoting *remoting, uint64_t connection)
{
    MQRT_EACH (peer, remoting->peers)
        if (peer->connection == connection)
            return peer;
    return NULL;
}

void mqrt_remoting_opened(mqrt_remoting *remoting, uint64_t connection)
{
    mqrt_peer *peer = find_peer(remoting, connection);
    if (peer)
        mqrt_peer_opened(peer);
}

void mqrt_remoting_closed(mqrt_remoting *remoting, uint64_t connection, const char *why)
{
    mqrt_peer *peer = find_peer(remoting, connection);
    if (peer)
        mqrt_peer_closed(peer, why);
}

void mqrt_remoting_received(mqrt_remoting *remoting, uint64_t connection, mqrt_frame *frame)
{
    mqrt_peer *peer = find_peer(remoting, connection);
    if (!peer) {
        mqrt_frame_free(frame);
        return;
    }
    peer->heard_ms = remoting->env->now_ms;
    peer->has_failed = false;
    peer->silent_since_ms = MQRT_NEVER;
    if (frame->flag & MQRT_FRAME_REPLY)
        mqrt_rpc_receive(peer, frame);
    else
        mqrt_incoming_receive(peer, frame);
}

void mqrt_remoting_flush(mqrt_remoting *remoting)
{
    while (remoting->unflushed.first) {
        mqrt_peer *peer = MQRT_LINKED(mqrt_list_shift(&remoting->unflushed), mqrt_peer, unflushed);
        mqrt_env_emit(remoting->env, (mqrt_effect){.kind = MQRT_EFFECT_WRITE,
                                                   .connection = peer->connection,
                                                   .bytes = mqrt_buf_take(&peer->outbox)});
    }
}
