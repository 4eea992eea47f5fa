/* `mqrt.native.caller`. A tail call to a Lua function, as in `return mqrt.consumer {…}`, removes
 * the caller's frame, which holds the file and line that an error should name. A tail call to a C
 * function keeps that frame. */
#include "base/base.h"

#include <lauxlib.h>

MQRT_EXPORT int luaopen_mqrt_native_caller(lua_State *L);

static int call_upvalue(lua_State *L)
{
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_insert(L, 1);
    lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
    return lua_gettop(L);
}

static int caller_keep(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TFUNCTION);
    lua_settop(L, 1);
    lua_pushcclosure(L, call_upvalue, 1);
    return 1;
}

int luaopen_mqrt_native_caller(lua_State *L)
{
    static const luaL_Reg functions[] = {{"keep", caller_keep}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
