/* Small conversions between Lua values and the core's structs. */
#ifndef MQRT_CONVERT_H
#define MQRT_CONVERT_H

#include "core/core.h"

#include <lauxlib.h>

/* ---- Reading arguments. Strings are borrowed from Lua. -------------------------------------- */

mqrt_str mqrt_lua_check_str(lua_State *L, int index);
/* NULL unless the field is a string. */
const char *mqrt_lua_text_field(lua_State *L, int table, const char *name);
/* 0 if it is missing. */
int64_t mqrt_lua_int_field(lua_State *L, int table, const char *name);
bool mqrt_lua_bool_field(lua_State *L, int table, const char *name);
/* { topic, broker, id } */
mqrt_queue mqrt_lua_check_queue(lua_State *L, int index);
/* nil, "first", "last", an offset or { time = epoch seconds }. */
mqrt_position mqrt_lua_check_position(lua_State *L, int index);
/* From seconds on the steady clock to microseconds. Nil gives MQRT_NEVER. */
int64_t mqrt_lua_check_deadline(lua_State *L, int index);

/* ---- Pushing results ------------------------------------------------------------------------ */

void mqrt_lua_set_text(lua_State *L, const char *name, const char *text);
void mqrt_lua_set_int(lua_State *L, const char *name, int64_t value);
void mqrt_lua_push_queue(lua_State *L, const mqrt_queue *queue);
/* Pushes an empty buffer, which the garbage collector frees if an error comes before its use. */
mqrt_buf *mqrt_lua_new_buf(lua_State *L);
/* Pushes the contents of such a buffer as a string, and empties the buffer. */
void mqrt_lua_push_buf(lua_State *L, mqrt_buf *buf);

#endif
