#include "driver/uv/net/bind.h"

#include "driver/uv/net/address.h"

#include <errno.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum { BACKLOG = 128 };

static mqrt_stream *refuse(const char *where, const char *why, char **error)
{
    *error = mqrt_format("cannot listen on %s: %s", where, why);
    return NULL;
}

/* Only a refusal proves that nobody is listening: a full backlog or a lack of rights does not. */
static bool is_abandoned(const struct sockaddr_un *address)
{
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return false;
    bool refused =
        connect(probe, (const void *)address, sizeof *address) < 0 && errno == ECONNREFUSED;
    close(probe);
    return refused;
}

/* Returns NULL once nothing is at `path`, or why the path cannot be used. */
static const char *free_path(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t size = strlen(path);
    if (size == 0)
        return "the path is empty";
    if (size >= sizeof address.sun_path) /* libuv would truncate it without an error. */
        return "the path is too long for a socket, whose limit is 107 bytes";
    memcpy(address.sun_path, path, size + 1);

    struct stat file;
    if (lstat(path, &file) < 0)
        return NULL;
    if (!S_ISSOCK(file.st_mode))
        return "a file that is not a socket is there";
    if (!is_abandoned(&address))
        return "another process is listening there";
    return unlink(path) < 0 ? uv_strerror(uv_translate_sys_error(errno)) : NULL;
}

mqrt_stream *mqrt_bind_path(uv_loop_t *loop, const char *path, uv_connection_cb on_connection,
                            char **error)
{
    const char *obstacle = free_path(path);
    if (obstacle)
        return refuse(path, obstacle, error);

    /* Nobody can connect before the listen, so the mode is right from the start. */
    mqrt_stream *stream = mqrt_stream_new(loop, UV_NAMED_PIPE, NULL, NULL);
    int status = uv_pipe_bind(&stream->pipe, path);
    if (status == 0 && chmod(path, S_IRUSR | S_IWUSR) < 0)
        status = uv_translate_sys_error(errno);
    if (status == 0)
        status = uv_listen(&stream->stream, BACKLOG, on_connection);
    if (status == 0)
        return stream;
    mqrt_stream_close(stream);
    /* libuv reports a missing folder as a lack of permission. */
    return refuse(path,
                  status == UV_EACCES ? "its folder is missing or cannot be written"
                                      : uv_strerror(status),
                  error);
}

/* Of a name with both kinds of address, more clients can reach the IPv4 one. */
static const struct sockaddr *preferred(const struct addrinfo *found)
{
    while (found->ai_family != AF_INET && found->ai_next)
        found = found->ai_next;
    return found->ai_addr;
}

mqrt_stream *mqrt_bind_address(uv_loop_t *loop, const char *text, uv_connection_cb on_connection,
                               char **error)
{
    mqrt_address address;
    if (!mqrt_address_read(mqrt_str_of(text), &address))
        return refuse(text, "expected host:port, with a port from 0 to 65535", error);
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    int status =
        getaddrinfo(address.host[0] ? address.host : "127.0.0.1", address.port, &hints, &found);
    if (status != 0)
        return refuse(text, gai_strerror(status), error);

    mqrt_stream *stream = mqrt_stream_new(loop, UV_TCP, NULL, NULL);
    status = uv_tcp_bind(&stream->tcp, preferred(found), 0);
    freeaddrinfo(found);
    if (status == 0)
        status = uv_listen(&stream->stream, BACKLOG, on_connection);
    if (status == 0)
        return stream;
    mqrt_stream_close(stream);
    return refuse(text, uv_strerror(status), error);
}

char *mqrt_bound_address(const mqrt_stream *stream)
{
    struct sockaddr_storage address;
    int size = sizeof address;
    MQRT_CHECK(uv_tcp_getsockname(&stream->tcp, (struct sockaddr *)&address, &size) == 0);
    return mqrt_address_format((struct sockaddr *)&address);
}
