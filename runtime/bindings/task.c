/* A task's clock, its waiting, its mail and its children. */
#include "host/task.h"
#include "lualib/msgpack/msgpack.h"
#include "lualib/shared/shared.h"

#include <math.h>

static mqrt_clock read_clock(lua_State *L)
{
    mqrt_host *host = mqrt_task_self(L)->host;
    return host->driver->clock(host);
}

static int task_now(lua_State *L)
{
    lua_pushnumber(L, (double)read_clock(L).epoch_us / 1e6);
    return 1;
}

static int task_clock(lua_State *L)
{
    lua_pushnumber(L, (double)read_clock(L).steady_us / 1e6);
    return 1;
}

static int task_park(lua_State *L)
{
    mqrt_task *task = mqrt_task_self(L);
    const mqrt_driver *driver = task->host->driver;
    /* A microsecond over, so that rounding never leaves the caller just short of its time. */
    double until_us = floor(luaL_optnumber(L, 1, HUGE_VAL) * 1e6) + 1;
    if (driver->yields && (L != task->thread || !lua_isyieldable(L)))
        return luaL_error(L, "a simulated script cannot wait here: inside a coroutine of its own, "
                             "a callback from C such as table.sort's, or a module being required");
    if (mqrt_task_is_late(task)) {
        mqrt_task_arm(task);
        return 0;
    }
    if (task->guarded && driver->flush)
        driver->flush(task->host); /* A failure lasts, and is noticed when the job ends. */
    driver->park(task, until_us < 9e18 ? (int64_t)until_us : MQRT_NEVER);
    task->parked = true;
    return driver->yields ? lua_yield(L, 0) : 0;
}

static int task_wake(lua_State *L)
{
    mqrt_task *task = mqrt_task_self(L);
    mqrt_host_enter(task->host);
    task->host->driver->wake(task);
    mqrt_host_leave(task->host);
    return 0;
}

static int task_flush(lua_State *L)
{
    mqrt_host *host = mqrt_task_self(L)->host;
    return luaL_fileresult(L, !host->driver->flush || host->driver->flush(host), NULL);
}

static int task_current(lua_State *L)
{
    mqrt_task_push_current(L);
    return 1;
}

static int task_seed(lua_State *L)
{
    lua_pushinteger(L, (lua_Integer)mqrt_task_self(L)->host->seed);
    return 1;
}

static int task_fingerprint(lua_State *L)
{
    lua_pushinteger(L, (lua_Integer)mqrt_str_hash(mqrt_lua_check_str(L, 1)));
    return 1;
}

static int task_store(lua_State *L)
{
    static const char *const names[] = {"shared", "counters", NULL};
    mqrt_host *host = mqrt_task_self(L)->host;
    mqrt_shared *store = luaL_checkoption(L, 1, NULL, names) ? host->counters : host->shared;
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_pushcclosure(L, task_clock, 1);
    mqrt_shared_push(L, store);
    return 1;
}

/* ---- Mail ----------------------------------------------------------------------------------- */

static int task_post(lua_State *L)
{
    mqrt_task *task = mqrt_task_self(L);
    int64_t to = luaL_checkinteger(L, 1);
    lua_settop(L, 3);
    mqrt_letter letter = {mqrt_lua_check_str(L, 2), task->id, mqrt_msgpack_encode(L, 3), true};
    mqrt_host_enter(task->host);
    bool posted = mqrt_host_post(task->host, to, letter);
    mqrt_host_leave(task->host);
    lua_pushboolean(L, posted);
    return 1;
}

/* The letter stays in the mailbox until it has been read, since reading may raise. */
static int task_receive(lua_State *L)
{
    mqrt_task *task = mqrt_task_self(L);
    if (!task->has_mail)
        return 0;
    mqrt_host_enter(task->host);
    mqrt_mail *mail = MQRT_LINKED(task->mailbox.first, mqrt_mail, link);
    mqrt_host_leave(task->host);

    const mqrt_letter *letter = &mail->letter;
    lua_pushlstring(L, letter->kind.at, letter->kind.size);
    lua_pushinteger(L, letter->from);
    if (letter->packed)
        mqrt_msgpack_decode(L, letter->content);
    else if (letter->content.at)
        lua_pushlstring(L, letter->content.at, letter->content.size);
    else
        lua_pushnil(L);

    mqrt_host_enter(task->host);
    mqrt_list_remove(&mail->link);
    task->has_mail = task->mailbox.count > 0;
    mqrt_host_leave(task->host);
    free(mail);
    return 3;
}

/* ---- Children ------------------------------------------------------------------------------- */

static int task_spawn(lua_State *L)
{
    mqrt_task *task = mqrt_task_self(L);
    const char *name = luaL_checkstring(L, 1), *module = luaL_checkstring(L, 2);
    lua_settop(L, 3);
    mqrt_str argument = mqrt_msgpack_encode(L, 3);

    mqrt_host_enter(task->host);
    mqrt_task *child = mqrt_task_add(task->host, name);
    int64_t id = child->id;
    child->parent_id = task->id;
    child->module = mqrt_strdup(module);
    mqrt_buf_add(&child->argument, argument);
    const char *error = task->host->driver->spawn(child);
    if (error)
        mqrt_task_free(child, NULL);
    mqrt_host_leave(task->host);

    if (error) {
        luaL_pushfail(L);
        lua_pushstring(L, error);
        return 2;
    }
    lua_pushinteger(L, id);
    return 1;
}

/* Enters the host, and finds the task that the first argument names. */
static mqrt_task *enter_at_child(lua_State *L, mqrt_host *host)
{
    int64_t id = luaL_checkinteger(L, 1);
    mqrt_host_enter(host);
    return mqrt_host_find(host, id);
}

static int task_hire(lua_State *L)
{
    mqrt_host *host = mqrt_task_self(L)->host;
    size_t group = (size_t)luaL_optinteger(L, 2, 0);
    luaL_argcheck(L, host->core && group <= host->groups.count, 2, "no such group");
    mqrt_task *child = enter_at_child(L, host);
    if (child && !child->worker) {
        child->worker =
            mqrt_worker_new(host->core, group ? host->groups.at[group - 1] : NULL, child);
        host->driver->wake(child);
    }
    mqrt_host_leave(host);
    return 0;
}

static int task_retire(lua_State *L)
{
    mqrt_host *host = mqrt_task_self(L)->host;
    mqrt_task *child = enter_at_child(L, host);
    if (child && child->worker)
        mqrt_worker_retire(child->worker);
    mqrt_host_leave(host);
    return 0;
}

static int task_interrupt(lua_State *L)
{
    mqrt_host *host = mqrt_task_self(L)->host;
    mqrt_task *child = enter_at_child(L, host);
    bool busy = child && child->job;
    if (busy && !child->late) {
        child->late = true;
        child->late_since_us = host->entered_us;
        mqrt_host_interrupt(child);
    }
    mqrt_host_leave(host);
    lua_pushboolean(L, busy);
    return 1;
}

static int task_cancel(lua_State *L)
{
    mqrt_task *task = mqrt_task_self(L);
    mqrt_host *host = task->host;
    mqrt_task *child = enter_at_child(L, host);
    if (child == task)
        task->warned = true; /* It is exiting, so nothing more of it should run. */
    if (child) {
        child->cancelled = true;
        mqrt_host_interrupt(child);
    }
    mqrt_host_leave(host);
    mqrt_task_arm(task);
    return 0;
}

static int task_late_since(lua_State *L)
{
    mqrt_host *host = mqrt_task_self(L)->host;
    mqrt_task *child = enter_at_child(L, host);
    bool late = child && child->late;
    int64_t since_us = late ? child->late_since_us : 0;
    mqrt_host_leave(host);
    lua_pushnumber(L, (double)since_us / 1e6);
    return late;
}

const luaL_Reg mqrt_bind_task[] = {
    {"now", task_now},
    {"clock", task_clock},
    {"park", task_park},
    {"wake", task_wake},
    {"flush", task_flush},
    {"current", task_current},
    {"seed", task_seed},
    {"fingerprint", task_fingerprint},
    {"store", task_store},
    {"post", task_post},
    {"receive", task_receive},
    {"spawn", task_spawn},
    {"hire", task_hire},
    {"retire", task_retire},
    {"interrupt", task_interrupt},
    {"cancel", task_cancel},
    {"late_since", task_late_since},
    {NULL, NULL},
};
