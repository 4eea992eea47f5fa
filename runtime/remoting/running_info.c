#include "remoting/running_info.h"

#include "remoting/private.h"

void mqrt_rpc_running_info(mqrt_rpc *rpc, mqrt_target to, const mqrt_running_info_request *request,
                           mqrt_rpc_fn *done)
{
    static const mqrt_method method = {.code = MQRT_REQ_RUNNING_INFO, .is_relayed = true};
    mqrt_frame frame = {0};
    mqrt_frame_set(&frame, "consumerGroup", request->group);
    mqrt_frame_set(&frame, "clientId", request->client_id);
    mqrt_frame_set(&frame, "jstackEnable", "false");
    if (request->has_same_id)
        mqrt_frame_set(&frame, "mqrtSameId", "true");
    mqrt_rpc_start(rpc, to, &method, &frame, done);
}
