/* Addresses as text. */
#ifndef MQRT_ADDRESS_H
#define MQRT_ADDRESS_H

#include "base/str.h"

#include <netdb.h>

typedef struct mqrt_address {
    char host[256]; /* Without brackets. May be empty. */
    char port[6];
} mqrt_address;

/* Reads "host:port", "[v6]:port", ":port" or "port", and "v6:port" as brokers write it. */
bool mqrt_address_read(mqrt_str text, mqrt_address *address);

/* "host:port" or "[v6]:port", for the caller to free. */
char *mqrt_address_format(const struct sockaddr *address);

#endif
