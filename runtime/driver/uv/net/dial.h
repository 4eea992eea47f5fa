/* From an address as text to a connected socket, trying each address that its host has. */
#ifndef MQRT_DIAL_H
#define MQRT_DIAL_H

#include "base/vec.h"
#include "driver/uv/net/address.h"
#include "driver/uv/net/stream.h"

typedef struct mqrt_dial mqrt_dial;

/* The addresses of names that have been tried, the latest last. A dial starts with the one that was
 * tried longest ago, so an address that accepts and then stays silent cannot hide the others. */
typedef MQRT_VEC(char *) mqrt_dial_history;

/* The peer of `stream` has answered, so the next dial may start with it. */
void mqrt_dial_history_forget(mqrt_dial_history *history, const mqrt_stream *stream);
void mqrt_dial_history_deinit(mqrt_dial_history *history);

/* Either `stream` is connected, and is the callee's to fill in and close, or `why` says what
 * failed. The dial is gone by then. */
typedef void mqrt_dial_fn(void *owner, mqrt_stream *stream, const char *why);

/* Calls `done` once, from the loop. The last address gets as long as the system allows. */
mqrt_dial *mqrt_dial_new(uv_loop_t *loop, const mqrt_address *address, mqrt_dial_history *history,
                         mqrt_dial_fn *done, void *owner);

/* `done` will not be called. NULL is ignored. */
void mqrt_dial_cancel(mqrt_dial *dial);

#endif
