/* Serves the requests that a broker sends to this member, most of them for an operator's tool. */
#ifndef MQRT_CORE_REPORT_INCOMING_H
#define MQRT_CORE_REPORT_INCOMING_H

#include "core/group/group.h"
#include "remoting/incoming.h"

/* Takes `request`. */
void mqrt_serve_incoming(mqrt_core *core, mqrt_incoming *request);

#endif
