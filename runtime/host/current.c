/* Which task is running in a Lua state. Simulated tasks share one state, and take turns in it. */
#include "host/task.h"

/* Their addresses are the registry keys of the task and of its Lua table. */
static const char CURRENT_TASK, CURRENT_TABLE;

mqrt_task *mqrt_task_current(lua_State *L)
{
    lua_rawgetp(L, LUA_REGISTRYINDEX, &CURRENT_TASK);
    mqrt_task *task = lua_touserdata(L, -1);
    lua_pop(L, 1);
    return task;
}

void mqrt_task_push_current(lua_State *L)
{
    lua_rawgetp(L, LUA_REGISTRYINDEX, &CURRENT_TABLE);
}

void mqrt_task_set_current(mqrt_task *task, lua_State *L)
{
    lua_pushlightuserdata(L, task);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &CURRENT_TASK);
    if (task)
        lua_rawgeti(L, LUA_REGISTRYINDEX, task->table_ref);
    else
        lua_pushboolean(L, false);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &CURRENT_TABLE);
}
