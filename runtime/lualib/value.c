#include "lualib/value.h"

#include <stdlib.h>

/* Whether a chunk belongs to mqrt's own Lua library, built in, in a checkout or installed. */
static bool is_library(mqrt_str source)
{
    return mqrt_str_starts(source, "@builtin:") || mqrt_str_has(source, "lua/mqrt.lua") ||
           mqrt_str_has(source, "lua/mqrt/") || mqrt_str_has(source, "5.4/mqrt.lua") ||
           mqrt_str_has(source, "5.4/mqrt/");
}

/* The library only passes on a script's values, so an error points to the first caller outside the
 * library. */
static int level_of_script(lua_State *L)
{
    lua_Debug frame;
    int level = 1;
    while (lua_getstack(L, level, &frame) && lua_getinfo(L, "S", &frame) &&
           is_library((mqrt_str){frame.source, frame.srclen}))
        level++;
    return level;
}

void mqrt_raise(lua_State *L, const char *format, ...)
{
    luaL_checkstack(L, 2, NULL);
    luaL_where(L, level_of_script(L));
    va_list args;
    va_start(args, format);
    lua_pushvfstring(L, format, args);
    va_end(args);
    lua_concat(L, 2);
    lua_error(L);
    abort(); /* lua_error does not return, but is not declared so. */
}

void mqrt_value_push_mark(lua_State *L, const char *mark)
{
    if (luaL_getmetatable(L, mark) != LUA_TNIL)
        return;
    lua_pop(L, 1);
    lua_newtable(L);
    lua_pushvalue(L, -1);
    lua_setfield(L, LUA_REGISTRYINDEX, mark);
}

void mqrt_value_mark(lua_State *L, int index, const char *mark)
{
    index = lua_absindex(L, index);
    mqrt_value_push_mark(L, mark);
    lua_setmetatable(L, index);
}

bool mqrt_value_has_mark(lua_State *L, int index, const char *mark)
{
    if (!lua_getmetatable(L, index))
        return false;
    luaL_getmetatable(L, mark);
    bool marked = lua_rawequal(L, -1, -2);
    lua_pop(L, 2);
    return marked;
}

bool mqrt_value_is_sequence(lua_State *L, int index, size_t *count)
{
    index = lua_absindex(L, index);
    lua_Unsigned length = lua_rawlen(L, index);
    size_t within = 0;
    *count = 0;
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
        ++*count;
        within += lua_isinteger(L, -2) && (lua_Unsigned)lua_tointeger(L, -2) - 1 < length;
    }
    return within == *count && within == length;
}

static int array(lua_State *L)
{
    if (lua_isnoneornil(L, 1)) {
        lua_settop(L, 0);
        lua_newtable(L);
    }
    luaL_checktype(L, 1, LUA_TTABLE);
    luaL_argcheck(L, mqrt_value_has_mark(L, 1, MQRT_ARRAY_MARK) || !lua_getmetatable(L, 1), 1,
                  "the table already has a metatable");
    lua_settop(L, 1);
    mqrt_value_mark(L, 1, MQRT_ARRAY_MARK);
    return 1;
}

void mqrt_value_export(lua_State *L)
{
    mqrt_value_push_null(L);
    lua_setfield(L, -2, "null");
    lua_pushcfunction(L, array);
    lua_setfield(L, -2, "array");
}

/* A state keeps a few small buffers for their next use, in the array part of their metatable. */
enum { SPARE_SCRATCHES = 2, SPARE_MAX_BYTES = 8 << 10 };

static int free_scratch(lua_State *L)
{
    mqrt_buf_deinit(lua_touserdata(L, 1));
    return 0;
}

static int close_scratch(lua_State *L)
{
    mqrt_buf *buf = lua_touserdata(L, 1);
    buf->size = 0;
    lua_getmetatable(L, 1);
    lua_Integer spares = (lua_Integer)lua_rawlen(L, -1);
    if (spares == SPARE_SCRATCHES || buf->capacity > SPARE_MAX_BYTES)
        return free_scratch(L);
    lua_pushvalue(L, 1);
    lua_rawseti(L, -2, spares + 1);
    return 0;
}

mqrt_buf *mqrt_scratch_push(lua_State *L)
{
    /* A coroutine that ends with an error closes nothing, so __gc is needed too. */
    static const luaL_Reg methods[] = {
        {"__close", close_scratch}, {"__gc", free_scratch}, {NULL, NULL}};

    if (lua_rawgetp(L, LUA_REGISTRYINDEX, methods) == LUA_TNIL) {
        lua_pop(L, 1);
        lua_createtable(L, SPARE_SCRATCHES, 2);
        luaL_setfuncs(L, methods, 0);
        lua_pushvalue(L, -1);
        lua_rawsetp(L, LUA_REGISTRYINDEX, methods);
    }
    lua_Integer spares = (lua_Integer)lua_rawlen(L, -1);
    if (spares > 0) {
        lua_rawgeti(L, -1, spares);
        lua_pushnil(L);
        lua_rawseti(L, -3, spares);
    } else {
        *(mqrt_buf *)lua_newuserdatauv(L, sizeof(mqrt_buf), 0) = (mqrt_buf){0};
        lua_pushvalue(L, -2);
        lua_setmetatable(L, -2);
    }
    lua_replace(L, -2);
    lua_toclose(L, -1);
    return lua_touserdata(L, -1);
}

void mqrt_scratch_remove(lua_State *L, int index)
{
    lua_closeslot(L, index);
    lua_remove(L, index);
}

bool mqrt_is_utf8(mqrt_str text)
{
    for (size_t at = 0, size; at < text.size; at += size) {
        size = (uint8_t)text.at[at] < 0x80
                   ? 1
                   : mqrt_str_utf8((mqrt_str){text.at + at, text.size - at}, NULL);
        if (size == 0)
            return false;
    }
    return true;
}

void mqrt_value_require(lua_State *L, const char *module)
{
    lua_getglobal(L, "require");
    lua_pushstring(L, module);
    lua_call(L, 1, 1);
}

const void *mqrt_value_require_pointer(lua_State *L, const char *module, const char *field)
{
    mqrt_value_require(L, module);
    lua_getfield(L, -1, field);
    const void *pointer = lua_touserdata(L, -1);
    lua_pop(L, 2);
    return pointer;
}
