/* `mqrt.native.notify`: systemd's notifications, each one datagram. The protocol is stable so that
 * a service need not load libsystemd for it. */
#include "bindings/convert.h"
#include "driver/uv/modules/modules.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <uv.h>

static bool send_datagram(mqrt_str path, mqrt_str text)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    errno = ENAMETOOLONG;
    if (path.size >= sizeof address.sun_path)
        return false;
    memcpy(address.sun_path, path.at, path.size);
    if (address.sun_path[0] == '@') /* An abstract name. */
        address.sun_path[0] = '\0';
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + path.size);

    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    /* Wait briefly if systemd is busy, because a lost READY fails the unit. */
    const struct timeval wait = {.tv_sec = 1};
    bool sent = setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &wait, sizeof wait) == 0 &&
                sendto(fd, text.at, text.size, 0, (struct sockaddr *)&address, size) >= 0;
    int error = errno;
    close(fd);
    errno = error;
    return sent;
}

static int notify_send(lua_State *L)
{
    mqrt_str path = mqrt_lua_check_str(L, 1), text = mqrt_lua_check_str(L, 2);
    return luaL_fileresult(L, send_datagram(path, text), path.at);
}

static int notify_monotonic_us(lua_State *L)
{
    lua_pushinteger(L, (lua_Integer)(uv_hrtime() / 1000));
    return 1;
}

int luaopen_mqrt_native_notify(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"send", notify_send},
        {"monotonic_us", notify_monotonic_us},
        {NULL, NULL},
    };
    luaL_newlib(L, functions);
    return 1;
}
