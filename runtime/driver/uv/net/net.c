/* The core's connections. Each connects, does the TLS handshake if there is one, and is then open.
 * It ends in one of two ways: the core closes it and is not told, or it fails and the core is told
 * once. */
#include "driver/uv/net/net.h"

#include "base/list.h"
#include "base/vec.h"
#include "driver/uv/net/dial.h"
#include "remoting/wire/reader.h"

/* So that a peer that disappeared without closing is detected, and a NAT keeps its mapping. */
enum { KEEPALIVE_S = 30 };

/* Frames are handed to the core together, because each use of the lock may block a worker.
 * Until then they are in no budget, so there is a limit. */
enum { UNDELIVERED_MAX_BYTES = 512 << 10 };

typedef struct connection {
    mqrt_link link;
    mqrt_net *net;
    uint64_t id;
    mqrt_address address;
    mqrt_dial *dial;
    mqrt_stream *stream;
    mqrt_tls *tls;
    mqrt_reader *reader;
    mqrt_buf unsent;
    bool open;     /* The core has been told so. */
    bool answered; /* A frame has come. */
    char *failure; /* Why it has failed, until the core has been told. */
} connection;

typedef struct arrival {
    uint64_t connection;
    mqrt_frame *frame;
} arrival;

struct mqrt_net {
    uv_timer_t reporter; /* Tells the core of failures. Its close frees the net. */
    mqrt_net_hooks hooks;
    const mqrt_tls_library *tls; /* NULL for plain TCP. */
    mqrt_tls_context *tls_context;
    mqrt_list connections; /* One for each server, so the list is short. */
    mqrt_dial_history dialled;
    MQRT_VEC(arrival) undelivered;
    size_t undelivered_bytes;
};

void mqrt_net_deliver(mqrt_net *net, mqrt_core *core)
{
    MQRT_EACH (each, net->undelivered)
        mqrt_remoting_received(mqrt_core_remoting(core), each.connection, each.frame);
    net->undelivered.count = net->undelivered_bytes = 0;
}

static void close_socket(connection *c)
{
    mqrt_dial_cancel(c->dial);
    mqrt_stream_close(c->stream);
    c->dial = NULL;
    c->stream = NULL;
}

static void connection_free(connection *c)
{
    close_socket(c);
    mqrt_list_remove(&c->link);
    if (c->tls)
        c->net->tls->session_free(c->tls);
    mqrt_reader_free(c->reader);
    mqrt_buf_deinit(&c->unsent);
    free(c->failure);
    free(c);
}

/* ---- Failing -------------------------------------------------------------------------------- */

static void report_failures(uv_timer_t *reporter)
{
    mqrt_net *net = MQRT_OWNER(reporter, mqrt_net, reporter);
    mqrt_core *core = net->hooks.enter(net->hooks.context);
    mqrt_net_deliver(net, core);
    MQRT_LIST_EACH (c, net->connections, connection, link) {
        if (!c->failure)
            continue;
        mqrt_remoting_closed(mqrt_core_remoting(core), c->id, c->failure);
        connection_free(c);
    }
    net->hooks.leave(net->hooks.context);
}

/* The connection stays in memory until the loop next turns, so callers may still use it. */
static void fail(connection *c, const char *why)
{
    if (c->failure)
        return;
    c->failure = mqrt_strdup(why);
    close_socket(c);
    uv_timer_start(&c->net->reporter, report_failures, 0, 0);
}

/* A server that disagrees about TLS closes without saying why, so suggest the likely reason. */
static const char *likely_cause(const connection *c)
{
    if (c->answered)
        return "";
    if (!c->tls)
        return " before any reply (does it require TLS?)";
    return c->open ? " before any reply (does it require a client certificate?)"
                   : " during the TLS handshake (does it serve TLS?)";
}

static void on_broken(void *owner, int status)
{
    const char *what = status == UV_EOF ? "closed by the peer" : uv_strerror(status);
    char *why = mqrt_format("%s%s", what, likely_cause(owner));
    fail(owner, why);
    free(why);
}

/* ---- Writing -------------------------------------------------------------------------------- */

static void transmit(connection *c, mqrt_buf *bytes)
{
    int status = mqrt_stream_write(c->stream, bytes);
    if (status < 0)
        on_broken(c, status);
}

static void transmit_tls(connection *c)
{
    mqrt_buf sealed = {0};
    c->net->tls->output(c->tls, &sealed);
    int status = mqrt_stream_write(c->stream, &sealed);
    if (c->net->tls->error(c->tls))
        fail(c, c->net->tls->error(c->tls));
    else if (status < 0)
        on_broken(c, status);
}

static void flush(connection *c)
{
    if (!c->unsent.size || !c->stream)
        return;
    if (!c->tls) {
        transmit(c, &c->unsent);
        return;
    }
    c->net->tls->write(c->tls, mqrt_buf_str(&c->unsent));
    mqrt_buf_deinit(&c->unsent);
    transmit_tls(c);
}

/* ---- Reading -------------------------------------------------------------------------------- */

static void announce_open(connection *c)
{
    const mqrt_net_hooks *hooks = &c->net->hooks;
    c->open = true;
    mqrt_remoting_opened(mqrt_core_remoting(hooks->enter(hooks->context)), c->id);
    hooks->leave(hooks->context);
}

static void split_frames(connection *c, size_t bytes)
{
    mqrt_net *net = c->net;
    mqrt_reader_filled(c->reader, bytes);
    for (mqrt_frame *frame; (frame = mqrt_reader_next(c->reader));) {
        if (!c->answered && c->stream)
            mqrt_dial_history_forget(&net->dialled, c->stream);
        c->answered = true;
        MQRT_PUSH(net->undelivered, (arrival){c->id, frame});
        net->undelivered_bytes += sizeof *frame + frame->body.size;
    }
    if (net->undelivered_bytes >= UNDELIVERED_MAX_BYTES) {
        mqrt_net_deliver(net, net->hooks.enter(net->hooks.context));
        net->hooks.leave(net->hooks.context);
    }
}

static void advance_tls(connection *c)
{
    if (!c->open && c->net->tls->handshake(c->tls))
        announce_open(c);
    while (c->open && !mqrt_reader_error(c->reader)) {
        size_t room;
        char *space = mqrt_reader_space(c->reader, &room);
        size_t bytes = c->net->tls->read(c->tls, space, room);
        if (!bytes)
            break;
        split_frames(c, bytes);
    }
    transmit_tls(c);
}

static void on_space(uv_handle_t *handle, size_t suggested, uv_buf_t *space)
{
    (void)suggested;
    connection *c = ((mqrt_stream *)handle)->owner;
    size_t bytes;
    space->base =
        c->tls ? c->net->tls->space(c->tls, &bytes) : mqrt_reader_space(c->reader, &bytes);
    space->len = bytes;
}

static void on_read(uv_stream_t *stream, ssize_t result, const uv_buf_t *space)
{
    (void)space;
    connection *c = ((mqrt_stream *)stream)->owner;
    if (result < 0)
        on_broken(c, (int)result);
    if (result <= 0)
        return;
    if (c->tls) {
        c->net->tls->filled(c->tls, (size_t)result);
        advance_tls(c);
    } else {
        split_frames(c, (size_t)result);
    }
    if (mqrt_reader_error(c->reader))
        fail(c, mqrt_reader_error(c->reader));
}

/* ---- Opening -------------------------------------------------------------------------------- */

static void on_dialled(void *owner, mqrt_stream *stream, const char *why)
{
    connection *c = owner;
    c->dial = NULL;
    if (!stream) {
        fail(c, why);
        return;
    }
    c->stream = stream;
    stream->owner = c;
    stream->broken = on_broken;
    uv_tcp_keepalive(&stream->tcp, 1, KEEPALIVE_S);
    int status = uv_read_start(&stream->stream, on_space, on_read);
    if (status < 0) {
        fail(c, uv_strerror(status));
    } else if (c->net->tls) {
        c->tls = c->net->tls->session_new(c->net->tls_context, c->address.host);
        advance_tls(c);
    } else {
        announce_open(c);
    }
}

static void connection_open(mqrt_net *net, uint64_t id, mqrt_str address)
{
    connection *c = MQRT_NEW(connection);
    *c = (connection){.net = net, .id = id, .reader = mqrt_reader_new()};
    mqrt_list_append(&net->connections, &c->link);
    if (mqrt_address_read(address, &c->address) && c->address.host[0])
        c->dial = mqrt_dial_new(net->reporter.loop, &c->address, &net->dialled, on_dialled, c);
    else
        fail(c, "the address is not host:port");
}

/* ---- The net -------------------------------------------------------------------------------- */

mqrt_net *mqrt_net_new(uv_loop_t *loop, const mqrt_tls_options *tls, mqrt_net_hooks hooks,
                       char **error)
{
    mqrt_tls_context *context = NULL;
    if (tls && !(context = tls->library->context_new(tls, error)))
        return NULL;
    mqrt_net *net = MQRT_NEW(mqrt_net);
    *net = (mqrt_net){.hooks = hooks, .tls = tls ? tls->library : NULL, .tls_context = context};
    uv_timer_init(loop, &net->reporter);
    return net;
}

static connection *find(mqrt_net *net, uint64_t id)
{
    MQRT_LIST_EACH (c, net->connections, connection, link) {
        if (c->id == id)
            return c;
    }
    return NULL;
}

static void enqueue(connection *c, mqrt_buf *bytes)
{
    if (c->unsent.at)
        mqrt_buf_add(&c->unsent, mqrt_buf_str(bytes));
    else
        c->unsent = mqrt_buf_take(bytes);
}

void mqrt_net_perform(mqrt_net *net, mqrt_effect *effect)
{
    /* An effect may have been taken just before its connection failed. */
    connection *c = find(net, effect->connection);
    if (effect->kind == MQRT_EFFECT_OPEN) {
        connection_open(net, effect->connection, mqrt_buf_str(&effect->bytes));
    } else if (c && effect->kind == MQRT_EFFECT_WRITE) {
        enqueue(c, &effect->bytes);
    } else if (c && effect->kind == MQRT_EFFECT_CLOSE) {
        flush(c);
        connection_free(c);
    }
    mqrt_buf_deinit(&effect->bytes);
}

void mqrt_net_flush(mqrt_net *net)
{
    MQRT_LIST_EACH (c, net->connections, connection, link)
        flush(c);
}

static void on_closed(uv_handle_t *reporter)
{
    free(MQRT_OWNER(reporter, mqrt_net, reporter));
}

void mqrt_net_close(mqrt_net *net)
{
    MQRT_LIST_EACH (c, net->connections, connection, link)
        connection_free(c);
    if (net->tls)
        net->tls->context_free(net->tls_context);
    mqrt_dial_history_deinit(&net->dialled);
    free(net->undelivered.at);
    uv_close((uv_handle_t *)&net->reporter, on_closed);
}
