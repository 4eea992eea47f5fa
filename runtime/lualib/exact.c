/* The registry has a table with weak keys: table -> key -> { value, [format] = bytes }. */
#include "lualib/exact.h"

#include <errno.h>
#include <stdlib.h>

static const char TABLES = 0; /* Its address is the key in the registry. */

enum { SLOTS = 8, MSGPACK_UINT64 = 0xCF };

static void push_tables(lua_State *L)
{
    luaL_checkstack(L, SLOTS, NULL);
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, &TABLES) != LUA_TNIL)
        return;
    lua_pop(L, 1);
    lua_newtable(L);
    lua_createtable(L, 0, 1);
    lua_pushliteral(L, "k");
    lua_setfield(L, -2, "__mode");
    lua_setmetatable(L, -2);
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &TABLES);
}

/* Replaces the table on top with its entry for the key at `key`, which is a new table if need be.
 */
static void enter(lua_State *L, int key)
{
    lua_pushvalue(L, key);
    if (lua_rawget(L, -2) == LUA_TNIL) {
        lua_pop(L, 1);
        lua_newtable(L);
        lua_pushvalue(L, key);
        lua_pushvalue(L, -2);
        lua_rawset(L, -4);
    }
    lua_replace(L, -2);
}

/* Pushes a new entry for the key and the value that end the stack. */
static void push_entry(lua_State *L, int table)
{
    table = lua_absindex(L, table);
    int value = lua_gettop(L);
    push_tables(L);
    enter(L, table);
    lua_createtable(L, 1, 2);
    lua_pushvalue(L, value);
    lua_rawseti(L, -2, 1);
    lua_pushvalue(L, value - 1);
    lua_pushvalue(L, -2);
    lua_rawset(L, -4);
    lua_replace(L, -2);
}

static void set_spelling(lua_State *L, const char *format, mqrt_str bytes)
{
    mqrt_value_push_str(L, bytes);
    lua_setfield(L, -2, format);
}

void mqrt_exact_remember(lua_State *L, int table, const char *format, mqrt_str bytes)
{
    push_entry(L, table);
    set_spelling(L, format, bytes);
    lua_pop(L, 1);
}

void mqrt_exact_remember_integer(lua_State *L, int table)
{
    mqrt_str digits = mqrt_value_str(L, -1);
    push_entry(L, table);
    set_spelling(L, "JSON", digits);
    errno = 0;
    uint64_t value = strtoull(digits.at, NULL, 10);
    if (digits.at[0] != '-' && errno == 0) {
        uint8_t packed[1 + sizeof value] = {MSGPACK_UINT64};
        for (size_t i = sizeof value; i > 0; i--, value >>= 8)
            packed[i] = (uint8_t)value;
        set_spelling(L, "msgpack", (mqrt_str){(const char *)packed, sizeof packed});
    }
    lua_pop(L, 1);
}

void mqrt_exact_share(lua_State *L, int original, int copy)
{
    if (!mqrt_exact_is_used(L) || !mqrt_exact_push_fields(L, original))
        return;
    push_tables(L);
    lua_pushvalue(L, copy);
    lua_pushvalue(L, -3);
    lua_rawset(L, -3);
    lua_pop(L, 2);
}

bool mqrt_exact_is_used(lua_State *L)
{
    bool is_used = lua_rawgetp(L, LUA_REGISTRYINDEX, &TABLES) != LUA_TNIL;
    lua_pop(L, 1);
    return is_used;
}

int mqrt_exact_push_fields(lua_State *L, int table)
{
    push_tables(L);
    lua_pushvalue(L, table);
    if (lua_rawget(L, -2) == LUA_TNIL) {
        lua_pop(L, 2);
        return 0;
    }
    lua_replace(L, -2);
    return lua_gettop(L);
}

mqrt_str mqrt_exact_find(lua_State *L, int fields, int key, int value, const char *format)
{
    int top = lua_gettop(L);
    mqrt_str bytes = {0};
    lua_pushvalue(L, key);
    if (lua_rawget(L, fields) != LUA_TNIL) {
        lua_rawgeti(L, top + 1, 1);
        bool is_unchanged = lua_rawequal(L, -1, value) && !lua_isinteger(L, value);
        if (is_unchanged && lua_getfield(L, top + 1, format) != LUA_TNIL)
            bytes = mqrt_value_str(L, -1);
    }
    lua_settop(L, top);
    return bytes;
}
