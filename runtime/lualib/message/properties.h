/* Encodes the `tag`, `keys`, `sharding_key` and `properties` of a script's table as RocketMQ's
 * properties. That format has no escapes, so a value that would not arrive unchanged is an
 * error. */
#ifndef MQRT_LIB_PROPERTIES_H
#define MQRT_LIB_PROPERTIES_H

#include "base/buf.h"

#include <lua.h>

/* Marks `msg.properties`. When such a table is forwarded, RocketMQ's reserved properties are left
 * out, and are not an error. */
#define MQRT_RECEIVED_MARK "mqrt.properties"

/* Leaves room, below the format's 32,767, for what the producer and the broker add. */
enum { MQRT_USER_PROPERTIES_MAX_BYTES = 32000 };

/* Appends to `out`, which must be a scratch buffer, since this may raise. With `as_stored`, the
 * table describes a message on a broker, so RocketMQ's reserved names are allowed. */
void mqrt_properties_encode(lua_State *L, int table, bool as_stored, mqrt_buf *out);

/* Checks one property, and appends it. `what` names the property in an error. */
void mqrt_properties_put(lua_State *L, mqrt_buf *out, const char *name, mqrt_str value,
                         const char *what);

#endif
