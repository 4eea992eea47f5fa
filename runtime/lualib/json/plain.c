/* Turns views into plain tables. */
#include "lualib/exact.h"
#include "lualib/json/decode.h"
#include "lualib/json/view.h"

static void push_copy(lua_State *L, int table)
{
    lua_newtable(L);
    for (lua_pushnil(L); lua_next(L, table);) {
        lua_pushvalue(L, -2);
        lua_insert(L, -2);
        lua_rawset(L, -4);
    }
    if (mqrt_value_has_mark(L, table, MQRT_ARRAY_MARK))
        mqrt_value_mark(L, -1, MQRT_ARRAY_MARK);
    mqrt_exact_share(L, table, lua_gettop(L));
}

static void push_plain(lua_State *L, int index, int depth)
{
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    const mqrt_view *view = mqrt_view_test(L, index);
    if (!view && !lua_istable(L, index)) {
        lua_pushvalue(L, index);
        return;
    }
    if (depth > MQRT_VALUE_MAX_DEPTH)
        mqrt_raise(L, "the value contains itself, or is nested past the limit of %d levels",
                   MQRT_VALUE_MAX_DEPTH);
    if (view && !view->node->has_edits) {
        mqrt_json_push_decoded(L, view->text, view->node);
        return;
    }

    if (view)
        mqrt_view_push_members(L, index);
    else
        push_copy(L, index);
    int table = lua_gettop(L);
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
        lua_pushvalue(L, table + 1);
        push_plain(L, table + 2, depth + 1);
        lua_rawset(L, table);
    }
}

void mqrt_view_push_plain(lua_State *L, int index)
{
    push_plain(L, index, 1);
}
