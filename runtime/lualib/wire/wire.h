/* Frames and records as Lua tables. Their shapes are in lua/types/mqrt/native/wire.lua. Every
 * function here can raise, so hold no lock and no bare block across one. */
#ifndef MQRT_SCRIPT_WIRE_H
#define MQRT_SCRIPT_WIRE_H

#include "remoting/wire/frame.h"
#include "remoting/wire/record.h"

#include <lua.h>

/* Pushes a table with copies of all that `frame` has. */
void mqrt_lua_push_frame(lua_State *L, const mqrt_frame *frame);

/* The same for a frame that a reader gave, which is freed even if this raises. */
void mqrt_lua_give_frame(lua_State *L, mqrt_frame *frame);

/* Fills in a frame to be encoded from the table at `index`, or raises, naming the wrong field. It
 * borrows the table's strings. Its fields are sorted, so that one table gives one encoding. */
void mqrt_lua_to_frame(lua_State *L, int index, mqrt_frame *frame);

/* For credentials. It loads OpenSSL. */
const mqrt_signer *mqrt_lua_signer(lua_State *L);

/* Pushes a table with copies of all that `record` has. The body is as stored. */
void mqrt_lua_push_record(lua_State *L, const mqrt_record *record);

MQRT_EXPORT int luaopen_mqrt_native_wire(lua_State *L);

#endif
