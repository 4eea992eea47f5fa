/* Asking a member about itself. The broker passes the request on whole, so it can also carry a
 * message from one mqrt process to another. incoming.h has the member's side. */
#ifndef MQRT_REMOTING_RUNNING_INFO_H
#define MQRT_REMOTING_RUNNING_INFO_H

#include "remoting/rpc.h"
#include "remoting/wire/queue.h"

/* An operator's reset of one queue. */
typedef struct mqrt_queue_reset {
    mqrt_queue queue;
    int64_t offset;     /* Move the queue here; or -1. */
    int64_t generation; /* If the queue still has this generation, pull it again; or -1. */
} mqrt_queue_reset;

typedef MQRT_VEC(mqrt_queue_reset) mqrt_queue_resets;

typedef struct mqrt_running_info_request {
    const char *group, *client_id;
    bool has_same_id;  /* The caller has this id too, and waits until the member stops. */
    bool wants_status; /* Of an mqrt member. */
    mqrt_queue_resets resets;
} mqrt_running_info_request;

/* MQRT_REPLY_OK shows that the member is alive. */
void mqrt_rpc_running_info(mqrt_rpc *rpc, mqrt_target to, const mqrt_running_info_request *request,
                           mqrt_rpc_fn *done);

#endif
