/* The message that a handler gets: a userdata that reads like a table. It refers to nothing outside
 * its Lua state, so a script may keep it. */
#ifndef MQRT_LIB_MESSAGE_H
#define MQRT_LIB_MESSAGE_H

#include "core/work.h"

#include <lua.h>

/* Pushes the message for `delivery` and returns NULL. If its body cannot be read, pushes nothing
 * and returns a static sentence on why. `name_space`, which may be NULL, is taken off topic names.
 * Raises only when out of memory, and needs no module to have been opened. */
const char *mqrt_message_push(lua_State *L, const mqrt_delivery *delivery, const char *name_space);

/* The same, for a loop that keeps the messages' metatable at an absolute index. */
void mqrt_message_push_metatable(lua_State *L);
const char *mqrt_message_push_with(lua_State *L, int metatable, const mqrt_delivery *delivery,
                                   const char *name_space);

/* The names of its fields, ending with NULL. */
extern const char *const mqrt_message_fields[];

/* If the value at `index` is a message, pushes a plain table of its fields. May raise. */
bool mqrt_message_push_fields(lua_State *L, int index);

/* `new(fields)` for specs, `decode(bytes, options)` for stored records, and `outgoing(message)`. */
MQRT_EXPORT int luaopen_mqrt_native_message(lua_State *L);

#endif
