/* Listeners and their clients. A client is open, then perhaps leaving (its last bytes are going
 * out) or failed (its owner is told on the next turn of the loop), then gone. */
#include "driver/uv/net/net.h"

#include "base/list.h"
#include "driver/uv/net/address.h"
#include "driver/uv/net/bind.h"

#include <stdlib.h>

enum { READ_BYTES = 64 << 10, LINGER_MS = 5000 };

struct mqrt_listener {
    mqrt_listener_options options;
    mqrt_stream *stream;
    char *address;
    mqrt_list clients;
    uint64_t last_id;
    char *scratch; /* Every client is read into this; only what is left over is kept. */
};

struct mqrt_client {
    uv_timer_t timer; /* Ends the client when it fires. Its close frees the client. */
    mqrt_link link;
    mqrt_listener *listener;
    mqrt_stream *stream; /* NULL once failed or gone. */
    uint64_t id;
    void *data;
    mqrt_buf input;
    bool is_reported; /* Its owner has closed it, or has been told. */
};

/* ---- Ending a client ------------------------------------------------------------------------ */

static void on_client_closed(uv_handle_t *timer)
{
    mqrt_client *client = MQRT_OWNER(timer, mqrt_client, timer);
    mqrt_buf_deinit(&client->input);
    free(client);
}

static void close_socket(mqrt_client *client)
{
    mqrt_stream_close(client->stream);
    client->stream = NULL;
}

static void destroy(mqrt_client *client)
{
    if (!client->link.list)
        return;
    client->is_reported = true;
    close_socket(client);
    mqrt_list_remove(&client->link);
    uv_close((uv_handle_t *)&client->timer, on_client_closed);
}

static void tell_owner(mqrt_client *client)
{
    if (client->is_reported)
        return;
    client->is_reported = true;
    const mqrt_listener_options *options = &client->listener->options;
    if (options->closed)
        options->closed(options->context, client);
}

static void on_expired(uv_timer_t *timer)
{
    mqrt_client *client = MQRT_OWNER(timer, mqrt_client, timer);
    tell_owner(client);
    destroy(client);
}

static void fail(mqrt_client *client)
{
    close_socket(client);
    uv_timer_start(&client->timer, on_expired, 0, 0);
}

static void on_broken(void *client, int status)
{
    (void)status;
    fail(client);
}

static void on_drained(uv_shutdown_t *request, int status)
{
    (void)status;
    mqrt_client *client = ((mqrt_stream *)request->handle)->owner;
    free(request);
    if (client)
        destroy(client);
}

static void leave(mqrt_client *client)
{
    if (!client->stream || !uv_stream_get_write_queue_size(&client->stream->stream)) {
        destroy(client);
        return;
    }
    uv_read_stop(&client->stream->stream);
    uv_timer_start(&client->timer, on_expired, LINGER_MS, 0);
    uv_shutdown_t *request = MQRT_NEW(uv_shutdown_t);
    if (uv_shutdown(request, &client->stream->stream, on_drained) < 0) {
        free(request);
        destroy(client);
    }
}

void mqrt_client_close(mqrt_client *client)
{
    if (client->is_reported)
        return;
    client->is_reported = true;
    leave(client);
}

/* ---- An open client-------------------------------------------------------------------------- */

uint64_t mqrt_client_id(const mqrt_client *client)
{
    return client->id;
}

char *mqrt_client_peer(const mqrt_client *client)
{
    /* One that has gone already has no name. */
    struct sockaddr_storage peer = {.ss_family = AF_INET};
    int size = sizeof peer;
    if (client->stream)
        uv_tcp_getpeername(&client->stream->tcp, (struct sockaddr *)&peer, &size);
    return mqrt_address_format((struct sockaddr *)&peer);
}

void **mqrt_client_data(mqrt_client *client)
{
    return &client->data;
}

void mqrt_client_write(mqrt_client *client, mqrt_buf *bytes)
{
    if (client->stream && !client->is_reported) {
        size_t waiting = uv_stream_get_write_queue_size(&client->stream->stream);
        if (waiting > client->listener->options.max_output_bytes ||
            mqrt_stream_write(client->stream, bytes) < 0)
            fail(client);
    }
    mqrt_buf_deinit(bytes);
}

static void watch_idleness(mqrt_client *client)
{
    int64_t idle_ms = client->listener->options.idle_ms;
    if (idle_ms)
        uv_timer_start(&client->timer, on_expired, (uint64_t)idle_ms, 0);
}

static void receive(mqrt_client *client, mqrt_str input)
{
    mqrt_buf earlier = mqrt_buf_take(&client->input);
    if (earlier.size) {
        mqrt_buf_add(&earlier, input);
        input = mqrt_buf_str(&earlier);
    }
    const mqrt_listener_options options = client->listener->options; /* The hook may close it. */
    size_t used = options.received(options.context, client, input);
    if (client->stream && !client->is_reported) {
        MQRT_CHECK(used <= input.size);
        if (input.size - used > options.max_input_bytes)
            fail(client);
        else if (!used && earlier.size)
            client->input = mqrt_buf_take(&earlier);
        else if (used < input.size)
            mqrt_buf_add(&client->input, (mqrt_str){input.at + used, input.size - used});
    }
    mqrt_buf_deinit(&earlier);
}

static void on_space(uv_handle_t *handle, size_t suggested, uv_buf_t *space)
{
    (void)suggested;
    mqrt_client *client = ((mqrt_stream *)handle)->owner;
    *space = uv_buf_init(client->listener->scratch, READ_BYTES);
}

static void on_read(uv_stream_t *stream, ssize_t result, const uv_buf_t *space)
{
    mqrt_client *client = ((mqrt_stream *)stream)->owner;
    const mqrt_listener_options *options = &client->listener->options;
    if (result > 0) {
        watch_idleness(client);
        receive(client, (mqrt_str){space->base, (size_t)result});
    } else if (result == UV_EOF && options->input_ended) {
        options->input_ended(options->context, client);
    } else if (result < 0) {
        /* One that has only stopped sending still gets what was written to it. */
        tell_owner(client);
        leave(client);
    }
}

/* ---- The listener --------------------------------------------------------------------------- */

static void on_connection(uv_stream_t *server, int status)
{
    mqrt_listener *listener = ((mqrt_stream *)server)->owner;
    if (status < 0)
        return; /* With no descriptors left, libuv has refused the client. */
    mqrt_client *client = MQRT_NEW(mqrt_client);
    *client = (mqrt_client){.listener = listener, .id = ++listener->last_id};
    client->stream = mqrt_stream_new(server->loop, server->type, client, on_broken);
    uv_timer_init(server->loop, &client->timer);
    mqrt_list_append(&listener->clients, &client->link);

    uv_stream_t *stream = &client->stream->stream;
    if (uv_accept(server, stream) < 0 || listener->clients.count > listener->options.max_clients ||
        uv_read_start(stream, on_space, on_read) < 0) {
        destroy(client);
        return;
    }
    watch_idleness(client);
    if (listener->options.accepted)
        listener->options.accepted(listener->options.context, client);
}

mqrt_listener *mqrt_listener_new(uv_loop_t *loop, const mqrt_listener_options *options,
                                 char **error)
{
    mqrt_stream *stream = options->path
                              ? mqrt_bind_path(loop, options->path, on_connection, error)
                              : mqrt_bind_address(loop, options->address, on_connection, error);
    if (!stream)
        return NULL;
    mqrt_listener *listener = MQRT_NEW(mqrt_listener);
    *listener = (mqrt_listener){
        .options = *options,
        .stream = stream,
        .address = options->path ? mqrt_strdup(options->path) : mqrt_bound_address(stream),
        .scratch = mqrt_realloc(NULL, READ_BYTES),
    };
    stream->owner = listener;
    return listener;
}

const char *mqrt_listener_address(const mqrt_listener *listener)
{
    return listener->address;
}

mqrt_client *mqrt_listener_find(mqrt_listener *listener, uint64_t id)
{
    MQRT_LIST_EACH (client, listener->clients, mqrt_client, link) {
        if (client->id == id)
            return client->is_reported ? NULL : client;
    }
    return NULL;
}

void mqrt_listener_close(mqrt_listener *listener)
{
    MQRT_LIST_EACH (client, listener->clients, mqrt_client, link)
        destroy(client);
    mqrt_stream_close(listener->stream); /* libuv removes a socket file that it bound. */
    free(listener->scratch);
    free(listener->address);
    free(listener);
}
