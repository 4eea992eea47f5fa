/* The I/O thread. It runs the core, carries out its effects and runs no Lua, so no script can hold
 * up a heartbeat, a lock renewal or a commit. An idle worker may stand in for it: see helm.h. */
#ifndef MQRT_LOOP_H
#define MQRT_LOOP_H

#include "driver/uv/net.h"
#include "host/task.h"

typedef struct mqrt_loop mqrt_loop;

/* Starts the thread. Returns NULL, with `*error` set to a static sentence, if it cannot. */
mqrt_loop *mqrt_loop_new(mqrt_host *host, const char **error);

/* Joins the thread. Disconnect, and close every other handle, first. False, with nothing freed, if
 * it does not end in a moment: nothing can cancel the look-up of a name. */
bool mqrt_loop_free(mqrt_loop *loop);

/* Has the thread run the core soon. */
void mqrt_loop_poke(mqrt_loop *loop);

/* Lends the loop to the calling thread, if it can. Call it, and the next two, outside the host. */
bool mqrt_loop_borrow(mqrt_loop *loop);
void mqrt_loop_give_back(mqrt_loop *loop);

/* Does the I/O thread's work until `*is_woken`; another thread that sets that must then poke. False
 * if the loop was taken back first. */
bool mqrt_loop_stand_in(mqrt_loop *loop, const atomic_bool *is_woken);

/* Calls `run` on the thread and waits for it. Call it outside the host. */
void mqrt_loop_call(mqrt_loop *loop, void (*run)(uv_loop_t *uv, void *argument), void *argument);

/* Lets the core make connections; once, before it is opened. `tls` is NULL for plain TCP. Returns
 * NULL, or a sentence for the caller to free. */
char *mqrt_loop_connect(mqrt_loop *loop, const mqrt_tls_options *tls);

/* Runs the core for the last time, and closes its connections. */
void mqrt_loop_disconnect(mqrt_loop *loop);

#endif
