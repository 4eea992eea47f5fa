/* A socket that frees itself, and that writes without allocating whenever the kernel has room. */
#ifndef MQRT_STREAM_H
#define MQRT_STREAM_H

#include "base/buf.h"

#include <uv.h>

typedef void mqrt_stream_broken_fn(void *owner, int status);

/* libuv's callbacks may cast their handle to this. */
typedef struct mqrt_stream {
    union {
        uv_handle_t handle;
        uv_stream_t stream;
        uv_tcp_t tcp;
        uv_pipe_t pipe;
    };
    void *owner;                   /* NULL once closed: a later callback must check it. */
    mqrt_stream_broken_fn *broken; /* Told, from the loop, of a write that failed. */
} mqrt_stream;

/* `type` is UV_TCP or UV_NAMED_PIPE. */
mqrt_stream *mqrt_stream_new(uv_loop_t *loop, uv_handle_type type, void *owner,
                             mqrt_stream_broken_fn *broken);

/* Takes `bytes`, leaving the buffer empty. Returns 0, or libuv's error if it failed at once. */
int mqrt_stream_write(mqrt_stream *stream, mqrt_buf *bytes);

/* Drops what has not been written yet. NULL is ignored. */
void mqrt_stream_close(mqrt_stream *stream);

#endif
