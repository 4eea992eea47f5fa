#include "driver/uv/net/address.h"

#include <stdio.h>
#include <uv.h>

bool mqrt_address_read(mqrt_str text, mqrt_address *address)
{
    size_t port_at = text.size;
    while (port_at > 0 && text.at[port_at - 1] != ':')
        port_at--;
    mqrt_str host = {text.at, port_at ? port_at - 1 : 0};
    if (host.size >= 2 && host.at[0] == '[' && host.at[host.size - 1] == ']')
        host = (mqrt_str){host.at + 1, host.size - 2};

    int64_t port;
    if (!mqrt_str_to_int((mqrt_str){text.at + port_at, text.size - port_at}, &port) || port < 0 ||
        port > UINT16_MAX || host.size >= sizeof address->host)
        return false;
    snprintf(address->host, sizeof address->host, "%.*s", MQRT_STR_ARGS(host));
    snprintf(address->port, sizeof address->port, "%u", (uint16_t)port);
    return true;
}

char *mqrt_address_format(const struct sockaddr *address)
{
    char host[INET6_ADDRSTRLEN];
    if (address->sa_family == AF_INET6) {
        const struct sockaddr_in6 *v6 = (const void *)address;
        uv_ip6_name(v6, host, sizeof host);
        return mqrt_format("[%s]:%d", host, ntohs(v6->sin6_port));
    }
    const struct sockaddr_in *v4 = (const void *)address;
    uv_ip4_name(v4, host, sizeof host);
    return mqrt_format("%s:%d", host, ntohs(v4->sin_port));
}
