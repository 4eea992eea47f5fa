/* Encodes the `tag`, `keys`, `sharding_key` and `properties` of a script's table as RocketMQ's
 * properties, whose format has no escapes: what would not arrive intact is refused. */
#ifndef MQRT_LIB_PROPERTIES_H
#define MQRT_LIB_PROPERTIES_H

#include "base/buf.h"

#include <lua.h>

/* Marks `msg.properties`. When such a table is sent on, RocketMQ's own properties are left out of
 * it instead of being refused. */
#define MQRT_RECEIVED_MARK "mqrt.properties"

/* Leaves room, below the format's 32,767, for what the producer and the broker add. */
enum { MQRT_USER_PROPERTIES_MAX_BYTES = 32000 };

/* Appends to `out`, which must be scratch, since this raises. With `as_stored`, the table describes
 * a message that a broker holds, so RocketMQ's own names are allowed. */
void mqrt_properties_encode(lua_State *L, int table, bool as_stored, mqrt_buf *out);

/* Checks one property, and appends it. An error calls it `what`. */
void mqrt_properties_put(lua_State *L, mqrt_buf *out, const char *name, mqrt_str value,
                         const char *what);

#endif
