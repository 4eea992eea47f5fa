/* Asking a member about itself. The broker passes the request on whole, so it can also carry a
 * message from one mqrt process to another. incoming.h has the member's side. */
#ifndef MQRT_REMOTING_RUNNING_INFO_H
#define MQRT_REMOTING_RUNNING_INFO_H

#include "remoting/membership.h"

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
    bool wants_stack;  /* Of a Java member. */
    mqrt_queue_resets resets;
} mqrt_running_info_request;

typedef struct mqrt_held_queue {
    mqrt_queue queue;
    bool popped; /* Then the member does not report the rest. */
    int64_t buffered;
    int64_t offset; /* Of its first unfinished message; or negative. */
    bool is_locked, is_dropped;
} mqrt_held_queue;

/* A text is NULL if the member left it out. */
typedef struct mqrt_running_info_reply {
    const char *status; /* An mqrt member's, as JSON. */
    const char *client_version;
    bool tells_mode, is_broadcasting;
    bool tells_order, is_orderly;
    bool is_polled;
    int64_t workers; /* Or -1. */
    mqrt_filters filters;
    MQRT_VEC(mqrt_held_queue) queues;
    const char *stack; /* Each line begins with its thread's name. */
} mqrt_running_info_reply;

/* Gives `running_info`. */
void mqrt_rpc_running_info(mqrt_rpc *rpc, mqrt_target to, const mqrt_running_info_request *request,
                           mqrt_rpc_fn *done);

#endif
