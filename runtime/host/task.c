/* A task's life, as a thread or as a coroutine. */
#include "host/task.h"

#include "lualib/msgpack/msgpack.h"
#include "lualib/value.h"

/* Their addresses are registry keys, for the running task and for its table. */
static const char CURRENT_TASK, CURRENT_TABLE;

mqrt_task *mqrt_task_add(mqrt_host *host, const char *name)
{
    mqrt_task *task = MQRT_NEW(mqrt_task);
    task->host = host;
    task->id = ++host->last_task_id;
    task->name = mqrt_strdup(name);
    task->handle_ref = task->thread_ref = LUA_NOREF;
    mqrt_list_append(&host->tasks, &task->link);
    return task;
}

mqrt_task *mqrt_task_new(mqrt_host *host, const char *name)
{
    MQRT_CHECK(host->last_task_id == 0);
    return mqrt_task_add(host, name);
}

void mqrt_task_let_go(mqrt_task *task)
{
    if (task->worker)
        mqrt_worker_free(task->worker);
    task->worker = NULL;
    task->job = NULL;
    MQRT_EACH (call, task->calls) {
        if (call)
            mqrt_call_free(call);
    }
    task->calls.count = task->free_slots.count = 0;
}

static void detach(mqrt_task *task, lua_State *L)
{
    if (task->handle)
        *task->handle = NULL;
    luaL_unref(L, LUA_REGISTRYINDEX, task->handle_ref);
    luaL_unref(L, LUA_REGISTRYINDEX, task->thread_ref);
}

void mqrt_task_free(mqrt_task *task, lua_State *L)
{
    if (task->host->driver->release)
        task->host->driver->release(task);
    if (L)
        detach(task, L);
    mqrt_list_remove(&task->link);
    MQRT_LIST_EACH (mail, task->mailbox, mqrt_mail, link)
        free(mail);
    mqrt_buf_deinit(&task->argument);
    free(task->calls.at);
    free(task->free_slots.at);
    free(task->name_space);
    free(task->module);
    free(task->name);
    free(task);
}

void mqrt_task_end(mqrt_task *task, const char *error)
{
    mqrt_host *host = task->host;
    if (error && !task->parent_id)
        mqrt_host_log(host, MQRT_ERROR, mqrt_str_of(error));

    /* In two visits, since letting go may cause wake-ups that name this task. */
    mqrt_host_enter(host);
    mqrt_task_let_go(task);
    mqrt_list_remove(&task->link);
    mqrt_host_leave(host);

    mqrt_host_enter(host);
    mqrt_letter ended = {mqrt_str_of("ended"), task->id, mqrt_str_of(error), false};
    mqrt_host_post(host, task->parent_id, ended);
    mqrt_task_free(task, NULL);
    mqrt_host_leave(host);
}

mqrt_core *mqrt_task_enter_core(lua_State *L, mqrt_task *task)
{
    mqrt_core *core = mqrt_host_enter(task->host);
    if (!core) {
        mqrt_host_leave(task->host);
        luaL_error(L, "there is no connection to RocketMQ yet");
    }
    return core;
}

/* ---- Its Lua table -------------------------------------------------------------------------- */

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

/* With NULL, no task is current. */
static void make_current(mqrt_task *task, lua_State *L)
{
    lua_pushlightuserdata(L, task);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &CURRENT_TASK);
    if (task)
        lua_rawgeti(L, LUA_REGISTRYINDEX, task->handle_ref);
    else
        lua_pushboolean(L, false);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &CURRENT_TABLE);
}

static void push_new_table(mqrt_task *task, lua_State *L)
{
    const luaL_Reg *parts[] = {mqrt_bind_task, mqrt_bind_guard,  mqrt_bind_log, mqrt_bind_core,
                               mqrt_bind_job,  mqrt_bind_policy, mqrt_bind_call};
    lua_newtable(L);
    mqrt_task **handle = (mqrt_task **)lua_newuserdatauv(L, sizeof *handle, 0);
    *handle = task;
    for (size_t i = 0; i < MQRT_COUNT(parts); i++) {
        lua_pushvalue(L, -2);
        lua_pushvalue(L, -2);
        luaL_setfuncs(L, parts[i], 1);
        lua_pop(L, 1);
    }
    lua_pop(L, 1);
    mqrt_lua_set_int(L, "id", task->id);
    mqrt_lua_set_text(L, "name", task->name);
    lua_pushboolean(L, task->host->driver->yields);
    lua_setfield(L, -2, "simulated");

    lua_pushvalue(L, -1);
    task->handle_ref = luaL_ref(L, LUA_REGISTRYINDEX);
    task->handle = handle;
}

void mqrt_task_attach(mqrt_task *task, lua_State *L)
{
    push_new_table(task, L);
    make_current(task, L);
    task->running = task->thread = L;
}

static int ignore_results(lua_State *L, int status, lua_KContext context)
{
    (void)L, (void)status, (void)context;
    return 0;
}

/* The body of a spawned task, which is current. It is given the task's table. */
static int call_main(lua_State *L)
{
    mqrt_task *task = mqrt_task_current(L);
    mqrt_value_require(L, task->module);
    lua_getfield(L, -1, "main");
    lua_pushvalue(L, 1);
    mqrt_msgpack_decode(L, mqrt_buf_str(&task->argument));
    mqrt_buf_deinit(&task->argument);
    lua_callk(L, 2, 0, 0, ignore_results);
    return 0;
}

static const char *error_text(lua_State *L, int index)
{
    return lua_type(L, index) == LUA_TSTRING ? lua_tostring(L, index) : "an error that is no text";
}

/* ---- As a thread ---------------------------------------------------------------------------- */

static int add_traceback(lua_State *L)
{
    luaL_traceback(L, L, error_text(L, 1), 1);
    return 1;
}

static int attach_and_call_main(lua_State *L)
{
    mqrt_task *task = lua_touserdata(L, 1);
    lua_settop(L, 0);
    mqrt_task_attach(task, L);
    return call_main(L);
}

char *mqrt_task_run(mqrt_task *task, lua_State *L)
{
    lua_pushcfunction(L, add_traceback);
    lua_pushcfunction(L, attach_and_call_main);
    lua_pushlightuserdata(L, task);
    int status = lua_pcall(L, 1, 0, -3);
    task->running = NULL;
    return status == LUA_OK ? NULL : mqrt_strdup(error_text(L, -1));
}

/* ---- As a coroutine ------------------------------------------------------------------------- */

void mqrt_task_adopt(mqrt_task *task, lua_State *L)
{
    lua_State *thread = lua_newthread(L);
    task->thread_ref = luaL_ref(L, LUA_REGISTRYINDEX);
    task->running = task->thread = thread;
    push_new_table(task, L);
    lua_xmove(L, thread, 2);
}

bool mqrt_task_resume(mqrt_task *task, lua_State *L)
{
    if (!task->thread) {
        lua_pushcfunction(L, call_main);
        mqrt_task_adopt(task, L);
    }
    lua_State *thread = task->thread;
    mqrt_task *outer = mqrt_task_current(L);
    make_current(task, L);
    task->spent = 0;
    task->parked = false;
    mqrt_task_arm(task);

    /* A script's own coroutine.yield, outside any coroutine of its own, is no reason to wait. */
    int status, count;
    do {
        status = lua_resume(thread, L, lua_status(thread) == LUA_YIELD ? 0 : 1, &count);
        if (status == LUA_YIELD)
            lua_pop(thread, count);
    } while (status == LUA_YIELD && !task->parked);
    make_current(outer, L);
    if (status == LUA_YIELD)
        return true;

    if (status == LUA_OK)
        lua_pushnil(L);
    else
        luaL_traceback(L, thread, error_text(thread, -1), 0);
    detach(task, L);
    mqrt_task_end(task, lua_tostring(L, -1));
    lua_pop(L, 1);
    return false;
}
