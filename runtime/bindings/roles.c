/* Each task gets only the native functions of its role. */
#include "bindings/bindings.h"

enum {
    MAIN = MQRT_ROLE_MAIN,
    WORKER = MQRT_ROLE_WORKER,
    POLICY = MQRT_ROLE_POLICY,
    SENDER = MQRT_ROLE_SENDER,
    ALL = MAIN | WORKER | POLICY | SENDER | MQRT_ROLE_HELPER,
};

const mqrt_binding mqrt_bindings[] = {
    {mqrt_bind_task, ALL},
    {mqrt_bind_wait, ALL},
    {mqrt_bind_log, ALL},
    {mqrt_bind_call, MAIN | WORKER | SENDER},
    {mqrt_bind_fibers, MAIN | WORKER},
    {mqrt_bind_consuming, MAIN | WORKER},
    {mqrt_bind_guard, WORKER | POLICY},
    {mqrt_bind_worker, WORKER},
    {mqrt_bind_policy, POLICY},
    {mqrt_bind_process, MAIN},
    {mqrt_bind_children, MAIN},
    {mqrt_bind_log_settings, MAIN},
    {mqrt_bind_core, MAIN},
    {mqrt_bind_request, MAIN},
    {NULL, 0},
};
