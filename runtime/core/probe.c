#include "core/probe.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/pull.h"
#include "core/route.h"
#include "core/seat.h"
#include "remoting/wire/packed.h"

/* A filter that no message passes, for a reply that has the bounds and no body. */
#define NO_TAG "mqrt-no-such-tag"

static void send_probe(mqrt_timer *timer);

static void try_again(mqrt_probe *probe, const mqrt_reply *reply)
{
    mqrt_pq *pq = probe->pq;
    probe->was_missing |= reply->code == MQRT_NO_TOPIC;
    mqrt_log_check_hear(pq, reply);
    mqrt_puller_report(&pq->puller, reply);
    mqrt_after(pq->group->core, &probe->timer, mqrt_backoff(&probe->backoff_ms), send_probe);
}

/* False if the reply does not answer the probe. */
static bool read_result(const mqrt_probe *probe, mqrt_reply *reply, mqrt_probe_result *result,
                        mqrt_record *record)
{
    if (!mqrt_pull_is_answer(reply))
        return false;
    result->min = mqrt_frame_get_int(reply->frame, "minOffset", -1);
    result->max = mqrt_frame_get_int(reply->frame, "maxOffset", -1);
    if (result->min < 0 || result->max < result->min)
        return false;
    if (!probe->wants_record)
        return true;
    if (reply->code != MQRT_SUCCESS)
        return probe->offset < result->min || probe->offset >= result->max;
    reply->frame = mqrt_frame_unpack(reply->frame, probe->offset);
    mqrt_str body = reply->frame->body;
    result->record = record;
    return mqrt_record_read(&body, record) && record->offset >= probe->offset;
}

static void on_reply(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_probe *probe = MQRT_OWNER(rpc, mqrt_probe, rpc);
    if (mqrt_pull_is_reset(reply)) {
        /* Set first, since the reset may cancel this probe. */
        mqrt_after(reply->peer->core, &probe->timer, 0, send_probe);
        mqrt_pull_heed_reset(probe->pq, reply);
        return;
    }
    mqrt_probe_result result = {.offset = probe->offset, .was_missing = probe->was_missing};
    mqrt_record record;
    if (read_result(probe, reply, &result, &record))
        probe->done(probe, &result);
    else
        try_again(probe, reply);
}

static void send_probe(mqrt_timer *timer)
{
    mqrt_probe *probe = MQRT_OWNER(timer, mqrt_probe, timer);
    mqrt_frame request = {0};
    mqrt_pull_request(&request, probe->pq, probe->offset, 1, probe->wants_record ? "*" : NO_TAG,
                      false, 0);
    mqrt_rpc_send(&probe->rpc, probe->pq->seat->broker->peer, &request, MQRT_RPC_TIMEOUT_MS,
                  on_reply);
}

static void begin(mqrt_probe *probe, mqrt_probe fresh)
{
    mqrt_probe_cancel(probe);
    *probe = fresh;
    send_probe(&probe->timer);
}

void mqrt_probe_bounds(mqrt_probe *probe, mqrt_pq *pq, mqrt_probe_fn *done)
{
    begin(probe, (mqrt_probe){.pq = pq, .done = done});
}

void mqrt_probe_record(mqrt_probe *probe, mqrt_pq *pq, int64_t offset, mqrt_probe_fn *done)
{
    begin(probe, (mqrt_probe){.pq = pq, .done = done, .offset = offset, .wants_record = true});
}

void mqrt_probe_cancel(mqrt_probe *probe)
{
    if (!probe->pq)
        return;
    mqrt_rpc_cancel(&probe->rpc);
    mqrt_cancel(probe->pq->group->core, &probe->timer);
}
