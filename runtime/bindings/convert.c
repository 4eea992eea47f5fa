#include "bindings/convert.h"

#include <math.h>

mqrt_str mqrt_lua_check_str(lua_State *L, int index)
{
    mqrt_str str;
    str.at = luaL_checklstring(L, index, &str.size);
    return str;
}

const char *mqrt_lua_text_field(lua_State *L, int table, const char *name)
{
    const char *text = lua_getfield(L, table, name) == LUA_TSTRING ? lua_tostring(L, -1) : NULL;
    lua_pop(L, 1);
    return text;
}

int64_t mqrt_lua_int_field(lua_State *L, int table, const char *name)
{
    int is_integer = true;
    int64_t value = lua_getfield(L, table, name) ? lua_tointegerx(L, -1, &is_integer) : 0;
    if (!is_integer)
        luaL_error(L, "'%s' must be an integer", name);
    lua_pop(L, 1);
    return value;
}

bool mqrt_lua_bool_field(lua_State *L, int table, const char *name)
{
    lua_getfield(L, table, name);
    bool value = lua_toboolean(L, -1);
    lua_pop(L, 1);
    return value;
}

mqrt_queue mqrt_lua_check_queue(lua_State *L, int index)
{
    luaL_checktype(L, index, LUA_TTABLE);
    mqrt_queue queue = {
        .topic = mqrt_lua_text_field(L, index, "topic"),
        .broker = mqrt_lua_text_field(L, index, "broker"),
        .id = (int32_t)mqrt_lua_int_field(L, index, "id"),
    };
    luaL_argexpected(L, queue.topic && queue.broker, index, "queue");
    return queue;
}

mqrt_position mqrt_lua_check_position(lua_State *L, int index)
{
    static const char *const ends[] = {"first", "last", NULL};
    switch (lua_type(L, index)) {
    case LUA_TNONE:
    case LUA_TNIL:
        return (mqrt_position){MQRT_AT_NOTHING, 0};
    case LUA_TNUMBER:
        return (mqrt_position){MQRT_AT_OFFSET, luaL_checkinteger(L, index)};
    case LUA_TTABLE: {
        lua_getfield(L, index, "time");
        int64_t epoch_ms = llround(luaL_checknumber(L, -1) * 1e3);
        lua_pop(L, 1);
        return (mqrt_position){MQRT_AT_TIME, epoch_ms};
    }
    default:
        return (mqrt_position){
            luaL_checkoption(L, index, NULL, ends) ? MQRT_AT_LAST : MQRT_AT_FIRST, 0};
    }
}

int64_t mqrt_lua_check_deadline(lua_State *L, int index)
{
    /* One microsecond more, so that rounding never ends a wait just before its time. */
    double until_us = floor(luaL_optnumber(L, index, HUGE_VAL) * 1e6) + 1;
    return until_us < 9e18 ? (int64_t)MQRT_MAX(until_us, 0) : MQRT_NEVER;
}

void mqrt_lua_set_text(lua_State *L, const char *name, const char *text)
{
    lua_pushstring(L, text);
    lua_setfield(L, -2, name);
}

void mqrt_lua_set_int(lua_State *L, const char *name, int64_t value)
{
    lua_pushinteger(L, value);
    lua_setfield(L, -2, name);
}

void mqrt_lua_push_queue(lua_State *L, const mqrt_queue *queue)
{
    lua_createtable(L, 0, 3);
    mqrt_lua_set_text(L, "topic", queue->topic);
    mqrt_lua_set_text(L, "broker", queue->broker);
    mqrt_lua_set_int(L, "id", queue->id);
}

static int release_buf(lua_State *L)
{
    mqrt_buf_deinit(lua_touserdata(L, 1));
    return 0;
}

mqrt_buf *mqrt_lua_new_buf(lua_State *L)
{
    mqrt_buf *buf = lua_newuserdatauv(L, sizeof *buf, 0);
    *buf = (mqrt_buf){0};
    if (luaL_newmetatable(L, "mqrt.scratch")) {
        lua_pushcfunction(L, release_buf);
        lua_setfield(L, -2, "__gc");
    }
    lua_setmetatable(L, -2);
    return buf;
}

void mqrt_lua_push_buf(lua_State *L, mqrt_buf *buf)
{
    lua_pushlstring(L, mqrt_buf_str(buf).at, buf->size);
    mqrt_buf_deinit(buf);
}
