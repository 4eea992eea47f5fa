/* A host is one consuming process: a core, the `mqrt.shared` store, and the tasks that run Lua
 * against them. This is the contract between tasks and the two drivers.
 *
 * A task is a Lua thread of control: the supervisor, which is the main task, and the policy tasks
 * and workers that it spawns. Tasks talk through mailboxes of msgpack, and block only by parking.
 * The real driver gives each a thread and a Lua state. The simulator runs each as a coroutine:
 *
 *     -- Lua. The script is a path, or the table that a script returns.
 *     local supervisor = require("mqrt.runtime.supervisor").new {
 *       script = script,
 *       flags = { id = "A", namesrv = "127.0.0.1:9876" }, -- As on the command line.
 *       getenv = function() end,
 *     }
 *     local function main(task) exit_code, why = supervisor:run(task) end
 *
 *     // C, with `main` on top of the stack.
 *     mqrt_host *host = mqrt_host_new(&driver, member, seed);
 *     mqrt_task_adopt(mqrt_task_new(host, "supervisor"), L);
 *
 * It then calls mqrt_task_resume for each task that is new, woken or due, and serves `host->core`
 * once there is one. Between resumes, Lua may call
 *
 *     supervisor:request(method, params, function(result, err) end)
 *
 * with "stop", "pause", "resume", "rebalance", "status" or "reload" (whose params may have a new
 * `script` and `allow_resubscribe`); `supervisor:status()` answers at once. mqrt_host_free is a
 * crash. Which task is current needs no telling: mqrt_task_resume sees to it. */
#ifndef MQRT_HOST_H
#define MQRT_HOST_H

#include "base/list.h"
#include "base/vec.h"
#include "core/call.h"
#include "core/work.h"

#include <lua.h>
#include <stdatomic.h>

typedef struct mqrt_host mqrt_host;
typedef struct mqrt_task mqrt_task;

/* Those marked "locked" are called inside the host, and may not enter it. Those marked "optional"
 * may be NULL. None may raise a Lua error. */
typedef struct mqrt_driver {
    bool yields; /* Tasks are coroutines, which yield after `park`. */

    mqrt_clock (*clock)(mqrt_host *host);
    void (*lock)(mqrt_host *host);   /* Optional. */
    void (*unlock)(mqrt_host *host); /* Optional. */

    /* Locked. The core is due earlier than was thought: at `host->deadline_us`. */
    void (*poke)(mqrt_host *host);

    /* Locked. Starts a task that another has made, soon but not within this call. Returns NULL, or
     * why it cannot. */
    const char *(*spawn)(mqrt_task *task);
    /* Waits for a wake or for `until_us` on the steady clock, which may be MQRT_NEVER. A wake that
     * came since the last park counts, and waking for no reason is harmless. A driver that yields
     * only takes note. */
    void (*park)(mqrt_task *task, int64_t until_us);
    /* Only if tasks are threads. Parks a worker that has no job. It is a trickle if there is no
     * other worker, and this one has had only a few messages since it was last idle. */
    void (*idle)(mqrt_task *task, bool is_trickle);
    /* Locked. */
    void (*wake)(mqrt_task *task);
    /* Locked, optional. Has the task's own thread call mqrt_task_arm, whatever it is doing. */
    void (*interrupt)(mqrt_task *task);
    /* Locked, optional. The task is about to be freed: forget it. */
    void (*release)(mqrt_task *task);

    /* Optional. Makes what scripts have written durable; false, with errno, if that failed. */
    bool (*flush)(mqrt_host *host);
    /* One escaped line, with its newline. Locked or not. */
    void (*log)(mqrt_host *host, mqrt_level level, mqrt_str line);

    /* Locked, optional. A job, with its answers, is about to be handed in. The core ignores those
     * of a `late` one. A pull consumer's messages are seen when they are polled. */
    void (*finished)(mqrt_task *task, const mqrt_job *job, bool late);
} mqrt_driver;

struct mqrt_host {
    const mqrt_driver *driver;
    void *context; /* The driver's. */

    /* The driver's to set; the supervisor leaves them alone. */
    _Atomic mqrt_level log_level; /* MQRT_INFO at first. */
    atomic_bool log_json;

    /* The rest is guarded by the lock. */
    mqrt_core *core;     /* NULL until the main task has opened it. */
    int64_t deadline_us; /* When the driver will next run the core. Set it before leaving. */
    mqrt_list tasks;

    /* Not for drivers. */
    uint64_t seed;
    int64_t last_task_id;
    int64_t entered_us;
    bool stopping;
    MQRT_VEC(mqrt_group *) groups;
    struct mqrt_shared *shared, *counters;
};

/* `seed` makes message ids unique, and the default client id. */
mqrt_host *mqrt_host_new(const mqrt_driver *driver, void *context, uint64_t seed);

/* Frees the host, its core and the tasks that are left, in any state; no more of their Lua runs.
 * None may be running. `L` is the state of adopted and resumed tasks, or NULL if there are none. */
void mqrt_host_free(mqrt_host *host, lua_State *L);

/* Takes the lock, tells the core the time and returns it: NULL if there is none yet. */
mqrt_core *mqrt_host_enter(mqrt_host *host);
/* Wakes the tasks that the core has named, pokes the driver if need be, and lets go. */
void mqrt_host_leave(mqrt_host *host);

/* Escapes, stamps and writes a line, if its level is wanted. For MQRT_EFFECT_LOG too. Locked or
 * not. */
void mqrt_host_log(mqrt_host *host, mqrt_level level, mqrt_str text);

typedef struct mqrt_letter {
    mqrt_str kind;
    int64_t from;     /* A task, or whatever else the kind says. */
    mqrt_str content; /* May be absent. */
    bool packed;      /* The content is a value in msgpack, and not plain bytes. */
} mqrt_letter;

/* Locked. Puts a copy of `letter` in a task's mailbox. False if the task is gone. */
bool mqrt_host_post(mqrt_host *host, int64_t task_id, mqrt_letter letter);

enum { MQRT_MAIN_TASK = 1 };

struct mqrt_task {
    mqrt_host *host;
    int64_t id; /* From MQRT_MAIN_TASK up; never used twice. */
    char *name;
    void *context; /* The driver's. */
    mqrt_link link;

    /* Not for drivers. Guarded by the lock: */
    int64_t parent_id;
    mqrt_list mailbox;
    mqrt_worker *worker;
    mqrt_job *job; /* The task itself may read it unlocked. */
    int64_t late_since_us;
    /* Read by anyone: */
    atomic_bool has_mail;
    atomic_bool late;      /* The script's call has run out of time. */
    atomic_bool cancelled; /* So has this and every later call. */
    /* The task's own: */
    char *module; /* It runs require(module).main(task, argument). */
    mqrt_buf argument;
    char *name_space;
    int64_t claimed_us;
    size_t streak;               /* Messages since it was last idle. */
    bool is_sole;                /* No other task handles messages. */
    MQRT_VEC(mqrt_call *) calls; /* NULL where a slot is free. */
    MQRT_VEC(size_t) free_slots;
    struct mqrt_task **handle; /* Inside its Lua table. */
    int handle_ref, thread_ref;
    lua_State *thread;
    lua_State *volatile running; /* `thread`, or a coroutine that it has resumed. */
    volatile bool guarded;       /* A script's code is running. */
    bool warned;                 /* The late call has been given its first error. */
    bool parked;
    int64_t spent; /* Instructions, where time is virtual. */
};

/* Makes the host's main task. The driver starts it: `spawn` is not called. */
mqrt_task *mqrt_task_new(mqrt_host *host, const char *name);

/* ---- Tasks as coroutines -------------------------------------------------------------------- */

/* Pops a function, which will be called with the task's Lua table. May raise. */
void mqrt_task_adopt(mqrt_task *task, lua_State *L);

/* Runs the task until it parks, and returns true; or until it ends, when it is freed. An error
 * that ends it is logged and told to its parent. Call it outside the host. Virtual time cannot end
 * an endless loop, so a script's call is also late after some 200 million instructions. */
bool mqrt_task_resume(mqrt_task *task, lua_State *L);

/* ---- Tasks as threads ----------------------------------------------------------------------- */

/* Runs a spawned task to its end in `L`, a state of its own. Returns NULL, or the error that ended
 * it, for the caller to free. Then close the state and call mqrt_task_end. */
char *mqrt_task_run(mqrt_task *task, lua_State *L);

/* Pushes the Lua table of a task that runs in `L`, and makes it the current one. May raise. */
void mqrt_task_attach(mqrt_task *task, lua_State *L);

/* Makes a late script's next instruction raise. For the task's own thread; safe in a signal
 * handler. */
void mqrt_task_arm(mqrt_task *task);

/* Fails its job, tells its parent, with `error` unless that is NULL, and frees it. */
void mqrt_task_end(mqrt_task *task, const char *error);

#endif
