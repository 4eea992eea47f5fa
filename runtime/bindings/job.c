/* Jobs, from the claim to the finish. `serve` takes message after message to a handler that returns
 * nothing, and allocates nothing but the message. Whatever else happens, it leaves to Lua.
 *
 * No job is handed in as done until what its handler wrote is durable. */
#include "host/task.h"
#include "lualib/message/message.h"

#include <errno.h>
#include <math.h>

enum { DETAIL_MAX_BYTES = 4096, UNTIL_STOPPED_MS = 24 * 3600 * 1000, TRICKLE_MESSAGES = 16 };

static const char *const KINDS[] = {
    [MQRT_JOB_MESSAGES] = "messages", [MQRT_JOB_DIRECT] = "direct",
    [MQRT_JOB_KEYS] = "keys",         [MQRT_JOB_ASSIGN] = "assign",
    [MQRT_JOB_REVOKE] = "revoke",     [MQRT_JOB_ALLOCATE] = "allocate",
    [MQRT_JOB_ORIGIN] = "origin",
};

static bool has_verdicts(const mqrt_job *job)
{
    return job->kind == MQRT_JOB_MESSAGES || job->kind == MQRT_JOB_DIRECT;
}

static void judge_all(mqrt_job *job, mqrt_verdict verdict, int64_t delay_ms)
{
    for (size_t i = 0; job && has_verdicts(job) && i < job->count; i++) {
        job->deliveries[i].verdict = verdict;
        job->deliveries[i].delay_ms = delay_ms;
    }
}

/* Returns 0, or why the output is lost; the job's messages then wait, uncommitted, for the stop. */
static int flush_output(mqrt_task *task)
{
    const mqrt_driver *driver = task->host->driver;
    if (!driver->flush || driver->flush(task->host))
        return 0;
    judge_all(task->job, MQRT_WAIT_ALL, UNTIL_STOPPED_MS);
    return errno ? errno : EIO;
}

/* Locked. */
static void hand_in(mqrt_task *task)
{
    const mqrt_driver *driver = task->host->driver;
    if (!task->job)
        return;
    if (driver->finished)
        driver->finished(task, task->job, mqrt_job_is_late(task->job));
    mqrt_job_finish(task->job);
    task->job = NULL;
    atomic_store_explicit(&task->late, false, memory_order_relaxed);
}

static int push_unwritable(lua_State *L, int error)
{
    lua_pushliteral(L, "unwritable");
    lua_pushstring(L, strerror(error));
    return 2;
}

/* Hands one job in and claims another, in a single visit to the host. Says whether there is mail.
 */
static bool visit(mqrt_task *task, bool may_claim)
{
    mqrt_host_enter(task->host);
    hand_in(task);
    bool has_mail = task->mailbox.count > 0;
    if (task->worker && !has_mail && may_claim)
        task->job = mqrt_worker_claim(task->worker);
    task->claimed_us = task->host->entered_us;
    if (task->job)
        task->streak += task->job->count;
    else
        task->is_sole = task->worker && mqrt_worker_is_sole(task->worker);
    mqrt_host_leave(task->host);
    return has_mail;
}

static void await_job(mqrt_task *task)
{
    task->host->driver->idle(task, task->is_sole && task->streak <= TRICKLE_MESSAGES);
    task->streak = 0;
}

/* Returns 0 with the next job claimed. Otherwise pushes why there is none, and returns how many
 * values that is. */
static int swap_job(lua_State *L, mqrt_task *task, bool may_block)
{
    int error = task->job ? flush_output(task) : 0;
    bool has_mail;
    while (!(has_mail = visit(task, !error)) && !task->job && !error && may_block)
        await_job(task);

    if (task->job)
        return 0;
    if (error)
        return push_unwritable(L, error);
    lua_pushstring(L, has_mail ? "mail" : "idle");
    return 1;
}

static int push_job(lua_State *L, const mqrt_job *job)
{
    lua_pushstring(L, KINDS[job->kind]);
    lua_pushinteger(L, (lua_Integer)job->count);
    return 2;
}

static int task_next(lua_State *L)
{
    mqrt_task *task = mqrt_task_self(L);
    int results = swap_job(L, task, false);
    return results ? results : push_job(L, task->job);
}

/* ---- The path of every message -------------------------------------------------------------- */

/* The stack of `serve`. The last two are what the handler has returned or raised. */
enum { CONSUMER = 1, HANDLER, METATABLE, TRACEBACK, VALUE, ERROR };

static int serve_on(lua_State *L, int status, lua_KContext context);

/* After the handler's call. Returns 0 if the message is done, and else as `serve` does. */
static int conclude(lua_State *L, mqrt_task *task, int status)
{
    bool ok = status == LUA_OK || status == LUA_YIELD;
    mqrt_guard_end(task, L, false);
    if (ok && !task->cancelled && lua_isnil(L, VALUE) && lua_isnil(L, ERROR)) {
        judge_all(task->job, MQRT_DONE, 0);
        lua_settop(L, TRACEBACK);
        return 0;
    }
    lua_pushliteral(L, "returned");
    lua_pushboolean(L, ok);
    lua_rotate(L, VALUE, 2);
    return lua_gettop(L) - TRACEBACK;
}

static int serve(lua_State *L, mqrt_task *task)
{
    /* Read afresh after each yield, since a spec may have put a spy there. */
    bool has_handler = lua_getfield(L, CONSUMER, "handler") != LUA_TNIL;
    lua_replace(L, HANDLER);
    int results = 0;
    while (!results && !(results = swap_job(L, task, !task->host->driver->yields))) {
        const mqrt_job *job = task->job;
        lua_pushvalue(L, HANDLER);
        if (!has_handler || job->kind != MQRT_JOB_MESSAGES || job->count != 1 ||
            mqrt_message_push_with(L, METATABLE, job->deliveries, task->name_space))
            return push_job(L, job);
        mqrt_guard_begin(task, L);
        results = conclude(L, task, lua_pcallk(L, 1, 2, TRACEBACK, 0, serve_on));
    }
    return results;
}

/* In the simulator, where a handler that waits has yielded. */
static int serve_on(lua_State *L, int status, lua_KContext context)
{
    (void)context;
    mqrt_task *task = mqrt_task_self(L);
    int results = conclude(L, task, status);
    return results ? results : serve(L, task);
}

int mqrt_task_serve(lua_State *L)
{
    lua_settop(L, HANDLER);
    mqrt_message_push_metatable(L);
    lua_pushcfunction(L, mqrt_guard_traceback);
    return serve(L, mqrt_task_self(L));
}

/* ---- Ending a job --------------------------------------------------------------------------- */

static int task_claimed_at(lua_State *L)
{
    const mqrt_task *task = mqrt_task_self(L);
    lua_pushnumber(L, (double)task->claimed_us / 1e6);
    return task->job != NULL;
}

static int task_finish(lua_State *L)
{
    mqrt_task *task = mqrt_task_self(L);
    int error = flush_output(task);
    mqrt_host_enter(task->host);
    hand_in(task);
    mqrt_host_leave(task->host);
    return error ? push_unwritable(L, error) : 0;
}

static int settle(lua_State *L, void (*how)(mqrt_worker *))
{
    mqrt_task *task = mqrt_task_self(L);
    mqrt_host_enter(task->host);
    if (task->worker)
        how(task->worker);
    mqrt_host_leave(task->host);
    return 0;
}

static int task_commit(lua_State *L)
{
    int error = flush_output(mqrt_task_self(L));
    return error ? push_unwritable(L, error) : settle(L, mqrt_worker_commit);
}

static int task_rollback(lua_State *L)
{
    return settle(L, mqrt_worker_rollback);
}

static int task_set_namespace(lua_State *L)
{
    mqrt_task *task = mqrt_task_self(L);
    const char *name_space = luaL_optstring(L, 1, NULL);
    free(task->name_space);
    task->name_space = name_space ? mqrt_strdup(name_space) : NULL;
    return 0;
}

/* ---- Messages ------------------------------------------------------------------------------- */

mqrt_job *mqrt_task_check_job(lua_State *L, mqrt_job_kind first, mqrt_job_kind last)
{
    mqrt_job *job = mqrt_task_self(L)->job;
    if (!job || job->kind < first || job->kind > last)
        luaL_error(L, "no such job is claimed");
    return job;
}

size_t mqrt_task_check_index(lua_State *L, lua_Integer index, size_t count)
{
    if (index < 1 || (size_t)index > count)
        luaL_error(L, "index %I is not in the job", index);
    return (size_t)index - 1;
}

static mqrt_delivery *check_delivery(lua_State *L)
{
    mqrt_job *job = mqrt_task_check_job(L, MQRT_JOB_MESSAGES, MQRT_JOB_KEYS);
    return &job->deliveries[mqrt_task_check_index(L, luaL_checkinteger(L, 1), job->count)];
}

static int task_message(lua_State *L)
{
    const char *why = mqrt_message_push(L, check_delivery(L), mqrt_task_self(L)->name_space);
    if (!why)
        return 1;
    luaL_pushfail(L);
    lua_pushstring(L, why);
    return 2;
}

static int task_judge(lua_State *L)
{
    static const char *const verdicts[] = {"done", "retry", "wait", "wait_all", "dead", NULL};
    mqrt_delivery *delivery = check_delivery(L);
    mqrt_verdict verdict = (mqrt_verdict)luaL_checkoption(L, 2, NULL, verdicts);
    int64_t delay_ms = lua_isnoneornil(L, 3) ? -1 : llround(luaL_checknumber(L, 3) * 1e3);
    mqrt_str detail;
    detail.at = luaL_optlstring(L, 4, NULL, &detail.size);
    detail.size = MQRT_MIN(detail.size, (size_t)DETAIL_MAX_BYTES);

    delivery->verdict = verdict;
    delivery->delay_ms = delay_ms;
    free(delivery->detail);
    delivery->detail = detail.at ? mqrt_str_dup(detail) : NULL;
    return 0;
}

static int task_set_key(lua_State *L)
{
    mqrt_delivery *delivery = check_delivery(L);
    delivery->key_failed = lua_isnoneornil(L, 2);
    if (!delivery->key_failed)
        delivery->key = mqrt_str_hash(mqrt_lua_check_str(L, 2));
    return 0;
}

static int task_queues(lua_State *L)
{
    const mqrt_job *job = mqrt_task_check_job(L, MQRT_JOB_ASSIGN, MQRT_JOB_REVOKE);
    lua_createtable(L, (int)job->count, 0);
    for (size_t i = 0; i < job->count; i++) {
        mqrt_lua_push_queue(L, job->queues[i]);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    return 1;
}

const luaL_Reg mqrt_bind_job[] = {
    {"next", task_next},
    {"serve", mqrt_task_serve},
    {"claimed_at", task_claimed_at},
    {"finish", task_finish},
    {"commit", task_commit},
    {"rollback", task_rollback},
    {"set_namespace", task_set_namespace},
    {"message", task_message},
    {"judge", task_judge},
    {"set_key", task_set_key},
    {"queues", task_queues},
    {NULL, NULL},
};
