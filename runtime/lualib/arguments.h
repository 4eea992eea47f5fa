/* The checks of mqrt.runtime.extra, for functions that are written in C. */
#ifndef MQRT_LIB_ARGUMENTS_H
#define MQRT_LIB_ARGUMENTS_H

#include <lauxlib.h>

static inline void mqrt_arguments_check(lua_State *L, int count, const char *usage,
                                        const char *rule)
{
    int top = lua_gettop(L);
    if (top <= count)
        return;
    luaL_checkstack(L, top + 3, NULL);
    lua_getglobal(L, "require");
    lua_pushliteral(L, "mqrt.runtime.extra");
    lua_call(L, 1, 1);
    lua_getfield(L, -1, rule);
    lua_pushstring(L, usage);
    for (int index = count; index <= top; index++)
        lua_pushvalue(L, index);
    lua_call(L, top - count + 2, 0);
    lua_settop(L, count);
}

/* Raises if the running function got more than `count` arguments, and the rest look intended. */
static inline void mqrt_refuse_extra(lua_State *L, int count, const char *usage)
{
    mqrt_arguments_check(L, count, usage, "refuse");
}

/* The same for a decoder, whose one argument is its text. */
static inline void mqrt_refuse_options(lua_State *L, const char *usage)
{
    mqrt_arguments_check(L, 1, usage, "refuse_options");
}

#endif
