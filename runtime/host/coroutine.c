/* The last upvalue of each function here is the function of Lua's own library that it uses. The
 * function that `wrap` returns has its coroutine first, as Lua's does: debug hooks, such as that of
 * `mqrt check`, find the coroutine there. */
#include "host/coroutine.h"

#include "host/guard.h"

#include <lualib.h>

static lua_State *check_thread(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTHREAD);
    return lua_tothread(L, 1);
}

static bool is_fiber(lua_State *L, const lua_State *thread)
{
    const mqrt_task *task = mqrt_task_current(L);
    return task && thread == task->scheduler.current->thread;
}

/* Calls Lua's own function with all of the arguments. */
static int delegate(lua_State *L)
{
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_insert(L, 1);
    lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
    return lua_gettop(L);
}

/* The same for `resume` and `close`, which run the coroutine at index 1. That stays there, with
 * the results above it. Returns true if the coroutine has yielded in order to wait. */
static bool run_coroutine(lua_State *L, int upvalue)
{
    mqrt_task *task = mqrt_task_current(L);
    luaL_checkstack(L, 2, NULL);
    lua_pushvalue(L, lua_upvalueindex(upvalue));
    lua_pushvalue(L, 1);
    lua_rotate(L, 2, 2);
    if (!task) {
        lua_call(L, lua_gettop(L) - 2, LUA_MULTRET);
        return false;
    }

    mqrt_fiber *fiber = task->scheduler.current;
    lua_State *outer = fiber->running;
    bool was_barred = fiber->is_yield_barred;
    fiber->is_yield_barred = !mqrt_fiber_can_yield(fiber, L);
    fiber->running = lua_tothread(L, 1);
    mqrt_guard_arm(task);
    int status = lua_pcall(L, lua_gettop(L) - 2, LUA_MULTRET, 0);
    fiber->running = outer;
    fiber->is_yield_barred = was_barred;
    mqrt_guard_arm(task);
    if (status != LUA_OK)
        lua_error(L);
    return fiber->is_yielding;
}

/* ---- resume and wrap ------------------------------------------------------------------------ */

/* Turns what `resume` returns, from index 2, into what a wrapped function returns or raises. */
static int unwrap_results(lua_State *L)
{
    if (lua_toboolean(L, 2))
        return lua_gettop(L) - 2;
    if (lua_type(L, -1) == LUA_TSTRING && strcmp(lua_tostring(L, -1), "not enough memory") != 0) {
        luaL_where(L, 1);
        lua_insert(L, -2);
        lua_concat(L, 2);
    }
    return lua_error(L);
}

/* `status` is LUA_YIELD when this continues after a wait. */
static int resume_thread(lua_State *L, int status, lua_KContext is_wrapped)
{
    lua_State *thread = lua_tothread(L, 1);
    if (status == LUA_YIELD)
        lua_pop(thread, 1); /* The mark. */
    if (mqrt_thread_is_waiting(thread)) {
        lua_settop(L, 1);
        lua_pushboolean(L, false);
        lua_pushliteral(L, "cannot resume non-suspended coroutine");
    } else if (run_coroutine(L, is_wrapped ? 2 : 1)) {
        mqrt_thread_mark_waiting(thread);
        lua_settop(L, 1);
        return lua_yieldk(L, 0, is_wrapped, resume_thread);
    }
    return is_wrapped ? unwrap_results(L) : lua_gettop(L) - 1;
}

static int coroutine_resume(lua_State *L)
{
    check_thread(L);
    return resume_thread(L, LUA_OK, false);
}

static int call_wrapped(lua_State *L)
{
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_insert(L, 1);
    return resume_thread(L, LUA_OK, true);
}

static int finish_body(lua_State *L, int status, lua_KContext context)
{
    (void)context;
    return status == LUA_OK || status == LUA_YIELD ? lua_gettop(L) : lua_error(L);
}

/* The body of a wrapped coroutine; its upvalue is the script's function. Lua turns hooks off from
 * a hook's error until a protected call catches it, so this one lets them reach __close handlers.
 */
static int run_body(lua_State *L)
{
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_insert(L, 1);
    return finish_body(L, lua_pcallk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, 0, finish_body), 0);
}

static int coroutine_wrap(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TFUNCTION);
    lua_State *thread = lua_newthread(L);
    lua_pushvalue(L, 1);
    lua_pushcclosure(L, run_body, 1);
    lua_xmove(L, thread, 1);
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_pushcclosure(L, call_wrapped, 2);
    return 1;
}

/* ---- The others ----------------------------------------------------------------------------- */

static int coroutine_close(lua_State *L)
{
    if (mqrt_thread_is_waiting(check_thread(L)))
        return luaL_error(L, "cannot close a normal coroutine");
    run_coroutine(L, 1);
    return lua_gettop(L) - 1;
}

static int coroutine_status(lua_State *L)
{
    if (!mqrt_thread_is_waiting(check_thread(L)))
        return delegate(L);
    lua_pushliteral(L, "normal");
    return 1;
}

static int coroutine_yield(lua_State *L)
{
    if (is_fiber(L, L))
        return luaL_error(L, "attempt to yield from outside a coroutine");
    return lua_yield(L, lua_gettop(L));
}

static int coroutine_isyieldable(lua_State *L)
{
    lua_State *thread = lua_isnone(L, 1) ? L : check_thread(L);
    lua_pushboolean(L, lua_isyieldable(thread) && !is_fiber(L, thread));
    return 1;
}

static int coroutine_running(lua_State *L)
{
    bool is_main = lua_pushthread(L);
    lua_pushboolean(L, is_main || is_fiber(L, L));
    return 2;
}

void mqrt_coroutine_install(lua_State *L)
{
    static const struct {
        const char *name, *uses;
        lua_CFunction function;
    } replacements[] = {
        {"wrap", "resume", coroutine_wrap}, /* Before `resume` is replaced. */
        {"resume", "resume", coroutine_resume},
        {"close", "close", coroutine_close},
        {"status", "status", coroutine_status},
        {"yield", "yield", coroutine_yield},
        {"isyieldable", "isyieldable", coroutine_isyieldable},
        {"running", "running", coroutine_running},
    };
    bool is_installed = lua_rawgetp(L, LUA_REGISTRYINDEX, replacements) != LUA_TNIL;
    lua_pop(L, 1);
    if (is_installed)
        return;
    luaL_requiref(L, LUA_COLIBNAME, luaopen_coroutine, false);
    for (size_t i = 0; i < MQRT_COUNT(replacements); i++) {
        lua_getfield(L, -1, replacements[i].uses);
        lua_pushcclosure(L, replacements[i].function, 1);
        lua_setfield(L, -2, replacements[i].name);
    }
    lua_rawsetp(L, LUA_REGISTRYINDEX, replacements);
}
