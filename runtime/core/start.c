#include "core/start.h"

#include "core/group.h"
#include "core/initial_offsets.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "core/session.h"

/* Another member may be in the middle of storing a new group's first offsets. */
enum { INITIAL_OFFSETS_GRACE_MS = 5000, FIRST_GRACE_PAUSE_MS = 40 };

static void query(mqrt_timer *timer);

static mqrt_pq *pq_of(mqrt_starter *starter)
{
    return MQRT_OWNER(starter, mqrt_pq, starter);
}

void mqrt_offset_query(mqrt_rpc *rpc, const mqrt_pq *pq, mqrt_rpc_fn *done)
{
    mqrt_frame request = {.code = MQRT_REQ_QUERY_OFFSET};
    mqrt_pq_address(pq, &request);
    mqrt_frame_set(&request, "setZeroIfNotFound", "false");
    mqrt_rpc_send(rpc, pq->session->broker->peer, &request, MQRT_RPC_TIMEOUT_MS, done);
}

int64_t mqrt_offset_of(const mqrt_pq *pq, const mqrt_reply *reply)
{
    int64_t offset =
        reply->code == MQRT_SUCCESS ? mqrt_frame_get_int(reply->frame, "offset", -1) : -1;
    if (offset >= 0)
        return offset;
    if (reply->code == MQRT_NO_OFFSET)
        return MQRT_NO_OFFSET_STORED;
    mqrt_complain(pq->group->core, mqrt_reply_is_refusal(reply) ? MQRT_ERROR : MQRT_WARN,
                  "%s: cannot read the offsets of %s, and will try again: %s", pq->group->name,
                  pq->name.topic, mqrt_reply_explain(reply));
    return MQRT_OFFSET_UNKNOWN;
}

static void place(mqrt_starter *starter, int64_t offset)
{
    mqrt_pq_set_start(pq_of(starter), offset);
}

static void on_located(mqrt_locator *locator, int64_t offset)
{
    place(MQRT_OWNER(locator, mqrt_starter, locator), offset);
}

static void on_first_offset(mqrt_locator *locator, int64_t offset)
{
    mqrt_start_log_add(locator, offset);
    on_located(locator, offset);
}

static void ask_policy(mqrt_starter *starter, mqrt_reason reason, int64_t stored)
{
    mqrt_locate_by_policy(&starter->locator, pq_of(starter), reason, stored,
                          stored < 0 ? on_first_offset : on_located);
}

static void resume_from(mqrt_starter *starter, int64_t stored)
{
    mqrt_pq *pq = pq_of(starter);
    pq->committer.stored = stored;
    if (pq->group->tuning.has_resume && !starter->is_first_offset && !pq->subscription->is_retry)
        ask_policy(starter, MQRT_RESUME, stored);
    else
        place(starter, stored);
}

static void query_later(mqrt_starter *starter, int64_t at_most_ms)
{
    int64_t pause_ms = mqrt_backoff(&starter->backoff_ms);
    mqrt_after(pq_of(starter)->group->core, &starter->timer, MQRT_MIN(pause_ms, at_most_ms), query);
}

static void await_initial_offsets(mqrt_starter *starter)
{
    starter->awaits_initial_offsets = true;
    starter->is_in_round = false;
    mqrt_initial_offsets_request(pq_of(starter)->subscription);
}

/* How much longer to wait for a member that may be storing the first offsets. */
static int64_t grace_left_ms(mqrt_starter *starter)
{
    int64_t now_ms = pq_of(starter)->group->core->now_ms;
    if (!starter->offsetless_since_ms) {
        starter->offsetless_since_ms = MQRT_MAX(now_ms, 1);
        starter->backoff_ms = FIRST_GRACE_PAUSE_MS;
    }
    return starter->offsetless_since_ms + INITIAL_OFFSETS_GRACE_MS - now_ms;
}

/* The group has offsets in this topic, but none for this queue. */
static void start_new_queue(mqrt_starter *starter)
{
    int64_t left_ms = grace_left_ms(starter);
    if (left_ms > 0 && !starter->is_late_arrival)
        query_later(starter, left_ms);
    else
        ask_policy(starter, MQRT_NEW_QUEUE, -1);
}

/* A pop may take from any queue of its broker, so it waits until they all have their offsets. */
static void start_popping(mqrt_starter *starter)
{
    const mqrt_subscribed_topic *subscription = pq_of(starter)->subscription;
    if (subscription->has_all_offsets || (subscription->has_offsets && grace_left_ms(starter) <= 0))
        place(starter, 0);
    else
        query_later(starter, MQRT_NEVER);
}

static bool starts_at_first(const mqrt_pq *pq)
{
    return pq->subscription->is_retry || pq->group->tuning.from_first;
}

static void start_without_offset(mqrt_starter *starter)
{
    mqrt_pq *pq = pq_of(starter);
    if (starts_at_first(pq))
        mqrt_locate(&starter->locator, pq, (mqrt_position){MQRT_AT_FIRST, 0}, on_first_offset);
    else if (pq->subscription->has_offsets)
        start_new_queue(starter);
    else
        await_initial_offsets(starter);
}

static void on_offset(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_starter *starter = MQRT_OWNER(rpc, mqrt_starter, rpc);
    mqrt_pq *pq = pq_of(starter);
    int64_t stored = mqrt_offset_of(pq, reply);
    if (stored == MQRT_OFFSET_UNKNOWN) {
        query_later(starter, MQRT_NEVER);
    } else if (stored == MQRT_NO_OFFSET_STORED) {
        start_without_offset(starter);
    } else if (stored > 0 || reply->frame->version >= MQRT_VERSION_5) {
        pq->subscription->has_offsets = true;
        mqrt_first_commit_done(pq->session, pq->subscription);
        resume_from(starter, stored);
    } else if (pq->subscription->is_retry) {
        place(starter, 0); /* Stored or not, it comes to the same. */
    } else if (starts_at_first(pq) && !pq->group->tuning.has_resume) {
        start_without_offset(starter);
    } else {
        await_initial_offsets(starter);
    }
}

static void query(mqrt_timer *timer)
{
    mqrt_starter *starter = MQRT_OWNER(timer, mqrt_starter, timer);
    mqrt_pq *pq = pq_of(starter);
    /* The broker keeps a popped queue's place, once a new group's offsets are there. */
    if (!pq->popped)
        mqrt_offset_query(&starter->rpc, pq, on_offset);
    else if (starts_at_first(pq) || pq->subscription->has_all_offsets)
        place(starter, 0);
    else
        await_initial_offsets(starter);
}

void mqrt_starter_take_initial_offset(mqrt_starter *starter, int64_t stored)
{
    mqrt_pq *pq = pq_of(starter);
    if (!starter->awaits_initial_offsets)
        return;
    starter->awaits_initial_offsets = false;
    if (pq->popped)
        start_popping(starter);
    else if (stored >= 0)
        resume_from(starter, stored);
    else if (stored == MQRT_NO_OFFSET_STORED &&
             (pq->subscription->has_offsets || starts_at_first(pq)))
        start_without_offset(starter);
    else
        query_later(starter, MQRT_NEVER);
}

void mqrt_starter_begin(mqrt_starter *starter)
{
    mqrt_pq *pq = pq_of(starter);
    starter->backoff_ms = starter->offsetless_since_ms = 0;
    if (mqrt_group_is_clustered(pq->group))
        pq->committer.stored = -1;
    else if (!pq->subscription->has_offsets)
        mqrt_start_time_confirm(pq->subscription);

    int64_t reset_to = starter->reset_to;
    starter->reset_to = -1;
    if (reset_to >= 0)
        place(starter, reset_to);
    else if (mqrt_group_is_clustered(pq->group))
        query(&starter->timer);
    else if (pq->committer.stored >= 0)
        resume_from(starter, pq->committer.stored);
    else
        ask_policy(starter,
                   pq->subscription->has_offsets || starter->is_late_arrival ? MQRT_NEW_QUEUE
                                                                             : MQRT_NEW_GROUP,
                   -1);
}

void mqrt_starter_seek(mqrt_starter *starter, mqrt_position position)
{
    mqrt_locate(&starter->locator, pq_of(starter), position, on_located);
}

static void recover(mqrt_timer *timer)
{
    mqrt_starter *starter = MQRT_OWNER(timer, mqrt_starter, timer);
    if (pq_of(starter)->subscription->is_retry)
        mqrt_starter_seek(starter, (mqrt_position){MQRT_AT_FIRST, 0});
    else
        ask_policy(starter, MQRT_OUT_OF_RANGE, starter->missing);
}

void mqrt_starter_recover(mqrt_starter *starter, int64_t offset)
{
    mqrt_pq *pq = pq_of(starter);
    mqrt_complain(pq->group->core, MQRT_WARN,
                  MQRT_PQ_FORMAT " has no offset %lld: the broker has deleted or lost messages",
                  MQRT_PQ_ARGS(pq), (long long)offset);
    /* A broker that refuses an offset within its own bounds must not be asked in a tight loop. */
    if (offset != starter->missing)
        starter->backoff_ms = 0;
    starter->missing = offset;
    mqrt_after(pq->group->core, &starter->timer, mqrt_backoff(&starter->backoff_ms), recover);
}

void mqrt_starter_cancel(mqrt_starter *starter)
{
    mqrt_rpc_cancel(&starter->rpc);
    mqrt_cancel(pq_of(starter)->group->core, &starter->timer);
    mqrt_locator_cancel(&starter->locator);
    starter->awaits_initial_offsets = false;
}
