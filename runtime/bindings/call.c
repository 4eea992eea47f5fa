/* Requests and sends. The task owns its calls, and Lua names each by its slot, so a task that ends
 * or is abandoned leaves none behind. */
#include "host/task.h"
#include "lualib/message/outgoing.h"

/* Leaves the host, and returns the call's slot to Lua. */
static int keep_call(lua_State *L, mqrt_task *task, mqrt_call *call)
{
    mqrt_host_leave(task->host);
    size_t slot = task->calls.count;
    if (task->free_slots.count)
        task->calls.at[slot = task->free_slots.at[--task->free_slots.count]] = call;
    else
        MQRT_PUSH(task->calls, call);
    lua_pushinteger(L, (lua_Integer)slot + 1);
    return 1;
}

static size_t check_slot(lua_State *L, const mqrt_task *task)
{
    size_t slot = (size_t)luaL_checkinteger(L, 1) - 1;
    luaL_argcheck(L, slot < task->calls.count && task->calls.at[slot], 1, "no such call");
    return slot;
}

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
    return keep_call(L, task, mqrt_call_request(core, address, &request, timeout_ms, task, 0));
}

static int task_send(lua_State *L)
{
    mqrt_task *task = mqrt_task_self(L);
    const char *topic = luaL_checkstring(L, 1);
    mqrt_outgoing message = mqrt_outgoing_check(L, 2);
    message.topic = topic;
    return keep_call(L, task, mqrt_call_send(mqrt_task_enter_core(L, task), &message, task, 0));
}

static void push_str(lua_State *L, mqrt_str str)
{
    lua_pushlstring(L, str.at ? str.at : "", str.size);
}

static void push_reply(lua_State *L, const mqrt_frame *reply)
{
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
}

static int task_outcome(lua_State *L)
{
    mqrt_task *task = mqrt_task_self(L);
    const mqrt_call *call = task->calls.at[check_slot(L, task)];
    mqrt_host_enter(task->host);
    const mqrt_outcome *outcome = mqrt_call_outcome(call);
    mqrt_host_leave(task->host);

    lua_pushboolean(L, outcome != NULL);
    if (!outcome)
        return 1;
    if (outcome->error) {
        luaL_pushfail(L);
        lua_pushstring(L, outcome->error);
        return 3;
    }
    if (outcome->id)
        lua_pushstring(L, outcome->id);
    else
        push_reply(L, outcome->reply);
    return 2;
}

static void forget(mqrt_task *task, size_t slot)
{
    mqrt_host_enter(task->host);
    mqrt_call_free(task->calls.at[slot]);
    mqrt_host_leave(task->host);
    task->calls.at[slot] = NULL;
    MQRT_PUSH(task->free_slots, slot);
}

static int task_forget(lua_State *L)
{
    mqrt_task *task = mqrt_task_self(L);
    if (!lua_isnoneornil(L, 1)) {
        forget(task, check_slot(L, task));
        return 0;
    }
    for (size_t slot = 0; slot < task->calls.count; slot++) {
        if (task->calls.at[slot])
            forget(task, slot);
    }
    return 0;
}

const luaL_Reg mqrt_bind_call[] = {
    {"request", task_request}, {"send", task_send}, {"outcome", task_outcome},
    {"forget", task_forget},   {NULL, NULL},
};
