/* A record's hosts as text. */
#include "remoting/wire/bytes.h"
#include "remoting/wire/record.h"

#include <arpa/inet.h>

enum { PORT_BYTES = 4 };

void mqrt_host_format(mqrt_buf *out, mqrt_str host)
{
    bool ipv6 = host.size == MQRT_HOST_MAX_BYTES;
    mqrt_str address = mqrt_take(&host, ipv6 ? sizeof(struct in6_addr) : sizeof(struct in_addr));
    char text[INET6_ADDRSTRLEN];
    if (address.at && inet_ntop(ipv6 ? AF_INET6 : AF_INET, address.at, text, sizeof text))
        mqrt_buf_printf(out, ipv6 ? "[%s]:%u" : "%s:%u", text,
                        (unsigned)mqrt_take_be(&host, PORT_BYTES));
}

mqrt_str mqrt_host_parse(mqrt_str address, char bytes[MQRT_HOST_MAX_BYTES])
{
    const char *colon = address.size ? memrchr(address.at, ':', address.size) : NULL;
    if (!colon)
        return (mqrt_str){0};
    mqrt_str name = mqrt_take(&address, (size_t)(colon - address.at));
    mqrt_take(&address, 1);
    if (name.size >= 2 && name.at[0] == '[' && name.at[name.size - 1] == ']')
        name = (mqrt_str){name.at + 1, name.size - 2};

    char text[INET6_ADDRSTRLEN] = "";
    int64_t port;
    if (name.size == 0 || name.size >= sizeof text || !mqrt_str_to_int(address, &port) ||
        port != (uint16_t)port)
        return (mqrt_str){0};
    memcpy(text, name.at, name.size);
    bool ipv6 = strchr(text, ':');
    if (inet_pton(ipv6 ? AF_INET6 : AF_INET, text, bytes) != 1)
        return (mqrt_str){0};
    size_t size = ipv6 ? sizeof(struct in6_addr) : sizeof(struct in_addr);
    mqrt_put_be(bytes + size, (uint64_t)port, PORT_BYTES);
    return (mqrt_str){bytes, size + PORT_BYTES};
}
