#include "core/initial_offsets.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "core/session.h"

enum { TURN_MS = 3000, MAX_TURNS = 5 };

typedef struct mqrt_initial_offsets mqrt_initial_offsets;

/* One queue. Those of a broker stand together, and the first speaks for them where one must. */
typedef struct entry {
    mqrt_initial_offsets *initial_offsets;
    mqrt_pq *pq;
    size_t followers; /* In the first of a broker's. */
    bool leads;
    int64_t stored;
    int64_t start;
    mqrt_rpc rpc;
    mqrt_locator locator;
    mqrt_timer timer;
    int64_t backoff_ms;
} entry;

struct mqrt_initial_offsets {
    mqrt_subscribed_topic *subscription;
    enum { ASKING, LOCATING, ASKING_AGAIN, COMMITTING } phase;
    mqrt_timer timer;
    size_t pending;
    size_t count;
    entry entries[];
};

static void end_phase(mqrt_initial_offsets *initial_offsets);

static void step_done(mqrt_initial_offsets *initial_offsets)
{
    if (--initial_offsets->pending == 0)
        end_phase(initial_offsets);
}

static void release(mqrt_initial_offsets *initial_offsets)
{
    for (entry *at = initial_offsets->entries;
         at < initial_offsets->entries + initial_offsets->count; at++) {
        mqrt_rpc_cancel(&at->rpc);
        mqrt_locator_cancel(&at->locator);
        mqrt_cancel(initial_offsets->subscription->group->core, &at->timer);
    }
    mqrt_cancel(initial_offsets->subscription->group->core, &initial_offsets->timer);
    free(initial_offsets);
}

void mqrt_initial_offsets_cancel(mqrt_subscribed_topic *subscription)
{
    if (subscription->initial_offsets)
        release(subscription->initial_offsets);
    subscription->initial_offsets = NULL;
}

/* ---- Asking ---- */

/* A replica's offsets may be a minute old, so its word that there is none counts for nothing. */
static void learn(entry *at, int64_t stored)
{
    bool is_sure = stored != MQRT_NO_OFFSET_STORED || at->pq->session->broker->is_master;
    at->stored = is_sure ? stored : MQRT_OFFSET_UNKNOWN;
}

static void on_all_offsets(mqrt_rpc *rpc, mqrt_reply *reply)
{
    entry *leader = MQRT_OWNER(rpc, entry, rpc);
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
    step_done(leader->initial_offsets);
}

static void on_offset(mqrt_rpc *rpc, mqrt_reply *reply)
{
    entry *at = MQRT_OWNER(rpc, entry, rpc);
    mqrt_initial_offsets *initial_offsets = at->initial_offsets;
    if (at->leads && reply->frame && reply->frame->version < MQRT_VERSION_5) {
        /* 4.x answers 0 for a young queue with no offset. Only its whole table tells the truth. */
        mqrt_frame request = {.code = MQRT_REQ_ALL_OFFSETS};
        mqrt_rpc_send(rpc, reply->peer, &request, MQRT_RPC_TIMEOUT_MS, on_all_offsets);
        return;
    }
    learn(at, mqrt_offset_of(at->pq, reply));
    for (size_t i = 1; reply->frame && i <= at->followers; i++, initial_offsets->pending++)
        mqrt_offset_query(&at[i].rpc, at[i].pq, on_offset);
    step_done(initial_offsets);
}

static void ask(mqrt_initial_offsets *initial_offsets)
{
    initial_offsets->pending = 1;
    for (entry *at = initial_offsets->entries;
         at < initial_offsets->entries + initial_offsets->count; at++) {
        at->stored = MQRT_OFFSET_UNKNOWN;
        if (at->leads && at->pq->session->broker->peer) {
            initial_offsets->pending++;
            mqrt_offset_query(&at->rpc, at->pq, on_offset);
        }
    }
    step_done(initial_offsets);
}

/* ---- Founding ---- */

static void on_located(mqrt_locator *locator, int64_t offset)
{
    entry *at = MQRT_OWNER(locator, entry, locator);
    at->start = offset;
    step_done(at->initial_offsets);
}

static void locate(mqrt_initial_offsets *initial_offsets)
{
    mqrt_start_time_confirm(initial_offsets->subscription);
    initial_offsets->pending = initial_offsets->count;
    for (entry *at = initial_offsets->entries;
         at < initial_offsets->entries + initial_offsets->count; at++)
        mqrt_locate_by_policy(&at->locator, at->pq,
                              initial_offsets->subscription->was_missing ? MQRT_NEW_QUEUE
                                                                         : MQRT_NEW_GROUP,
                              -1, on_located);
}

static void commit_entry(mqrt_timer *timer);

/* A broker loses some of a topic's first commits if they come in parallel. */
static void end_entry(entry *at)
{
    for (size_t i = 1; i <= at->followers; i++)
        commit_entry(&at[i].timer);
    step_done(at->initial_offsets);
}

static void on_committed(mqrt_rpc *rpc, mqrt_reply *reply)
{
    entry *at = MQRT_OWNER(rpc, entry, rpc);
    mqrt_pq *pq = at->pq;
    if (reply->code != MQRT_SUCCESS) {
        mqrt_complain(pq->group->core, MQRT_WARN, "%s: cannot commit %s, and will try again: %s",
                      pq->group->name, pq->name.topic, mqrt_reply_explain(reply));
        mqrt_after(pq->group->core, &at->timer, mqrt_backoff(&at->backoff_ms), commit_entry);
        return;
    }
    at->stored = at->start;
    pq->starter.is_first_offset = pq->wanted;
    mqrt_start_log_add(&at->locator, at->start);
    end_entry(at);
}

/* An offset that was found before a reconnection may be another log's, so it is not committed. */
static void commit_entry(mqrt_timer *timer)
{
    entry *at = MQRT_OWNER(timer, entry, timer);
    if (mqrt_locator_is_outdated(&at->locator)) {
        at->stored = MQRT_OFFSET_UNKNOWN;
        end_entry(at);
    } else {
        mqrt_commit_send(&at->rpc, at->pq, at->start, on_committed);
    }
}

static void commit(mqrt_initial_offsets *initial_offsets)
{
    initial_offsets->pending = initial_offsets->count + 1;
    for (entry *at = initial_offsets->entries;
         at < initial_offsets->entries + initial_offsets->count; at++)
        if (at->leads)
            commit_entry(&at->timer);
    step_done(initial_offsets);
}

/* ---- The order of it ---- */

static void report(mqrt_initial_offsets *initial_offsets)
{
    mqrt_subscribed_topic *subscription = initial_offsets->subscription;
    subscription->initial_offsets = NULL;
    /* A queue that came to wait after the asking began may have had another owner meanwhile. */
    for (entry *at = initial_offsets->entries;
         at < initial_offsets->entries + initial_offsets->count; at++)
        if (at->pq->starter.is_in_round)
            mqrt_starter_take_initial_offset(&at->pq->starter, at->stored);
    release(initial_offsets);
    MQRT_EACH (pq, subscription->queues)
        mqrt_starter_take_initial_offset(&pq->starter, MQRT_OFFSET_UNKNOWN);
}

/* A pop moves the group's offset, and a second member's first commit would move it back. So under
 * POP the members take turns, in their order, to store the first offsets. */
static bool is_our_turn(mqrt_subscribed_topic *subscription)
{
    const mqrt_group *group = subscription->group;
    const mqrt_names *members = &group->rebalance.member_list.members;
    int64_t place = 0;
    while (place < (int64_t)members->count && strcmp(members->at[place], group->core->id) != 0)
        place++;
    if (!subscription->found_new_ms)
        subscription->found_new_ms = MQRT_MAX(group->core->now_ms, 1);
    return !group->tuning.broker_assigns || group->core->now_ms + 1 - subscription->found_new_ms >
                                                MQRT_MIN(place, MAX_TURNS) * TURN_MS;
}

static void end_phase(mqrt_initial_offsets *initial_offsets)
{
    mqrt_subscribed_topic *subscription = initial_offsets->subscription;
    bool is_new = initial_offsets->count > 0, is_complete = is_new;
    for (const entry *at = initial_offsets->entries;
         at < initial_offsets->entries + initial_offsets->count; at++) {
        subscription->has_offsets |= at->stored >= 0;
        is_new = is_new && at->stored == MQRT_NO_OFFSET_STORED;
        is_complete = is_complete && at->stored >= 0;
        /* Another member was first, and may have begun to pop while this one was probing. */
        if (initial_offsets->phase == ASKING_AGAIN && at->stored >= 0 &&
            subscription->group->tuning.broker_assigns)
            mqrt_pop_start_limit(at->pq, at->start);
    }
    subscription->has_all_offsets |= is_complete;
    if (!is_new || subscription->has_offsets || subscription->group->tuning.from_first ||
        !is_our_turn(subscription)) {
        report(initial_offsets);
        return;
    }
    static void (*const begin_after[])(mqrt_initial_offsets *) = {
        [ASKING] = locate, [LOCATING] = ask, [ASKING_AGAIN] = commit};
    begin_after[initial_offsets->phase++](initial_offsets);
}

static void on_begin(mqrt_timer *timer)
{
    mqrt_initial_offsets *initial_offsets = MQRT_OWNER(timer, mqrt_initial_offsets, timer);
    MQRT_EACH (pq, initial_offsets->subscription->queues)
        pq->starter.is_in_round = pq->starter.awaits_initial_offsets;
    ask(initial_offsets);
}

void mqrt_initial_offsets_request(mqrt_subscribed_topic *subscription)
{
    if (subscription->initial_offsets)
        return;
    mqrt_pqs pqs = mqrt_rebalance_offer(subscription);
    mqrt_initial_offsets *initial_offsets =
        mqrt_alloc(sizeof *initial_offsets + pqs.count * sizeof(entry));
    initial_offsets->subscription = subscription;
    MQRT_EACH (pq, pqs) {
        entry *at = &initial_offsets->entries[initial_offsets->count++];
        *at = (entry){.initial_offsets = initial_offsets, .pq = pq, .leads = pq->name.id == 0};
        if (!at->leads)
            at[-pq->name.id].followers++;
    }
    free(pqs.at);
    subscription->initial_offsets = initial_offsets;
    mqrt_after(subscription->group->core, &initial_offsets->timer, 0, on_begin);
}
