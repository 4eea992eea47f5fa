#include "core/rpc.h"

#include "core/access.h"
#include "core/admin.h"
#include "core/group.h"

/* Longer than one timeout, so that a broker's pause for garbage does not end our membership. */
enum { SILENCE_LIMIT_MS = 5000, REMARK_MAX_BYTES = 300 };
enum { DROPPING_MS = 60000 };

mqrt_peer *mqrt_peer_at(mqrt_core *core, const char *address)
{
    MQRT_EACH (peer, core->peers)
        if (strcmp(peer->address, address) == 0)
            return peer;
    mqrt_peer *peer = MQRT_NEW(mqrt_peer);
    peer->core = core;
    peer->address = mqrt_strdup(address);
    MQRT_PUSH(core->peers, peer);
    return peer;
}

static mqrt_peer *peer_on(mqrt_core *core, uint64_t connection)
{
    MQRT_EACH (peer, core->peers)
        if (peer->connection == connection)
            return peer;
    return NULL;
}

static mqrt_list *bucket(mqrt_core *core, int32_t opaque)
{
    return &core->awaited[(uint32_t)opaque % MQRT_RPC_BUCKETS];
}

static void conclude(mqrt_rpc *rpc, mqrt_frame *frame, const char *failure)
{
    mqrt_reply reply = {
        .code = frame ? frame->code : MQRT_NO_REPLY,
        .frame = frame,
        .failure = failure,
        .peer = rpc->peer,
        .request_code = rpc->request_code,
        .sent_ms = rpc->sent_ms,
    };
    mqrt_rpc_cancel(rpc);
    rpc->done(rpc, &reply);
    mqrt_frame_free(reply.frame);
}

static void forget_connection(mqrt_peer *peer, const char *why)
{
    mqrt_core *core = peer->core;
    peer->connection = 0;
    peer->open = false;
    mqrt_buf_deinit(&peer->outbox);
    mqrt_list_remove(&peer->unflushed);
    mqrt_cancel(core, &peer->opening);

    /* What is sent from here on belongs to the next connection, and must not fail with this one. */
    mqrt_list failed = {0};
    while (peer->requests.first)
        mqrt_list_append(&failed, mqrt_list_shift(&peer->requests));
    MQRT_EACH (group, core->groups)
        mqrt_group_disconnected(group, peer, why);
    while (failed.first)
        conclude(MQRT_LINKED(failed.first, mqrt_rpc, by_peer), NULL, why);
}

void mqrt_peer_close(mqrt_peer *peer, const char *why)
{
    if (!peer->connection)
        return;
    mqrt_emit(peer->core, (mqrt_effect){.kind = MQRT_EFFECT_CLOSE, .connection = peer->connection});
    forget_connection(peer, why);
}

static void on_opening_timeout(mqrt_timer *timer)
{
    mqrt_peer_close(MQRT_OWNER(timer, mqrt_peer, opening), "connecting timed out");
}

uint64_t mqrt_peer_connect(mqrt_peer *peer)
{
    mqrt_core *core = peer->core;
    if (peer->connection)
        return peer->connection;
    peer->connection = ++core->last_connection;
    mqrt_effect effect = {.kind = MQRT_EFFECT_OPEN, .connection = peer->connection};
    mqrt_buf_add_text(&effect.bytes, peer->address);
    mqrt_buf_text(&effect.bytes);
    mqrt_emit(core, effect);
    mqrt_after(core, &peer->opening, MQRT_RPC_TIMEOUT_MS, on_opening_timeout);
    return peer->connection;
}

static void flush_soon(mqrt_peer *peer)
{
    if (peer->open && peer->outbox.size && !peer->unflushed.list)
        mqrt_list_append(&peer->core->unflushed, &peer->unflushed);
}

void mqrt_peer_tell(mqrt_peer *peer, mqrt_frame *frame)
{
    mqrt_core *core = peer->core;
    mqrt_credentials credentials = {core->access_key, core->secret_key, core->signer};
    bool is_signed = core->access_key && !(frame->flag & MQRT_FRAME_REPLY);
    frame->version = MQRT_CLIENT_VERSION;
    frame->language = MQRT_LANGUAGE_OTHER;
    frame->binary = true;
    mqrt_frame_encode(frame, is_signed ? &credentials : NULL, &peer->outbox);
    mqrt_peer_connect(peer);
    flush_soon(peer);
}

void mqrt_peers_flush(mqrt_core *core)
{
    while (core->unflushed.first) {
        mqrt_peer *peer = MQRT_LINKED(mqrt_list_shift(&core->unflushed), mqrt_peer, unflushed);
        mqrt_emit(core, (mqrt_effect){.kind = MQRT_EFFECT_WRITE,
                                      .connection = peer->connection,
                                      .bytes = mqrt_buf_take(&peer->outbox)});
    }
}

static void on_timeout(mqrt_timer *timer)
{
    mqrt_rpc *rpc = MQRT_OWNER(timer, mqrt_rpc, timeout);
    mqrt_peer *peer = rpc->peer;
    if (peer->heard_ms <= rpc->sent_ms)
        peer->silent_since_ms = MQRT_MIN(peer->silent_since_ms, rpc->sent_ms);

    if (peer->open && peer->silent_since_ms <= peer->core->now_ms - SILENCE_LIMIT_MS)
        mqrt_peer_close(peer, "it has gone silent");
    else
        conclude(rpc, NULL, "no reply in time");
}

void mqrt_rpc_send(mqrt_rpc *rpc, mqrt_peer *peer, mqrt_frame *request, int64_t timeout_ms,
                   mqrt_rpc_fn *done)
{
    MQRT_CHECK(!mqrt_rpc_is_busy(rpc));
    mqrt_core *core = peer->core;
    request->opaque = (int32_t)(++core->last_opaque & INT32_MAX);
    mqrt_peer_tell(peer, request);

    *rpc = (mqrt_rpc){.peer = peer,
                      .done = done,
                      .opaque = request->opaque,
                      .request_code = request->code,
                      .sent_ms = core->now_ms};
    mqrt_list_append(bucket(core, rpc->opaque), &rpc->by_opaque);
    mqrt_list_append(&peer->requests, &rpc->by_peer);
    mqrt_after(core, &rpc->timeout, timeout_ms, on_timeout);
}

void mqrt_rpc_post(mqrt_rpc *rpc, mqrt_peer *peer, int code, mqrt_buf *body, mqrt_rpc_fn *done)
{
    mqrt_frame request = {.code = code, .body = mqrt_buf_str(body)};
    mqrt_rpc_send(rpc, peer, &request, MQRT_RPC_TIMEOUT_MS, done);
    mqrt_buf_deinit(body);
}

void mqrt_rpc_cancel(mqrt_rpc *rpc)
{
    if (!mqrt_rpc_is_busy(rpc))
        return;
    mqrt_cancel(rpc->peer->core, &rpc->timeout);
    mqrt_list_remove(&rpc->by_opaque);
    mqrt_list_remove(&rpc->by_peer);
    rpc->peer = NULL;
}

void mqrt_rpc_presume_lost(mqrt_rpc *rpc)
{
    rpc->is_presumed_lost = true;
    rpc->peer->dropping_until_ms = rpc->peer->core->now_ms + DROPPING_MS;
}

void mqrt_rpc_cancel_all(mqrt_core *core)
{
    MQRT_EACH (peer, core->peers)
        MQRT_LIST_EACH (rpc, peer->requests, mqrt_rpc, by_peer)
            mqrt_rpc_cancel(rpc);
}

void mqrt_peers_free(mqrt_core *core)
{
    MQRT_EACH (peer, core->peers) {
        mqrt_buf_deinit(&peer->outbox);
        free(peer->address);
        free(peer);
    }
    free(core->peers.at);
}

void mqrt_core_opened(mqrt_core *core, uint64_t connection)
{
    mqrt_peer *peer = peer_on(core, connection);
    if (!peer)
        return;
    peer->open = true;
    peer->silent_since_ms = MQRT_NEVER;
    mqrt_cancel(core, &peer->opening);
    flush_soon(peer);
}

void mqrt_core_closed(mqrt_core *core, uint64_t connection, const char *why)
{
    mqrt_peer *peer = peer_on(core, connection);
    if (peer)
        forget_connection(peer, why);
}

static mqrt_rpc *request_of(mqrt_peer *peer, const mqrt_frame *reply)
{
    MQRT_LIST_EACH (rpc, *bucket(peer->core, reply->opaque), mqrt_rpc, by_opaque)
        if (rpc->opaque == reply->opaque && rpc->peer == peer)
            return rpc;
    return NULL;
}

static void time_reply(const mqrt_rpc *rpc)
{
    mqrt_peer *peer = rpc->peer;
    if (!rpc->is_long_poll)
        peer->slowest_ms = MQRT_MAX(peer->core->now_ms - rpc->sent_ms, peer->slowest_ms * 7 / 8);
    if (rpc->is_presumed_lost)
        peer->dropping_until_ms = 0;
}

static bool is_cured_by_heartbeat(int code)
{
    return code == MQRT_NO_SUBSCRIPTION || code == MQRT_OLD_SUBSCRIPTION || code == MQRT_NO_GROUP ||
           code == MQRT_NO_FILTER || code == MQRT_OLD_FILTER;
}

void mqrt_core_received(mqrt_core *core, uint64_t connection, mqrt_frame *frame)
{
    mqrt_peer *peer = peer_on(core, connection);
    if (!peer) {
        mqrt_frame_free(frame);
        return;
    }
    peer->heard_ms = core->now_ms;
    peer->silent_since_ms = MQRT_NEVER;
    if (!(frame->flag & MQRT_FRAME_REPLY)) {
        mqrt_admin_serve(peer, frame);
        return;
    }
    mqrt_rpc *rpc = request_of(peer, frame);
    if (!rpc) {
        mqrt_frame_free(frame);
        return;
    }
    /* A broker passes on a member's answer to these as it is, with the member's version. */
    if (rpc->request_code != MQRT_REQ_RUNNING_INFO &&
        rpc->request_code != MQRT_REQ_CONSUME_DIRECTLY)
        peer->version = frame->version;
    time_reply(rpc);
    if (is_cured_by_heartbeat(frame->code) && rpc->request_code != MQRT_REQ_HEARTBEAT &&
        !mqrt_access_is_check(rpc))
        MQRT_EACH (group, core->groups)
            mqrt_group_unknown_at(group, peer);
    conclude(rpc, frame, NULL);
}

mqrt_json *mqrt_reply_json(const mqrt_reply *reply)
{
    return reply->code == MQRT_SUCCESS ? mqrt_json_parse(reply->frame->body) : NULL;
}

bool mqrt_reply_is_refusal(const mqrt_reply *reply)
{
    return reply->code == MQRT_NO_PERMISSION ||
           (reply->code == MQRT_SYSTEM_ERROR && mqrt_str_has(reply->frame->remark, "AclException"));
}

static const char *right_needed_by(int request_code)
{
    return request_code == MQRT_REQ_SEND ? "Pub on the topic" : "Sub on the group and its topics";
}

static bool has_unreadable_json(const mqrt_reply *reply)
{
    if (reply->code != MQRT_SUCCESS || !mqrt_str_starts(reply->frame->body, "{"))
        return false;
    mqrt_json *json = mqrt_reply_json(reply);
    bool is_unreadable = !json;
    mqrt_json_free(json);
    return is_unreadable;
}

const char *mqrt_reply_explain(const mqrt_reply *reply)
{
    mqrt_core *core = reply->peer->core;
    mqrt_buf *text = &core->explanation;
    text->size = 0;
    mqrt_buf_printf(text, "%s", reply->peer->address);
    if (reply->code == MQRT_NO_REPLY && reply->failure) {
        mqrt_buf_printf(text, ": %s", reply->failure);
    } else if (reply->frame && has_unreadable_json(reply)) {
        mqrt_buf_printf(text,
                        " sent JSON that is damaged, or past the limit of %d levels or %d values",
                        MQRT_JSON_MAX_DEPTH, MQRT_JSON_MAX_VALUES);
    } else if (reply->code == MQRT_SUCCESS || !reply->frame) {
        mqrt_buf_add_text(text, " sent a reply that makes no sense");
    } else {
        mqrt_str rest = reply->frame->remark;
        mqrt_str remark = mqrt_str_split(&rest, '\n');
        remark.size = MQRT_MIN(remark.size, REMARK_MAX_BYTES);
        mqrt_buf_printf(text, " answered %d (%.*s)", reply->code, MQRT_STR_ARGS(remark));
        const char *setting = mqrt_access_setting(reply);
        if (setting)
            mqrt_buf_printf(text, "; %s", setting);
        else if (mqrt_reply_is_refusal(reply) && core->access_key)
            mqrt_buf_printf(text, "; the account %s needs its right secret, and %s",
                            core->access_key, right_needed_by(reply->request_code));
        else if (mqrt_reply_is_refusal(reply))
            mqrt_buf_add_text(text, "; if it uses ACL, set MQRT_ACCESS_KEY and MQRT_SECRET_KEY");
    }
    return mqrt_buf_text(text);
}
