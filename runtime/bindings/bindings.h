/* The native functions of a task's Lua table, which lua/types/mqrt/native/task.lua describes.
 *
 * They are closures over the task, so a call costs no type check. None of them raises while it
 * holds the lock: it reads its arguments before entering, and pushes its results after leaving. */
#ifndef MQRT_BINDINGS_H
#define MQRT_BINDINGS_H

#include "bindings/convert.h"
#include "host/task.h"

/* Which roles get which functions; for mqrt_host_new. */
extern const mqrt_binding mqrt_bindings[];

/* The task of the running closure. */
static inline mqrt_task *mqrt_task_self(lua_State *L)
{
    mqrt_task *task = *(mqrt_task **)lua_touserdata(L, lua_upvalueindex(1));
    if (!task)
        luaL_error(L, "this consumer has ended");
    return task;
}

/* Enters the host and returns its core. Raises instead if there is no core yet. */
static inline mqrt_core *mqrt_task_enter_core(lua_State *L, mqrt_task *task)
{
    mqrt_core *core = mqrt_host_enter(task->host);
    if (!core) {
        mqrt_host_leave(task->host);
        luaL_error(L, "there is no connection to RocketMQ yet");
    }
    return core;
}

/* Ends a function that has started `pending->call`: leaves the host, and returns the number that
 * Lua passes to `task.await`. */
static inline int mqrt_return_pending(lua_State *L, const mqrt_pending *pending)
{
    mqrt_host_leave(pending->fiber->task->host);
    lua_pushinteger(L, (lua_Integer)pending->token);
    return 1;
}

extern const luaL_Reg mqrt_bind_task[], mqrt_bind_children[], mqrt_bind_process[];
extern const luaL_Reg mqrt_bind_wait[], mqrt_bind_fibers[], mqrt_bind_guard[];
extern const luaL_Reg mqrt_bind_log[], mqrt_bind_log_settings[];
extern const luaL_Reg mqrt_bind_core[], mqrt_bind_consuming[];
extern const luaL_Reg mqrt_bind_worker[], mqrt_bind_policy[];
extern const luaL_Reg mqrt_bind_call[], mqrt_bind_request[];

#endif
