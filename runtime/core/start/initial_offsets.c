#include "core/start/initial_offsets.h"

#include "core/source/pull.h"
#include "core/start/start_log.h"
#include "remoting/locks.h"

/* No topic has this queue, but a broker still locks it. */
enum { LOCK_QUEUE_ID = MQRT_MAX_QUEUES };

typedef struct mqrt_initial_offsets mqrt_initial_offsets;

/* One queue. The entries of a broker are adjacent. The first, the leader, acts for all of them
 * where only one request may be sent. */
typedef struct entry {
    mqrt_initial_offsets *round;
    mqrt_pq *pq;
    size_t followers; /* In a leader: how many more entries its broker has. */
    int64_t stored;
    int64_t start;
    mqrt_locator locator;
    mqrt_resender resender;
} entry;

struct mqrt_initial_offsets {
    mqrt_subscription *subscription;
    enum { SCHEDULED, QUERYING, LOCATING, QUERYING_AGAIN, COMMITTING } phase;
    mqrt_timer timer;
    mqrt_list waiters;
    size_t pending; /* Steps of this phase that have not ended. */
    size_t count;
    entry entries[];
};

#define EACH_ENTRY(at, round)                                                                      \
    for (entry *at = (round)->entries; at < (round)->entries + (round)->count; at++)

static void end_phase(mqrt_initial_offsets *round);

static bool is_leader(const entry *at)
{
    return at->pq->name.id == 0;
}

static entry *entry_of(const mqrt_rpc *rpc)
{
    return MQRT_OWNER(rpc, entry, resender.rpc);
}

static void end_step(mqrt_initial_offsets *round)
{
    if (--round->pending == 0)
        end_phase(round);
}

static void free_round(mqrt_initial_offsets *round)
{
    EACH_ENTRY (at, round) {
        mqrt_resender_cancel(&at->resender);
        mqrt_locator_cancel(&at->locator);
    }
    while (mqrt_list_shift(&round->waiters))
        continue;
    mqrt_cancel(round->subscription->member->env, &round->timer);
    free(round);
}

void mqrt_initial_offsets_cancel(mqrt_subscription *subscription)
{
    if (subscription->initial_offsets)
        free_round(subscription->initial_offsets);
    subscription->initial_offsets = NULL;
}

/* ---- Querying ---- */

/* A replica's offsets may be a minute old, so it cannot show that there is none. */
static void set_stored(entry *at, int64_t stored)
{
    bool is_sure = stored != MQRT_OFFSET_NONE || mqrt_pq_broker(at->pq)->is_master;
    at->stored = is_sure ? stored : MQRT_OFFSET_UNKNOWN;
}

static void on_all_offsets(mqrt_rpc *rpc, mqrt_reply *reply)
{
    entry *leader = entry_of(rpc);
    if (reply->status == MQRT_REPLY_OK) {
        for (size_t i = 0; i <= leader->followers; i++)
            set_stored(leader + i, MQRT_OFFSET_NONE);
        MQRT_EACH (stored, reply->stored_offsets->offsets)
            if ((size_t)stored.queue_id <= leader->followers)
                set_stored(leader + stored.queue_id, stored.offset);
    } else {
        mqrt_log_failure(reply, "%s: cannot tell whether the group is new to %s",
                         leader->pq->member->name, leader->pq->name.topic);
    }
    end_step(leader->round);
}

static void on_offset(mqrt_rpc *rpc, mqrt_reply *reply)
{
    entry *at = entry_of(rpc);
    const mqrt_pq *pq = at->pq;
    if (is_leader(at) && reply->offset->zero_is_ambiguous) {
        mqrt_rpc_stored_offsets(rpc, (mqrt_target){.peer = reply->peer, .broker = pq->name.broker},
                                &(mqrt_stored_offsets_request){pq->member->name, pq->name.topic},
                                on_all_offsets);
        return;
    }
    set_stored(at, mqrt_pq_queried_offset(pq, reply));
    for (size_t i = 1; reply->status != MQRT_REPLY_NONE && i <= at->followers; i++) {
        at->round->pending++;
        mqrt_pq_query_offset(&at[i].resender.rpc, at[i].pq, on_offset);
    }
    end_step(at->round);
}

static void query(mqrt_initial_offsets *round)
{
    round->pending = 1;
    EACH_ENTRY (at, round) {
        at->stored = MQRT_OFFSET_UNKNOWN;
        if (is_leader(at) && mqrt_pq_broker(at->pq)->peer) {
            round->pending++;
            mqrt_pq_query_offset(&at->resender.rpc, at->pq, on_offset);
        }
    }
    end_step(round);
}

/* ---- Reporting ---- */

static int by_queue(const void *pq, const void *at)
{
    return mqrt_queue_compare(&((const mqrt_pq *)pq)->name, &((const entry *)at)->pq->name);
}

static void report(mqrt_initial_offsets *round)
{
    round->subscription->initial_offsets = NULL;
    while (round->waiters.first) {
        mqrt_initial_offset_waiter *waiter =
            MQRT_LINKED(mqrt_list_shift(&round->waiters), mqrt_initial_offset_waiter, link);
        const entry *at =
            bsearch(waiter->pq, round->entries, round->count, sizeof(entry), by_queue);
        /* A late waiter's queue may have had another owner since its broker was asked. */
        waiter->done(waiter, at && !waiter->is_late ? at->stored : MQRT_OFFSET_UNKNOWN);
    }
    free_round(round);
}

/* ---- Locating ---- */

static void on_located(mqrt_locator *locator, int64_t offset)
{
    entry *at = MQRT_OWNER(locator, entry, locator);
    at->start = offset;
    end_step(at->round);
}

static void locate(mqrt_initial_offsets *round)
{
    mqrt_reason reason = round->subscription->was_missing ? MQRT_NEW_QUEUE : MQRT_NEW_GROUP;
    mqrt_start_time_confirm(round->subscription->start_time);
    round->pending = round->count;
    EACH_ENTRY (at, round)
        mqrt_locate_by_policy(&at->locator, at->pq, reason, MQRT_OFFSET_NONE, on_located);
}

static void on_locked(mqrt_rpc *rpc, mqrt_reply *reply)
{
    if (reply->lock->granted.count || reply->status == MQRT_REPLY_REFUSED)
        locate(entry_of(rpc)->round);
    else
        report(entry_of(rpc)->round);
}

/* A pop moves the group's offset, and a second member's first commit would move it back. So under
 * POP only the member that gets this lock stores the initial offsets. The lock is left to expire.
 */
static void lock_and_locate(mqrt_initial_offsets *round)
{
    const mqrt_member *member = round->subscription->member;
    entry *first = round->entries;
    if (!mqrt_member_config(member)->broker_assigns) {
        locate(round);
        return;
    }
    mqrt_queue queue = {first->pq->name.topic, first->pq->name.broker, LOCK_QUEUE_ID};
    mqrt_lock_request request = {
        member->retry_topic, member->client->id, {.at = &queue, .count = 1}};
    mqrt_rpc_lock(&first->resender.rpc, mqrt_pq_target(first->pq), &request, on_locked);
}

/* ---- Committing ---- */

static void commit_entry(mqrt_resender *resender);

/* A broker loses some of a topic's first commits if they come in parallel, so the leader's goes
 * alone. */
static void end_commit(entry *at)
{
    for (size_t i = 1; i <= at->followers; i++)
        commit_entry(&at[i].resender);
    end_step(at->round);
}

static void on_committed(mqrt_rpc *rpc, mqrt_reply *reply)
{
    entry *at = entry_of(rpc);
    mqrt_pq *pq = at->pq;
    if (reply->status == MQRT_REPLY_NO_TOPIC) {
        at->stored = MQRT_OFFSET_UNKNOWN;
        end_commit(at);
        return;
    }
    if (reply->status != MQRT_REPLY_OK) {
        mqrt_resend_failed(&at->resender, reply, commit_entry, "%s: cannot commit %s",
                           pq->member->name, pq->name.topic);
        return;
    }
    at->stored = at->start;
    pq->own.has_initial_offset = pq->is_assigned;
    mqrt_start_log_add(&at->locator, at->start);
    end_commit(at);
}

/* An offset that was found before a reconnection may be from another log, so it is not stored. */
static void commit_entry(mqrt_resender *resender)
{
    entry *at = MQRT_OWNER(resender, entry, resender);
    if (mqrt_locator_is_outdated(&at->locator)) {
        at->stored = MQRT_OFFSET_UNKNOWN;
        end_commit(at);
    } else {
        mqrt_pq_send_commit(&resender->rpc, at->pq, at->start, on_committed);
    }
}

static void commit(mqrt_initial_offsets *round)
{
    round->pending = round->count + 1;
    EACH_ENTRY (at, round)
        if (is_leader(at))
            commit_entry(&at->resender);
    end_step(round);
}

/* ---- The order of the phases ---- */

static void begin_next_phase(mqrt_initial_offsets *round)
{
    static void (*const begin[])(mqrt_initial_offsets *) = {[QUERYING] = query,
                                                            [LOCATING] = lock_and_locate,
                                                            [QUERYING_AGAIN] = query,
                                                            [COMMITTING] = commit};
    begin[++round->phase](round);
}

static void end_phase(mqrt_initial_offsets *round)
{
    mqrt_subscription *subscription = round->subscription;
    const mqrt_group_config *config = mqrt_member_config(subscription->member);
    bool is_new = round->count > 0, is_complete = is_new;
    EACH_ENTRY (at, round) {
        subscription->has_offsets |= at->stored >= 0;
        is_new = is_new && at->stored == MQRT_OFFSET_NONE;
        is_complete = is_complete && at->stored >= 0;
        /* Another member was first, and may have begun to pop while this one was probing. */
        if (round->phase == QUERYING_AGAIN && at->stored >= 0 && config->broker_assigns)
            mqrt_pq_limit_pop(at->pq, at->start);
    }
    subscription->has_all_offsets |= is_complete;
    if (is_new && !subscription->has_offsets && !config->from_first)
        begin_next_phase(round);
    else
        report(round);
}

static void on_begin(mqrt_timer *timer)
{
    begin_next_phase(MQRT_OWNER(timer, mqrt_initial_offsets, timer));
}

static mqrt_initial_offsets *new_round(mqrt_subscription *subscription)
{
    mqrt_pqs pqs = mqrt_pqs_in_route(subscription, &mqrt_pull_source);
    mqrt_initial_offsets *round = mqrt_alloc(sizeof *round + pqs.count * sizeof(entry));
    round->subscription = subscription;
    MQRT_EACH (pq, pqs) {
        entry *at = &round->entries[round->count++];
        *at = (entry){.round = round, .pq = pq};
        if (!is_leader(at))
            at[-pq->name.id].followers++;
    }
    free(pqs.at);
    mqrt_after(subscription->member->env, &round->timer, 0, on_begin);
    return round;
}

void mqrt_initial_offsets_await(mqrt_initial_offset_waiter *waiter)
{
    mqrt_subscription *subscription = waiter->pq->subscription;
    if (!subscription->initial_offsets)
        subscription->initial_offsets = new_round(subscription);
    waiter->is_late = subscription->initial_offsets->phase != SCHEDULED;
    mqrt_list_append(&subscription->initial_offsets->waiters, &waiter->link);
}
