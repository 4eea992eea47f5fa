#include "core/lane.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/retry.h"

enum { KEY_BUCKETS = 256, CACHE_LINE_BYTES = 64, PREFETCH_BYTES = 640 };

static mqrt_pq *pq_of(const mqrt_lane *lane)
{
    return MQRT_OWNER(lane, mqrt_pq, lane);
}

static mqrt_slot *first_of(const mqrt_list *list)
{
    return MQRT_LINKED(list->first, mqrt_slot, in_lane);
}

void mqrt_hold_free(mqrt_hold *hold)
{
    mqrt_list_remove(&hold->in_lane);
    mqrt_list_remove(&hold->in_worker);
    free(hold);
}

void mqrt_lane_clear(mqrt_lane *lane)
{
    mqrt_pq *pq = pq_of(lane);
    MQRT_LIST_EACH (slot, pq->window.slots, mqrt_slot, in_window) {
        if (slot->key && slot->key->last == slot)
            free(slot->key);
        mqrt_window_remove(slot);
    }
    MQRT_LIST_EACH (hold, lane->holds, mqrt_hold, in_lane)
        mqrt_hold_free(hold);
    mqrt_list_remove(&lane->turn);
    mqrt_cancel(pq->group->core, &lane->timer);
    free(lane->keys);
    *lane = (mqrt_lane){.paused = lane->paused,
                        .last_error = lane->last_error,
                        .last_error_offset = lane->last_error_offset};
}

void mqrt_lane_deinit(mqrt_lane *lane)
{
    free(lane->last_error);
}

/* ---- Messages coming and going ---- */

void mqrt_lane_requeue(mqrt_lane *lane, mqrt_slot *slot)
{
    mqrt_slot_set_state(slot, MQRT_SLOT_READY);
    /* A new message belongs at the very end, and any other near the start. */
    const mqrt_slot *last = MQRT_LINKED(lane->ready.last, mqrt_slot, in_lane);
    mqrt_link *next = last && last->place > slot->place ? lane->ready.first : NULL;
    while (next && MQRT_OWNER(next, mqrt_slot, in_lane)->place < slot->place)
        next = next->next;
    mqrt_list_insert(&lane->ready, &slot->in_lane, next);
}

static mqrt_key **find_key(mqrt_lane *lane, uint64_t hash)
{
    if (!lane->keys)
        lane->keys = mqrt_alloc(KEY_BUCKETS * sizeof(mqrt_key *));
    mqrt_key **at = &lane->keys[hash % KEY_BUCKETS];
    while (*at && (*at)->hash != hash)
        at = &(*at)->next;
    return at;
}

/* Keys that share a hash share a chain, which costs them speed and not order. */
void mqrt_lane_set_key(mqrt_lane *lane, mqrt_slot *slot, uint64_t hash)
{
    mqrt_key **at = find_key(lane, hash);
    if (*at) {
        (*at)->last->next_of_key = slot;
        (*at)->followers++;
        lane->stalled += (*at)->stalled;
        mqrt_slot_set_state(slot, MQRT_SLOT_BLOCKED);
    } else {
        *at = MQRT_NEW(mqrt_key);
        (*at)->hash = hash;
        mqrt_lane_requeue(lane, slot);
    }
    slot->key = *at;
    slot->key->last = slot;
}

/* The barrier may start once no message that has a key is ahead of it. */
static void review_barrier(mqrt_lane *lane)
{
    if (!lane->barrier || lane->barrier->state != MQRT_SLOT_BLOCKED)
        return;
    MQRT_LIST_EACH (slot, pq_of(lane)->window.slots, mqrt_slot, in_window) {
        if (slot == lane->barrier)
            break;
        if (slot->key)
            return;
    }
    mqrt_lane_requeue(lane, lane->barrier);
}

void mqrt_lane_set_barrier(mqrt_lane *lane, mqrt_slot *slot)
{
    lane->barrier = slot;
    mqrt_slot_set_state(slot, MQRT_SLOT_BLOCKED);
    review_barrier(lane);
}

uint64_t mqrt_default_key(const mqrt_record *record)
{
    mqrt_str key = mqrt_properties_get(record->properties, "__SHARDINGKEY");
    mqrt_str keys = mqrt_properties_get(record->properties, "KEYS");
    while (key.size == 0 && keys.at)
        key = mqrt_str_split(&keys, ' ');
    return mqrt_str_hash(key);
}

void mqrt_lane_admit(mqrt_lane *lane, mqrt_slot *slot, const mqrt_record *record)
{
    const mqrt_group *group = pq_of(lane)->group;
    if (mqrt_retry_is_unclaimed(pq_of(lane), record))
        mqrt_retry_pass_on(slot, record);
    else if (group->order != MQRT_BY_KEY)
        mqrt_lane_requeue(lane, slot);
    else if (group->tuning.has_key || lane->unkeyed.count || lane->keying || lane->barrier)
        mqrt_list_append(&lane->unkeyed, &slot->in_lane);
    else
        mqrt_lane_set_key(lane, slot, mqrt_default_key(record));
}

void mqrt_lane_stall(mqrt_lane *lane, const mqrt_slot *slot)
{
    if (slot->key && !slot->key->stalled) {
        slot->key->stalled = true;
        lane->stalled += slot->key->followers;
    }
}

static void pass_key_on(mqrt_lane *lane, const mqrt_slot *slot)
{
    mqrt_key *key = slot->key;
    if (key->stalled)
        lane->stalled -= key->followers;
    key->stalled = false;
    if (slot->next_of_key) {
        key->followers--;
        mqrt_lane_requeue(lane, slot->next_of_key);
    } else {
        *find_key(lane, key->hash) = key->next;
        free(key);
    }
}

void mqrt_lane_finish(mqrt_lane *lane, mqrt_slot *slot)
{
    mqrt_group *group = pq_of(lane)->group;
    lane->finished_ms = group->busy_ms = group->core->now_ms;
    lane->reach = MQRT_MAX(lane->reach, slot->place);
    if (slot->key)
        pass_key_on(lane, slot);
    if (slot == lane->barrier)
        lane->barrier = NULL;
    mqrt_window_remove(slot);
    review_barrier(lane);
}

/* ---- What may start ---- */

static void on_timer(mqrt_timer *timer)
{
    mqrt_pq_step(pq_of(MQRT_OWNER(timer, mqrt_lane, timer)));
}

void mqrt_lane_step_soon(mqrt_lane *lane)
{
    mqrt_within(pq_of(lane)->group->core, &lane->timer, 0, on_timer);
}

void mqrt_lane_wait(mqrt_lane *lane, int64_t delay_ms, bool to_retry)
{
    lane->wait_until_ms =
        MQRT_MAX(lane->wait_until_ms, pq_of(lane)->group->core->now_ms + delay_ms);
    lane->waits_to_retry = to_retry;
}

/* Messages before this place may start. A queue that is coming to rest starts only those that the
 * next owner would otherwise have to go back for, repeating what lies between. */
static int64_t limit(const mqrt_lane *lane)
{
    const mqrt_pq *pq = pq_of(lane);
    if (pq->state != MQRT_PQ_RUNNING && pq->state != MQRT_PQ_DRAINING)
        return INT64_MIN;
    if (lane->paused || pq->group->inbox.paused)
        return lane->reach;
    /* What was popped is ours alone until it times out, so it is all seen through. */
    if (pq->state == MQRT_PQ_RUNNING || (pq->popped && !pq->overdue))
        return INT64_MAX;
    return pq->overdue ? INT64_MIN : lane->reach;
}

mqrt_slot *mqrt_lane_next(const mqrt_lane *lane)
{
    mqrt_slot *slot = first_of(&lane->ready);
    return slot && slot->place < limit(lane) ? slot : NULL;
}

void mqrt_lane_prefetch(const mqrt_lane *lane)
{
    const mqrt_slot *next = first_of(&lane->ready);
    if (!next)
        return;
    for (size_t at = 0; at < MQRT_MIN(next->record.size, PREFETCH_BYTES); at += CACHE_LINE_BYTES)
        __builtin_prefetch(next->record.at + at);
    __builtin_prefetch(next->record.at + next->record.size - 1);
    __builtin_prefetch(next->in_lane.next);
}

bool mqrt_lane_wants_keys(const mqrt_lane *lane)
{
    const mqrt_slot *first = first_of(&lane->unkeyed);
    return first && !lane->keying && !lane->barrier &&
           (pq_of(lane)->state == MQRT_PQ_RUNNING || first->place < limit(lane));
}

static bool would_break_order(const mqrt_lane *lane)
{
    const mqrt_pq *pq = pq_of(lane);
    switch (pq->group->order) {
    case MQRT_BY_QUEUE:
        return pq->calls > 0 || pq->window.slots.count > lane->ready.count;
    case MQRT_BY_KEY:
        return pq->calls > lane->jobs; /* The keys of a past generation's calls are not known. */
    default:
        return false;
    }
}

/* Until when a batch that begins with `first` is worth waiting for. */
static int64_t gathered_at_ms(const mqrt_lane *lane, const mqrt_slot *first)
{
    const mqrt_pq *pq = pq_of(lane);
    const mqrt_tuning *tuning = &pq->group->tuning;
    bool can_grow = pq->state == MQRT_PQ_RUNNING && !pq->puller.at_bound;
    return can_grow && lane->ready.count < tuning->batch_size
               ? first->batch->arrived_ms + tuning->batch_wait_ms
               : 0;
}

bool mqrt_lane_can_start(mqrt_lane *lane)
{
    mqrt_pq *pq = pq_of(lane);
    mqrt_core *core = pq->group->core;
    const mqrt_slot *first = mqrt_lane_next(lane);
    if (!first || !mqrt_fence_admits(pq) || would_break_order(lane))
        return false;
    int64_t until_ms = MQRT_MAX(lane->wait_until_ms, gathered_at_ms(lane, first));
    if (until_ms > core->now_ms)
        mqrt_within(core, &lane->timer, until_ms - core->now_ms, on_timer);
    return until_ms <= core->now_ms;
}

void mqrt_lane_review(mqrt_lane *lane)
{
    mqrt_inbox *inbox = &pq_of(lane)->group->inbox;
    if (!mqrt_lane_wants_keys(lane) && !mqrt_lane_can_start(lane)) {
        mqrt_list_remove(&lane->turn);
        return;
    }
    if (!lane->turn.list)
        mqrt_list_append(&inbox->turns, &lane->turn);
    mqrt_inbox_stir(inbox);
}

size_t mqrt_lane_stock(const mqrt_lane *lane)
{
    const size_t *counts = pq_of(lane)->window.counts;
    return counts[MQRT_SLOT_UNKEYED] + counts[MQRT_SLOT_BLOCKED] + counts[MQRT_SLOT_READY] -
           lane->stalled;
}

bool mqrt_lane_is_quiet(const mqrt_lane *lane)
{
    const mqrt_pq *pq = pq_of(lane);
    const mqrt_slot *head = mqrt_window_head(&pq->window);
    if (lane->jobs || pq->window.counts[MQRT_SLOT_RETURNING])
        return false;
    if (!head || head->place >= limit(lane))
        return true;
    /* The head is a gap. A retry may yet close it, but a wait is cut short. */
    int64_t now_ms = pq->group->core->now_ms;
    return head->state == MQRT_SLOT_WAITING || pq->group->inbox.wait_until_ms > now_ms ||
           (lane->wait_until_ms > now_ms && !lane->waits_to_retry);
}
