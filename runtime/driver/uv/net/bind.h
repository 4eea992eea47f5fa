/* Sockets that listen. On failure these return NULL, with a sentence in `*error` to be freed. */
#ifndef MQRT_BIND_H
#define MQRT_BIND_H

#include "driver/uv/net/stream.h"

/* A Unix socket that only its owner can open. A file left by a dead process is replaced. */
mqrt_stream *mqrt_bind_path(uv_loop_t *loop, const char *path, uv_connection_cb on_connection,
                            char **error);

/* A TCP port: on loopback, unless `text` names a host. */
mqrt_stream *mqrt_bind_address(uv_loop_t *loop, const char *text, uv_connection_cb on_connection,
                               char **error);

/* The "host:port" of a TCP socket, for the caller to free. */
char *mqrt_bound_address(const mqrt_stream *stream);

#endif
