/* The real driver: one host, whose tasks are threads, and the I/O thread. */
#ifndef MQRT_PROCESS_H
#define MQRT_PROCESS_H

#include "driver/uv/journal.h"
#include "driver/uv/loop.h"

#include <lauxlib.h>
#include <pthread.h>

/* Where Lua finds strategies.lua and the C modules, as prefixes for package.path and package.cpath.
 */
typedef struct mqrt_library {
    char *lua_path;
    char *c_path;
} mqrt_library;

typedef struct mqrt_process {
    mqrt_host *host;
    mqrt_loop *loop;
    mqrt_journal *journal;
    mqrt_library library;
    char **arguments; /* They end with NULL. */
    int exit_code;
    struct mqrt_services *services; /* The I/O thread's. */

    pthread_mutex_t lock;      /* The host's. */
    size_t running;            /* Threads of tasks that may yet take the lock. Guarded by it. */
    MQRT_VEC(pthread_t) ended; /* Threads to be joined. Guarded by the lock. */
} mqrt_process;

/* Runs require("mqrt.cli.main").main(task, arguments) as the main task, and returns its exit code;
 * or exits with that code, if a thread is left that cannot be waited for. */
int mqrt_process_run(mqrt_library library, char **arguments);

/* ---- library.c ------------------------------------------------------------------------------ */

typedef struct mqrt_module {
    const char *name;
    size_t size;
    const char *code;
} mqrt_module;

/* Written by tools/embed.lua. The last has no name. */
extern const mqrt_module mqrt_library_modules[];

/* Adds them to `package.preload`, which is on top of the stack. */
void mqrt_library_preload(lua_State *L);

/* ---- os.c ----------------------------------------------------------------------------------- */

/* Takes MQRT_SECRET_KEY out of the environment, so that no child inherits it. `os.getenv` still
 * gives it. Call it before there are other threads. */
void mqrt_os_hide_secret(void);

void mqrt_os_mend(lua_State *L);

/* ---- child.c -------------------------------------------------------------------------------- */

int mqrt_child_execute(lua_State *L);
int mqrt_child_popen(lua_State *L);

/* ---- output.c ------------------------------------------------------------------------------- */

void mqrt_output_write(mqrt_str bytes);

/* Has this thread's flushes include an open Lua file, until it is closed. `name` is for errors. */
void mqrt_output_track(luaL_Stream *handle, const char *name);

/* How far the script's call has come. A write that failed with an error for the script counts as
 * lost output only if the call still says that a message is done. */
typedef enum mqrt_call_state {
    MQRT_CALL_RUNNING,
    MQRT_CALL_SUCCEEDED,
    MQRT_CALL_ENDED
} mqrt_call_state;

/* Flushes this thread's files, and stdout. Unless it `may_wait`, it leaves a stdout that is full or
 * in use to the next flush. False, with errno, if any output has ever been lost. */
bool mqrt_output_flush(bool may_wait, mqrt_call_state call);

/* The name of the output that was lost. */
const char *mqrt_output_failed(void);

/* Whether a thread is waiting for room in stdout. `*flushes` is how many flushes have ended. */
bool mqrt_output_is_blocked(long *flushes);

/* ---- state.c -------------------------------------------------------------------------------- */

/* A Lua state for `task`, with the libraries open. NULL if memory has run out. */
lua_State *mqrt_state_new(mqrt_task *task);
void mqrt_state_free(lua_State *L);

/* Beyond this size, an allocation by a script fails. The task's own loop is never refused. */
void mqrt_state_limit(lua_State *L, size_t bytes);
mqrt_process *mqrt_state_process(lua_State *L);

/* ---- services.c and system.c ---------------------------------------------------------------- */

/* What the I/O thread does for the main task, besides running the core. */
int luaopen_mqrt_native_services(lua_State *L);
void mqrt_services_close(mqrt_process *process);

/* System calls that Lua's own library lacks. */
int luaopen_mqrt_native_system(lua_State *L);

#endif
