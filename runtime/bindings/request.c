/* Requests of the admin commands. */
#include "bindings/bindings.h"

static void read_fields(lua_State *L, int table, mqrt_frame *frame)
{
    luaL_checktype(L, table, LUA_TTABLE);
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
        luaL_argcheck(L, lua_type(L, -2) == LUA_TSTRING, table, "a field's name must be a string");
        /* A signature takes up to three more. */
        luaL_argcheck(L, frame->field_count < MQRT_FRAME_MAX_FIELDS - 3, table, "too many fields");
        const char *name = lua_tostring(L, -2);
        if (lua_isboolean(L, -1))
            mqrt_frame_set(frame, name, lua_toboolean(L, -1) ? "true" : "false");
        else if (lua_type(L, -1) == LUA_TNUMBER)
            mqrt_frame_set_int(frame, name, luaL_checkinteger(L, -1));
        else
            mqrt_frame_set_str(frame, name, mqrt_lua_check_str(L, -1));
    }
}

static void push_str(lua_State *L, mqrt_str str)
{
    lua_pushlstring(L, str.at ? str.at : "", str.size);
}

static int push_reply(lua_State *L, const mqrt_outcome *outcome)
{
    const mqrt_frame *reply = outcome->reply;
    lua_createtable(L, 0, 5);
    mqrt_lua_set_int(L, "code", reply->code);
    mqrt_lua_set_int(L, "version", reply->version);
    push_str(L, reply->remark);
    lua_setfield(L, -2, "remark");
    push_str(L, reply->body);
    lua_setfield(L, -2, "body");
    lua_createtable(L, 0, (int)reply->field_count);
    for (size_t i = 0; i < reply->field_count; i++) {
        push_str(L, reply->fields[i].name);
        push_str(L, reply->fields[i].text);
        lua_rawset(L, -3);
    }
    lua_setfield(L, -2, "fields");
    return 1;
}

/* request(address, code, fields, body, timeout) */
static int task_request(lua_State *L)
{
    mqrt_task *task = mqrt_task_self(L);
    const char *address = luaL_optstring(L, 1, NULL);
    mqrt_frame request = {.code = (int32_t)luaL_checkinteger(L, 2)};
    request.body.at = luaL_optlstring(L, 4, NULL, &request.body.size);
    int64_t timeout_ms = (int64_t)(luaL_checknumber(L, 5) * 1e3);
    if (!lua_isnil(L, 3))
        read_fields(L, 3, &request);
    mqrt_core *core = mqrt_task_enter_core(L, task);
    mqrt_pending *pending = mqrt_pending_new(task, push_reply);
    pending->call = mqrt_call_request(core, address, &request, timeout_ms, task, pending->token);
    return mqrt_return_pending(L, pending);
}

const luaL_Reg mqrt_bind_request[] = {{"request", task_request}, {NULL, NULL}};
