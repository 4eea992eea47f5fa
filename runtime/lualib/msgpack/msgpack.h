/* Lua values as msgpack, which carries them between states and over the control socket. Functions
 * that take a state may raise, so hold no lock and no unowned memory when you call them. */
#ifndef MQRT_LIB_MSGPACK_H
#define MQRT_LIB_MSGPACK_H

#include "base/buf.h"

#include <lua.h>
#include <msgpack/pack.h>

/* Pushes the value at `index` as a string of msgpack, and returns that string's bytes. Raises for
 * what is not plain data: a function, a thread, an unknown userdata, a cycle, or too deep
 * nesting. */
mqrt_str mqrt_msgpack_encode(lua_State *L, int index);

/* Pushes the one value that `bytes` holds. Raises if they are damaged. A nil by itself stays nil;
 * inside a table it becomes `null`. */
void mqrt_msgpack_decode(lua_State *L, mqrt_str bytes);

/* The Lua function `unpacker(max_bytes)`, which cuts a stream into values. */
int mqrt_msgpack_unpacker(lua_State *L);

/* A packer of msgpack-c that appends to `out`. */
msgpack_packer mqrt_msgpack_packer(mqrt_buf *out);

MQRT_EXPORT int luaopen_mqrt_native_msgpack(lua_State *L);

#endif
