/* `mqrt.json`. */
#include "lualib/arguments.h"
#include "lualib/json/decode.h"
#include "lualib/json/encode.h"
#include "lualib/json/view.h"
#include "remoting/wire/json.h"

MQRT_EXPORT int luaopen_mqrt_native_json(lua_State *L);

static int decode(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TSTRING);
    mqrt_refuse_options(L, "mqrt.json.decode(text)");
    mqrt_json_decode(L, 1);
    return 1;
}

static int view(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TSTRING);
    mqrt_refuse_options(L, "mqrt.json.view(text)");
    mqrt_view_push(L, 1);
    return 1;
}

static int plain(lua_State *L)
{
    luaL_checkany(L, 1);
    mqrt_refuse_extra(L, 1, "mqrt.json.plain(value)");
    mqrt_view_push_plain(L, 1);
    return 1;
}

static int is_null(lua_State *L)
{
    luaL_argexpected(L, lua_istable(L, 1) || mqrt_view_test(L, 1), 1, "view or table");
    luaL_checkany(L, 2);
    mqrt_refuse_extra(L, 2, "mqrt.json.is_null(view, key)");
    if (lua_istable(L, 1))
        lua_rawget(L, 1);
    else
        mqrt_view_get(L, 1, 2);
    lua_pushboolean(L, mqrt_value_is_null(L, -1));
    return 1;
}

static int encode(lua_State *L)
{
    luaL_checkany(L, 1);
    mqrt_refuse_extra(L, 1, "mqrt.json.encode(value)");
    mqrt_json_encode(L, 1);
    return 1;
}

static int printable(lua_State *L)
{
    luaL_checkany(L, 1);
    mqrt_refuse_extra(L, 1, "mqrt.json.printable(value)");
    mqrt_str json = mqrt_json_encode(L, 1);
    mqrt_buf *out = mqrt_scratch_push(L);
    mqrt_json_add_printable(out, json);
    mqrt_value_push_str(L, mqrt_buf_str(out));
    return 1;
}

int luaopen_mqrt_native_json(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"decode", decode}, {"view", view},           {"plain", plain}, {"is_null", is_null},
        {"encode", encode}, {"printable", printable}, {NULL, NULL},
    };
    luaL_newlib(L, functions);
    mqrt_value_export(L);
    return 1;
}
