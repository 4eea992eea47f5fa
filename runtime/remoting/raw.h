/* Any frame as a request. Only tests need this: see `server:request` in mqrt.testing. */
#ifndef MQRT_REMOTING_RAW_H
#define MQRT_REMOTING_RAW_H

#include "remoting/rpc.h"

/* Sends to "host:port", or with NULL to the name servers. The answer is `reply->frame`. */
void mqrt_rpc_raw(mqrt_rpc *rpc, mqrt_remoting *remoting, const char *address,
                  const mqrt_frame *request, int64_t timeout_ms, mqrt_rpc_fn *done);

#endif
