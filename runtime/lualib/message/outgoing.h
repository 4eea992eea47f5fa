/* Checks and encodes what a script wants to send. */
#ifndef MQRT_LIB_OUTGOING_H
#define MQRT_LIB_OUTGOING_H

#include "core/call.h"

#include <lua.h>

/* Reads the value at `index`: a body, a received message to forward, or a table of `body`, `tag`,
 * `keys`, `properties`, `delay`, `sharding_key` and `compress`. Raises, naming the cause, if it
 * cannot be sent. Pushes two strings, the body and the properties, from which the result borrows.
 * Its `topic` is left to the caller. */
mqrt_outgoing mqrt_outgoing_check(lua_State *L, int index);

#endif
