#include "core/survey.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "core/seat.h"

/* No topic has this queue, and a broker locks it all the same. */
enum { LOCK_QUEUE_ID = MQRT_MAX_QUEUES };

typedef struct mqrt_survey mqrt_survey;

/* One queue. Those of a broker stand together, and the first speaks for them where one must. */
typedef struct plot {
    mqrt_survey *survey;
    mqrt_pq *pq;
    size_t followers; /* In the first of a broker's. */
    bool leads;
    int64_t stored;
    int64_t start;
    mqrt_rpc rpc;
    mqrt_locator locator;
    mqrt_timer timer;
    int64_t backoff_ms;
} plot;

struct mqrt_survey {
    mqrt_feed *feed;
    enum { ASKING, LOCATING, ASKING_AGAIN, COMMITTING } phase;
    mqrt_timer timer;
    size_t pending;
    size_t count;
    plot plots[];
};

static void end_phase(mqrt_survey *survey);

static void step_done(mqrt_survey *survey)
{
    if (--survey->pending == 0)
        end_phase(survey);
}

static void release(mqrt_survey *survey)
{
    for (plot *at = survey->plots; at < survey->plots + survey->count; at++) {
        mqrt_rpc_cancel(&at->rpc);
        mqrt_locator_cancel(&at->locator);
        mqrt_cancel(survey->feed->group->core, &at->timer);
    }
    mqrt_cancel(survey->feed->group->core, &survey->timer);
    free(survey);
}

void mqrt_survey_cancel(mqrt_feed *feed)
{
    if (feed->survey)
        release(feed->survey);
    feed->survey = NULL;
}

/* ---- Asking ---- */

/* A replica's offsets may be a minute old, so its word that there is none counts for nothing. */
static void learn(plot *at, int64_t stored)
{
    bool is_sure = stored != MQRT_NO_OFFSET_STORED || at->pq->seat->broker->is_master;
    at->stored = is_sure ? stored : MQRT_OFFSET_UNKNOWN;
}

static void on_all_offsets(mqrt_rpc *rpc, mqrt_reply *reply)
{
    plot *leader = MQRT_OWNER(rpc, plot, rpc);
    const mqrt_pq *pq = leader->pq;
    mqrt_json *json = mqrt_reply_json(reply);
    const mqrt_json *table = mqrt_json_get(json, "offsetTable");
    char *key = mqrt_format("%s@%s", pq->name.topic, pq->group->name);
    if (table) {
        for (size_t i = 0; i <= leader->followers; i++)
            learn(leader + i, MQRT_NO_OFFSET_STORED);
        MQRT_JSON_EACH (offset, mqrt_json_get(table, key)) {
            int64_t id = mqrt_json_int(offset->key, -1);
            if (id >= 0 && id <= (int64_t)leader->followers && mqrt_json_int(offset, -1) >= 0)
                learn(leader + id, mqrt_json_int(offset, -1));
        }
    } else {
        mqrt_complain(pq->group->core, MQRT_WARN,
                      "%s: cannot tell whether the group is new to %s, and will try again: %s",
                      pq->group->name, pq->name.topic, mqrt_reply_explain(reply));
    }
    free(key);
    mqrt_json_free(json);
    step_done(leader->survey);
}

static void on_offset(mqrt_rpc *rpc, mqrt_reply *reply)
{
    plot *at = MQRT_OWNER(rpc, plot, rpc);
    mqrt_survey *survey = at->survey;
    if (at->leads && reply->frame && reply->frame->version < MQRT_VERSION_5) {
        /* 4.x answers 0 for a young queue with no offset. Only its whole table tells the truth. */
        mqrt_frame request = {.code = MQRT_REQ_ALL_OFFSETS};
        mqrt_rpc_send(rpc, reply->peer, &request, MQRT_RPC_TIMEOUT_MS, on_all_offsets);
        return;
    }
    learn(at, mqrt_offset_of(at->pq, reply));
    for (size_t i = 1; reply->frame && i <= at->followers; i++, survey->pending++)
        mqrt_offset_query(&at[i].rpc, at[i].pq, on_offset);
    step_done(survey);
}

static void ask(mqrt_survey *survey)
{
    survey->pending = 1;
    for (plot *at = survey->plots; at < survey->plots + survey->count; at++) {
        at->stored = MQRT_OFFSET_UNKNOWN;
        if (at->leads && at->pq->seat->broker->peer) {
            survey->pending++;
            mqrt_offset_query(&at->rpc, at->pq, on_offset);
        }
    }
    step_done(survey);
}

/* ---- Founding ---- */

static void on_located(mqrt_locator *locator, int64_t offset)
{
    plot *at = MQRT_OWNER(locator, plot, locator);
    at->start = offset;
    step_done(at->survey);
}

static void locate(mqrt_survey *survey)
{
    mqrt_start_time_confirm(survey->feed);
    survey->pending = survey->count;
    for (plot *at = survey->plots; at < survey->plots + survey->count; at++)
        mqrt_locate_by_policy(&at->locator, at->pq,
                              survey->feed->was_missing ? MQRT_NEW_QUEUE : MQRT_NEW_GROUP, -1,
                              on_located);
}

static void commit_plot(mqrt_timer *timer);

/* A broker loses some of a topic's first commits if they come in parallel. */
static void end_plot(plot *at)
{
    for (size_t i = 1; i <= at->followers; i++)
        commit_plot(&at[i].timer);
    step_done(at->survey);
}

static void on_committed(mqrt_rpc *rpc, mqrt_reply *reply)
{
    plot *at = MQRT_OWNER(rpc, plot, rpc);
    mqrt_pq *pq = at->pq;
    if (reply->code == MQRT_NO_TOPIC) {
        at->stored = MQRT_OFFSET_UNKNOWN;
        end_plot(at);
        return;
    }
    if (reply->code != MQRT_SUCCESS) {
        mqrt_complain(pq->group->core, MQRT_WARN, "%s: cannot commit %s, and will try again: %s",
                      pq->group->name, pq->name.topic, mqrt_reply_explain(reply));
        mqrt_after(pq->group->core, &at->timer, mqrt_backoff(&at->backoff_ms), commit_plot);
        return;
    }
    at->stored = at->start;
    pq->starter.is_first_offset = pq->wanted;
    mqrt_start_log_add(&at->locator, at->start);
    end_plot(at);
}

/* An offset that was found before a reconnection may be another log's, so it is not committed. */
static void commit_plot(mqrt_timer *timer)
{
    plot *at = MQRT_OWNER(timer, plot, timer);
    if (mqrt_locator_is_outdated(&at->locator)) {
        at->stored = MQRT_OFFSET_UNKNOWN;
        end_plot(at);
    } else {
        mqrt_commit_send(&at->rpc, at->pq, at->start, on_committed);
    }
}

static void commit(mqrt_survey *survey)
{
    survey->pending = survey->count + 1;
    for (plot *at = survey->plots; at < survey->plots + survey->count; at++)
        if (at->leads)
            commit_plot(&at->timer);
    step_done(survey);
}

/* ---- The order of it ---- */

static void report(mqrt_survey *survey)
{
    mqrt_feed *feed = survey->feed;
    feed->survey = NULL;
    /* A queue that came to wait after the asking began may have had another owner meanwhile. */
    for (plot *at = survey->plots; at < survey->plots + survey->count; at++)
        if (at->pq->starter.is_surveyed)
            mqrt_starter_surveyed(&at->pq->starter, at->stored);
    release(survey);
    MQRT_EACH (pq, feed->queues)
        mqrt_starter_surveyed(&pq->starter, MQRT_OFFSET_UNKNOWN);
}

static void on_locked(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_survey *survey = MQRT_OWNER(rpc, plot, rpc)->survey;
    mqrt_json *json = mqrt_reply_json(reply);
    bool is_ours =
        mqrt_json_first(mqrt_json_get(json, "lockOKMQSet")) || mqrt_reply_is_refusal(reply);
    mqrt_json_free(json);
    if (is_ours)
        locate(survey);
    else
        report(survey);
}

/* A pop moves the group's offset, and a second member's first commit would move it back. So under
 * POP only the member that gets this lock stores the first offsets. The lock is left to expire. */
static void lock_and_locate(mqrt_survey *survey)
{
    const mqrt_group *group = survey->feed->group;
    plot *first = survey->plots;
    if (!group->tuning.broker_assigns) {
        locate(survey);
        return;
    }
    mqrt_buf body = {0};
    mqrt_json_write(&body, "{'consumerGroup':%s,'clientId':%s,'mqSet':[", group->retry_topic,
                    group->core->id);
    mqrt_queue_write(&body,
                     &(mqrt_queue){first->pq->name.topic, first->pq->name.broker, LOCK_QUEUE_ID});
    mqrt_json_write(&body, "]}");
    mqrt_rpc_post(&first->rpc, first->pq->seat->broker->peer, MQRT_REQ_LOCK, &body, on_locked);
}

static void end_phase(mqrt_survey *survey)
{
    mqrt_feed *feed = survey->feed;
    bool is_new = survey->count > 0, is_complete = is_new;
    for (const plot *at = survey->plots; at < survey->plots + survey->count; at++) {
        feed->has_offsets |= at->stored >= 0;
        is_new = is_new && at->stored == MQRT_NO_OFFSET_STORED;
        is_complete = is_complete && at->stored >= 0;
        /* Another member was first, and may have begun to pop while this one was probing. */
        if (survey->phase == ASKING_AGAIN && at->stored >= 0 && feed->group->tuning.broker_assigns)
            mqrt_pop_start_limit(at->pq, at->start);
    }
    feed->has_all_offsets |= is_complete;
    if (!is_new || feed->has_offsets || feed->group->tuning.from_first) {
        report(survey);
        return;
    }
    static void (*const begin_after[])(mqrt_survey *) = {
        [ASKING] = lock_and_locate, [LOCATING] = ask, [ASKING_AGAIN] = commit};
    begin_after[survey->phase++](survey);
}

static void on_begin(mqrt_timer *timer)
{
    mqrt_survey *survey = MQRT_OWNER(timer, mqrt_survey, timer);
    MQRT_EACH (pq, survey->feed->queues)
        pq->starter.is_surveyed = pq->starter.awaits_survey;
    ask(survey);
}

void mqrt_survey_request(mqrt_feed *feed)
{
    if (feed->survey)
        return;
    mqrt_pqs pqs = mqrt_rebalance_offer(feed);
    mqrt_survey *survey = mqrt_alloc(sizeof *survey + pqs.count * sizeof(plot));
    survey->feed = feed;
    MQRT_EACH (pq, pqs) {
        plot *at = &survey->plots[survey->count++];
        *at = (plot){.survey = survey, .pq = pq, .leads = pq->name.id == 0};
        if (!at->leads)
            at[-pq->name.id].followers++;
    }
    free(pqs.at);
    feed->survey = survey;
    mqrt_after(feed->group->core, &survey->timer, 0, on_begin);
}
