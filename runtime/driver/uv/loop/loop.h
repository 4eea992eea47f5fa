/* The I/O thread. It runs the core, carries out its effects and runs no Lua, so no script can
 * delay a heartbeat, a lock renewal or a commit. An idle worker may borrow its loop: see handoff.h.
 */
#ifndef MQRT_LOOP_H
#define MQRT_LOOP_H

#include "driver/uv/net/net.h"
#include "host/task.h"

typedef struct mqrt_loop mqrt_loop;

/* Starts the thread. Returns NULL, with `*error` set to a static sentence, if it cannot. */
mqrt_loop *mqrt_loop_new(mqrt_host *host, const char **error);

/* Joins the thread. Disconnect, and close every other handle, first. False, with nothing freed, if
 * it does not end within a second, because a DNS look-up cannot be cancelled. */
bool mqrt_loop_free(mqrt_loop *loop);

/* Makes the thread run the core soon. */
void mqrt_loop_wake(mqrt_loop *loop);

/* Lends the loop to the calling thread, if it can. Call it, and the next two, outside the host. */
bool mqrt_loop_borrow(mqrt_loop *loop);
void mqrt_loop_give_back(mqrt_loop *loop);

/* Does the I/O thread's work until `*is_woken`; another thread that sets that must then call
 * mqrt_loop_wake. False
 * if the loop was taken back first. */
bool mqrt_loop_run_borrowed(mqrt_loop *loop, const atomic_bool *is_woken);

/* Between these two the loop stands still, and the caller may use everything that belongs to it.
 * Only the main thread may pause the loop, outside the host's lock, and not for long. */
uv_loop_t *mqrt_loop_pause(mqrt_loop *loop);
void mqrt_loop_resume(mqrt_loop *loop);

/* Lets the core make connections; once, before it is opened. `tls` is NULL for plain TCP. Returns
 * NULL, or a sentence for the caller to free. */
char *mqrt_loop_connect(mqrt_loop *loop, const mqrt_tls_options *tls);

/* Runs the core for the last time, and closes its connections. */
void mqrt_loop_disconnect(mqrt_loop *loop);

#endif
