/* A broker's queue locks. A lock lasts 60 s unless its holder renews it by locking again. */
#ifndef MQRT_REMOTING_LOCKS_H
#define MQRT_REMOTING_LOCKS_H

#include "remoting/rpc.h"
#include "remoting/wire/queue.h"

typedef struct mqrt_lock_request {
    const char *group;     /* Any name: the broker has a table of locks for each. */
    const char *client_id; /* The holder. A broker lets anyone unlock in the holder's name. */
    mqrt_queues queues;
} mqrt_lock_request;

typedef struct mqrt_lock_reply {
    mqrt_queues granted;
} mqrt_lock_reply;

/* Gives `lock`. */
void mqrt_rpc_lock(mqrt_rpc *rpc, mqrt_target to, const mqrt_lock_request *request,
                   mqrt_rpc_fn *done);

void mqrt_rpc_unlock(mqrt_rpc *rpc, mqrt_target to, const mqrt_lock_request *request,
                     mqrt_rpc_fn *done);

#endif
