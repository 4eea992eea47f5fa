#include "remoting/raw.h"

#include "remoting/private.h"

void mqrt_rpc_raw(mqrt_rpc *rpc, mqrt_remoting *remoting, const char *address,
                  const mqrt_frame *request, int64_t timeout_ms, mqrt_rpc_fn *done)
{
    static const mqrt_method any = {.is_relayed = true, .needs_no_heartbeat = true};
    mqrt_frame frame = *request;
    if (address)
        mqrt_rpc_start(rpc, (mqrt_target){mqrt_peer_at(remoting, address), NULL, timeout_ms}, &any,
                       &frame, done);
    else
        mqrt_rpc_start_lookup(rpc, remoting, &any, &frame, timeout_ms, done);
}
