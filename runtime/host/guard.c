/* Calls into a script, and ends those that run out of time.
 *
 * A standing count hook halves Lua's speed, so on real time there is none until a call is late.
 * The first error is followed by a little room, in which to close files and roll back. From then on
 * every instruction raises, which a pcall in a loop cannot outlast. The hook raises only under
 * `guard`, so the loop that made the call is never hit. */
#include "host/task.h"
#include "lualib/value.h"

enum { STEP_INSTRUCTIONS = 10000, MAX_INSTRUCTIONS = 200000000, MAX_FRAMES = 10 };

bool mqrt_task_is_late(const mqrt_task *task)
{
    return task->guarded && (task->late || task->cancelled || task->spent > MAX_INSTRUCTIONS);
}

static void on_count(lua_State *L, lua_Debug *frame);

/* Lateness is looked at last, so that a signal that arms the hook meanwhile is not undone. */
static void reset_hook(const mqrt_task *task, lua_State *L)
{
    if (task->host->driver->yields && task->guarded)
        lua_sethook(L, on_count, LUA_MASKCOUNT, STEP_INSTRUCTIONS);
    else if (lua_gethook(L) == on_count)
        lua_sethook(L, NULL, 0, 0);
    if (mqrt_task_is_late(task))
        lua_sethook(L, on_count, LUA_MASKCOUNT, 1);
}

/* A function of its own, so that the script's line is that of a caller. */
static int raise_late(lua_State *L)
{
    mqrt_raise(L, "ran out of time");
}

static void on_count(lua_State *L, lua_Debug *frame)
{
    (void)frame;
    mqrt_task *task = mqrt_task_current(L);
    if (!task)
        return;
    if (task->host->driver->yields)
        task->spent += STEP_INSTRUCTIONS;
    reset_hook(task, L);
    if (!mqrt_task_is_late(task))
        return;
    if (!task->warned)
        lua_sethook(L, on_count, LUA_MASKCOUNT, STEP_INSTRUCTIONS);
    task->warned = true;
    lua_pushcfunction(L, raise_late);
    lua_call(L, 0, 0);
}

void mqrt_task_arm(mqrt_task *task)
{
    lua_State *running = task->running;
    if (running && mqrt_task_is_late(task))
        lua_sethook(running, on_count, LUA_MASKCOUNT, 1);
}

static int task_guard(lua_State *L);

int mqrt_guard_traceback(lua_State *L)
{
    if (lua_type(L, 1) != LUA_TSTRING)
        return 1;
    lua_Debug frame;
    for (int level = 1, shown = 0; shown < MAX_FRAMES && lua_getstack(L, level, &frame); level++) {
        lua_getinfo(L, "Slnf", &frame);
        lua_CFunction function = lua_tocfunction(L, -1);
        lua_pop(L, 1);
        if (function == task_guard || function == mqrt_task_serve)
            break;
        if (frame.currentline <= 0)
            continue;
        lua_pushfstring(L, "%s%s:%d%s%s", shown++ ? ", " : "; stack traceback: ", frame.short_src,
                        frame.currentline, frame.name ? " in " : "", frame.name ? frame.name : "");
        lua_concat(L, 2);
    }
    return 1;
}

void mqrt_guard_begin(mqrt_task *task, lua_State *L)
{
    task->guarded = true;
    task->warned = false;
    task->spent = 0;
    reset_hook(task, L);
}

void mqrt_guard_end(mqrt_task *task, lua_State *L, bool was_guarded)
{
    task->guarded = false;
    task->spent = 0;
    reset_hook(task, L);
    task->guarded = was_guarded;
    /* The call that was late has ended; an outer one goes on, unless all are cancelled. */
    if (was_guarded && (task->cancelled || task->host->driver->yields))
        lua_sethook(L, on_count, LUA_MASKCOUNT, STEP_INSTRUCTIONS);
}

/* The message handler's slot becomes the first result. */
static int leave_guard(lua_State *L, int status, lua_KContext was_guarded)
{
    mqrt_guard_end(mqrt_task_self(L), L, was_guarded);
    lua_pushboolean(L, status == LUA_OK || status == LUA_YIELD);
    lua_replace(L, 1);
    return lua_gettop(L);
}

static int task_guard(lua_State *L)
{
    mqrt_task *task = mqrt_task_self(L);
    bool was_guarded = task->guarded;
    luaL_checkany(L, 1);
    lua_pushcfunction(L, mqrt_guard_traceback);
    lua_insert(L, 1);
    mqrt_guard_begin(task, L);
    int status = lua_pcallk(L, lua_gettop(L) - 2, LUA_MULTRET, 1, was_guarded, leave_guard);
    return leave_guard(L, status, was_guarded);
}

/* enter(coroutine, fn, ...) calls `fn`, which resumes or closes `coroutine`. Hooks belong to one
 * coroutine, so the task must know which of them is running. */
static int task_enter(lua_State *L)
{
    mqrt_task *task = mqrt_task_self(L);
    lua_State *outer = task->running, *inner = lua_tothread(L, 1);
    luaL_checkany(L, 2);
    if (inner) {
        task->running = inner;
        mqrt_task_arm(task);
    }
    int status = lua_pcall(L, lua_gettop(L) - 2, LUA_MULTRET, 0);
    task->running = outer;
    mqrt_task_arm(task);
    return status == LUA_OK ? lua_gettop(L) - 1 : lua_error(L);
}

static int task_is_late(lua_State *L)
{
    lua_pushboolean(L, mqrt_task_is_late(mqrt_task_self(L)));
    return 1;
}

const luaL_Reg mqrt_bind_guard[] = {
    {"guard", task_guard},
    {"enter", task_enter},
    {"is_late", task_is_late},
    {NULL, NULL},
};
