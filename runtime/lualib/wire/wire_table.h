/* What the files of mqrt.native.wire share: checked access to the fields of a table. Reads are raw,
 * so that the table keeps a borrowed string alive. */
#ifndef MQRT_SCRIPT_WIRE_TABLE_H
#define MQRT_SCRIPT_WIRE_TABLE_H

#include "lualib/wire/wire.h"

#include <lauxlib.h>

static inline void push_str(lua_State *L, mqrt_str text)
{
    lua_pushlstring(L, text.at ? text.at : "", text.size);
}

static inline mqrt_str check_str(lua_State *L, int index)
{
    mqrt_str text;
    text.at = luaL_checklstring(L, index, &text.size);
    return text;
}

/* These two set a field of the table on top. */
static inline void set_str(lua_State *L, const char *name, mqrt_str text)
{
    push_str(L, text);
    lua_setfield(L, -2, name);
}

static inline void set_int(lua_State *L, const char *name, int64_t value)
{
    lua_pushinteger(L, value);
    lua_setfield(L, -2, name);
}

/* Pushes a field of the table at the absolute `index`, and says whether it is there. */
static inline bool push_field(lua_State *L, int index, const char *name, int type)
{
    lua_pushstring(L, name);
    int found = lua_rawget(L, index);
    if (found != LUA_TNIL && found != type)
        luaL_error(L, "%s must be a %s, not a %s", name, lua_typename(L, type),
                   lua_typename(L, found));
    return found != LUA_TNIL;
}

static inline mqrt_str get_str(lua_State *L, int index, const char *name)
{
    mqrt_str text = push_field(L, index, name, LUA_TSTRING) ? check_str(L, -1) : (mqrt_str){0};
    lua_pop(L, 1);
    return text;
}

static inline int64_t get_int(lua_State *L, int index, const char *name, int64_t otherwise)
{
    int whole = true;
    if (push_field(L, index, name, LUA_TNUMBER))
        otherwise = lua_tointegerx(L, -1, &whole);
    if (!whole)
        luaL_error(L, "%s must be a whole number", name);
    lua_pop(L, 1);
    return otherwise;
}

static inline int32_t get_int32(lua_State *L, int index, const char *name, int32_t otherwise)
{
    int64_t value = get_int(L, index, name, otherwise);
    if (value != (int32_t)value)
        luaL_error(L, "%s must fit in 32 bits", name);
    return (int32_t)value;
}

/* Returns nil and `why` to Lua. */
static inline int fail(lua_State *L, const char *why)
{
    luaL_pushfail(L);
    lua_pushstring(L, why);
    return 2;
}

/* Pushes an empty buffer whose block is freed when its slot is closed, by return or by error. */
mqrt_buf *mqrt_wire_scratch(lua_State *L);

extern const luaL_Reg mqrt_wire_frame_functions[], mqrt_wire_record_functions[];

#endif
