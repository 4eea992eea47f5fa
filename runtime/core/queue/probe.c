#include "core/queue/probe.h"

/* A filter that no message passes, so that the reply has the bounds and no body. */
#define NO_TAG "mqrt-no-such-tag"

static void send_probe(mqrt_resender *resender);

/* False if the reply does not answer the probe. */
static bool read_result(const mqrt_probe *probe, const mqrt_reply *reply, mqrt_probe_result *result,
                        mqrt_record *record)
{
    const mqrt_pull_reply *pulled = reply->pull;
    if (reply->status != MQRT_REPLY_OK || pulled->result == MQRT_PULL_RESET || pulled->min < 0 ||
        pulled->max < pulled->min)
        return false;
    *result = (mqrt_probe_result){.offset = probe->offset,
                                  .min = pulled->min,
                                  .max = pulled->max,
                                  .was_missing = probe->was_missing};
    if (!probe->wants_record)
        return true;
    if (pulled->result != MQRT_PULL_FOUND)
        return probe->offset < pulled->min || probe->offset >= pulled->max;
    mqrt_str bytes = pulled->records.bytes;
    result->record = record;
    return mqrt_record_read(&bytes, record) && record->offset >= probe->offset;
}

static void on_reply(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_probe *probe = MQRT_OWNER(rpc, mqrt_probe, resender.rpc);
    mqrt_probe_result result;
    mqrt_record record;
    if (read_result(probe, reply, &result, &record)) {
        probe->done(probe, &result);
    } else if (probe->interrupted) {
        probe->interrupted(probe, reply);
    } else if (mqrt_pq_apply_reset(probe->pq, reply)) {
        mqrt_resend_after(&probe->resender, probe->pq->env, 0, send_probe);
    } else {
        probe->was_missing |= reply->status == MQRT_REPLY_NO_TOPIC;
        mqrt_pq_note_failure(probe->pq, reply);
        mqrt_pq_report_pull_failure(probe->pq, reply);
        mqrt_resend(&probe->resender, probe->pq->env, send_probe);
    }
}

static void send_probe(mqrt_resender *resender)
{
    mqrt_probe *probe = MQRT_OWNER(resender, mqrt_probe, resender);
    mqrt_pq_pull_one(&resender->rpc, probe->pq, probe->offset, probe->wants_record ? "*" : NO_TAG,
                     on_reply);
}

static void begin(mqrt_probe *probe, mqrt_probe fresh)
{
    mqrt_probe_cancel(probe);
    fresh.interrupted = probe->interrupted;
    *probe = fresh;
    send_probe(&probe->resender);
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
    mqrt_resender_cancel(&probe->resender);
}

void mqrt_bisection_narrow(mqrt_bisection *range, const mqrt_probe_result *result, bool is_before)
{
    if (is_before)
        range->low = result->offset + 1;
    else if (result->offset < result->min) /* The broker has deleted old messages meanwhile. */
        range->low = MQRT_MIN(result->min, range->high);
    else
        range->high = result->offset;
}

bool mqrt_probe_middle(mqrt_probe *probe, mqrt_pq *pq, mqrt_bisection range, mqrt_probe_fn *done)
{
    if (range.low < range.high)
        mqrt_probe_record(probe, pq, range.low + (range.high - range.low) / 2, done);
    return range.low < range.high;
}
