#include "lualib/fields/fields.h"

#include "lualib/json/view.h"

void mqrt_fields_refuse(lua_State *L, int index, const char *what, const char *const *names)
{
    index = lua_absindex(L, index);
    mqrt_value_require(L, "mqrt.config.suggest");

    lua_getfield(L, -1, "unknown");
    lua_pushstring(L, what);
    lua_pushvalue(L, index);
    lua_newtable(L);
    for (int i = 0; names[i]; i++) {
        lua_pushstring(L, names[i]);
        lua_rawseti(L, -2, i + 1);
    }
    lua_call(L, 3, 1);
    mqrt_raise(L, "%s", lua_tostring(L, -1));
}

static bool is_among(lua_State *L, int index, const char *const *names)
{
    if (lua_type(L, index) != LUA_TSTRING)
        return false;
    while (*names && !mqrt_str_is(mqrt_value_str(L, index), *names))
        names++;
    return *names != NULL;
}

void mqrt_fields_check(lua_State *L, int table, const char *what, const char *const *names)
{
    table = lua_absindex(L, table);
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1))
        if (!is_among(L, -2, names))
            mqrt_fields_refuse(L, -2, what, names);
}

bool mqrt_fields_push(lua_State *L, int table, const char *name)
{
    table = lua_absindex(L, table);
    lua_pushstring(L, name);
    int type = lua_rawget(L, table);
    if (type == LUA_TUSERDATA && mqrt_view_test(L, -1)) {
        mqrt_view_push_members(L, lua_gettop(L));
        lua_replace(L, -2);
    }
    return type != LUA_TNIL && !mqrt_value_is_null(L, -1);
}

void mqrt_fields_mistyped(lua_State *L, const char *name, const char *expected)
{
    if (lua_type(L, -1) == LUA_TNUMBER || lua_isboolean(L, -1) || lua_isnil(L, -1))
        mqrt_raise(L, "'%s' must be %s, not %s", name, expected, luaL_tolstring(L, -1, NULL));
    mqrt_raise(L, "'%s' must be %s, not a %s", name, expected, luaL_typename(L, -1));
}

mqrt_str mqrt_fields_string(lua_State *L, int table, const char *name, const char *otherwise)
{
    mqrt_str value = mqrt_str_of(otherwise);
    if (mqrt_fields_push(L, table, name)) {
        if (lua_type(L, -1) != LUA_TSTRING)
            mqrt_fields_mistyped(L, name, "a string");
        value = mqrt_value_str(L, -1);
    }
    lua_pop(L, 1);
    return value;
}

int64_t mqrt_fields_count(lua_State *L, int table, const char *name, int64_t max, int64_t otherwise)
{
    int64_t value = otherwise;
    if (mqrt_fields_push(L, table, name)) {
        int whole = false;
        value = lua_tointegerx(L, -1, &whole);
        if (lua_type(L, -1) != LUA_TNUMBER || !whole || value < 0)
            mqrt_fields_mistyped(L, name, "a whole number from 0");
        if (value > max)
            mqrt_raise(L, "'%s' is past its limit of %I", name, (lua_Integer)max);
    }
    lua_pop(L, 1);
    return value;
}
