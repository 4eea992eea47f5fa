/* What the files behind a task's Lua table share. lua/types/mqrt/native/task.lua describes that
 * table.
 *
 * Its functions are closures over the task, so that a call costs no type check. None of them raises
 * while inside the host: arguments are read before entering, and results pushed after leaving. */
#ifndef MQRT_TASK_H
#define MQRT_TASK_H

#include "host/host.h"

#include <lauxlib.h>

extern const luaL_Reg mqrt_bind_task[], mqrt_bind_guard[], mqrt_bind_log[], mqrt_bind_core[],
    mqrt_bind_job[], mqrt_bind_policy[], mqrt_bind_call[];

/* The task of the running closure. */
static inline mqrt_task *mqrt_task_self(lua_State *L)
{
    mqrt_task *task = *(mqrt_task **)lua_touserdata(L, lua_upvalueindex(1));
    if (!task)
        luaL_error(L, "this consumer has ended");
    return task;
}

/* Enters the host. Raises instead if it has no core yet. */
mqrt_core *mqrt_task_enter_core(lua_State *L, mqrt_task *task);

/* The task that is running in `L`, or NULL. */
mqrt_task *mqrt_task_current(lua_State *L);
/* Pushes its table, or false. */
void mqrt_task_push_current(lua_State *L);

/* Whether a script's code is running, and out of time. For the task's own thread. */
bool mqrt_task_is_late(const mqrt_task *task);

/* Around a protected call of a script's code, whose message handler is mqrt_guard_traceback. That
 * adds the script's own frames to an error, on one line, since it is bound for the log. */
void mqrt_guard_begin(mqrt_task *task, lua_State *L);
void mqrt_guard_end(mqrt_task *task, lua_State *L, bool was_guarded);
int mqrt_guard_traceback(lua_State *L);
/* The table's `serve`, at which a traceback ends. */
int mqrt_task_serve(lua_State *L);

/* Locked. A task that has not started. */
mqrt_task *mqrt_task_add(mqrt_host *host, const char *name);
/* Locked. Gives back its worker and calls. */
void mqrt_task_let_go(mqrt_task *task);
/* Locked, after mqrt_task_let_go. With an `L`, its Lua table outlives it, and is disarmed. */
void mqrt_task_free(mqrt_task *task, lua_State *L);

/* Locked. NULL if it has ended. */
mqrt_task *mqrt_host_find(mqrt_host *host, int64_t task_id);
/* Locked. Ends the script's call, once `late` or `cancelled` is set. */
void mqrt_host_interrupt(mqrt_task *task);

/* A letter in a mailbox, in one block with its bytes. */
typedef struct mqrt_mail {
    mqrt_link link;
    mqrt_letter letter;
    char bytes[];
} mqrt_mail;

/* ---- Reading arguments. Strings are borrowed from the table. -------------------------------- */

/* The claimed job, which must be of one of those kinds. */
mqrt_job *mqrt_task_check_job(lua_State *L, mqrt_job_kind first, mqrt_job_kind last);
/* From Lua's index among `count` items of a job to C's. */
size_t mqrt_task_check_index(lua_State *L, lua_Integer index, size_t count);

mqrt_str mqrt_lua_check_str(lua_State *L, int index);
/* NULL unless the field is a string. */
const char *mqrt_lua_text_field(lua_State *L, int table, const char *name);
/* 0 if it is missing. */
int64_t mqrt_lua_int_field(lua_State *L, int table, const char *name);
bool mqrt_lua_bool_field(lua_State *L, int table, const char *name);
/* { topic, broker, id } */
mqrt_queue mqrt_lua_check_queue(lua_State *L, int index);
/* nil, "first", "last", an offset or { time = epoch seconds }. */
mqrt_position mqrt_lua_check_position(lua_State *L, int index);

/* ---- Pushing results ------------------------------------------------------------------------ */

void mqrt_lua_set_text(lua_State *L, const char *name, const char *text);
void mqrt_lua_set_int(lua_State *L, const char *name, int64_t value);
void mqrt_lua_push_queue(lua_State *L, const mqrt_queue *queue);
/* Pushes an empty buffer that the collector releases, should an error come before its last use. */
mqrt_buf *mqrt_lua_new_buf(lua_State *L);
/* Pushes the contents of such a buffer as a string, and empties it. */
void mqrt_lua_push_buf(lua_State *L, mqrt_buf *buf);

#endif
