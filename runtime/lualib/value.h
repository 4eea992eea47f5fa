/* What the C side of the Lua library shares: `null`, marked arrays, scratch memory and errors.
 * Every function that takes a Lua state may raise. */
#ifndef MQRT_LIB_VALUE_H
#define MQRT_LIB_VALUE_H

#include "base/buf.h"

#include <lauxlib.h>

/* The deepest nesting of tables, in both JSON and msgpack. */
#define MQRT_VALUE_MAX_DEPTH 128

/* The metamethod of a userdata that stands for a table. It returns that table, for encoders. */
#define MQRT_TO_TABLE "__totable"

/* Raises at the line of the calling script. The format is that of lua_pushfstring. */
_Noreturn void mqrt_raise(lua_State *L, const char *format, ...);

/* The string at `index`, which must be one. */
static inline mqrt_str mqrt_value_str(lua_State *L, int index)
{
    mqrt_str str;
    str.at = lua_tolstring(L, index, &str.size);
    return str;
}

/* Pushes a copy of `str`, and returns the copy. */
static inline mqrt_str mqrt_value_push_str(lua_State *L, mqrt_str str)
{
    return (mqrt_str){lua_pushlstring(L, str.at, str.size), str.size};
}

/* `null` is the NULL light userdata: the same in every state, and the same as lua-cjson's. */
static inline void mqrt_value_push_null(lua_State *L)
{
    lua_pushlightuserdata(L, NULL);
}

static inline bool mqrt_value_is_null(lua_State *L, int index)
{
    return lua_islightuserdata(L, index) && !lua_touserdata(L, index);
}

/* A mark is an empty metatable, known by name, that says what a table stands for. An array has one
 * so that it stays an array when empty. */
#define MQRT_ARRAY_MARK "mqrt.array"
void mqrt_value_push_mark(lua_State *L, const char *mark);
void mqrt_value_mark(lua_State *L, int index, const char *mark);
bool mqrt_value_has_mark(lua_State *L, int index, const char *mark);

/* Counts the entries of a table, and says whether its keys are exactly 1 to `count`. */
bool mqrt_value_is_sequence(lua_State *L, int index, size_t *count);

/* Adds `null` and `array` to the module on top of the stack. */
void mqrt_value_export(lua_State *L);

/* Pushes a slot that owns an empty buffer, which is freed even if an error follows. It lasts until
 * the running C function returns, or until mqrt_scratch_remove. Never remove it with lua_pop or
 * lua_settop: in Lua 5.4.4 they corrupt the stack if closing the slot makes the stack grow. */
mqrt_buf *mqrt_scratch_push(lua_State *L);

/* Frees the buffer at `index`, the last that was pushed, and takes its slot out of the stack. */
void mqrt_scratch_remove(lua_State *L, int index);

bool mqrt_is_utf8(mqrt_str text);

/* Pushes `require(module)`. */
void mqrt_value_require(lua_State *L, const char *module);

/* Returns `require(module)[field]`, a pointer through which one of our C modules exports
 * functions. */
const void *mqrt_value_require_pointer(lua_State *L, const char *module, const char *field);

#endif
