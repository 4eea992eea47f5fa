#include "driver/uv/net/stream.h"

#include <stdlib.h>

/* The bytes that the kernel had no room for. */
typedef struct backlog {
    uv_write_t request;
    mqrt_buf bytes;
} backlog;

mqrt_stream *mqrt_stream_new(uv_loop_t *loop, uv_handle_type type, void *owner,
                             mqrt_stream_broken_fn *broken)
{
    mqrt_stream *stream = MQRT_NEW(mqrt_stream);
    stream->owner = owner;
    stream->broken = broken;
    /* Neither makes a descriptor yet, so neither can fail. */
    if (type == UV_TCP) {
        MQRT_CHECK(uv_tcp_init(loop, &stream->tcp) == 0);
        uv_tcp_nodelay(&stream->tcp, 1);
    } else {
        MQRT_CHECK(uv_pipe_init(loop, &stream->pipe, 0) == 0);
    }
    return stream;
}

static void backlog_free(backlog *rest)
{
    mqrt_buf_deinit(&rest->bytes);
    free(rest);
}

static void on_written(uv_write_t *request, int status)
{
    mqrt_stream *stream = (mqrt_stream *)request->handle;
    backlog_free(MQRT_OWNER(request, backlog, request));
    if (status < 0 && stream->owner)
        stream->broken(stream->owner, status);
}

static int write_later(mqrt_stream *stream, mqrt_buf *bytes, size_t written)
{
    backlog *rest = MQRT_NEW(backlog);
    rest->bytes = mqrt_buf_take(bytes);
    uv_buf_t part = {.base = rest->bytes.at + written, .len = rest->bytes.size - written};
    int status = uv_write(&rest->request, &stream->stream, &part, 1, on_written);
    if (status < 0)
        backlog_free(rest);
    return status;
}

int mqrt_stream_write(mqrt_stream *stream, mqrt_buf *bytes)
{
    /* uv_try_write refuses while earlier bytes wait, which keeps the order. */
    uv_buf_t whole = {.base = bytes->at, .len = bytes->size};
    int result = bytes->size ? uv_try_write(&stream->stream, &whole, 1) : 0;
    if (result == UV_EAGAIN)
        result = 0;
    if (result >= 0 && (size_t)result < bytes->size)
        return write_later(stream, bytes, (size_t)result);
    mqrt_buf_deinit(bytes);
    return MQRT_MIN(result, 0);
}

static void on_closed(uv_handle_t *handle)
{
    free(handle);
}

void mqrt_stream_close(mqrt_stream *stream)
{
    if (!stream)
        return;
    stream->owner = NULL;
    uv_close(&stream->handle, on_closed);
}
