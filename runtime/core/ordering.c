#include "core/ordering.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/retry.h"

enum { KEY_BUCKETS = 256, CACHE_LINE_BYTES = 64, PREFETCH_BYTES = 640 };

static mqrt_pq *pq_of(const mqrt_ordering *ordering)
{
    return MQRT_OWNER(ordering, mqrt_pq, ordering);
}

static mqrt_slot *first_of(const mqrt_list *list)
{
    return MQRT_LINKED(list->first, mqrt_slot, in_ordering);
}

void mqrt_uncommitted_free(mqrt_uncommitted *hold)
{
    mqrt_list_remove(&hold->in_ordering);
    mqrt_list_remove(&hold->in_worker);
    free(hold);
}

void mqrt_ordering_clear(mqrt_ordering *ordering)
{
    mqrt_pq *pq = pq_of(ordering);
    MQRT_LIST_EACH (slot, pq->window.slots, mqrt_slot, in_window) {
        if (slot->key && slot->key->last == slot)
            free(slot->key);
        mqrt_window_remove(slot);
    }
    MQRT_LIST_EACH (hold, ordering->uncommitted, mqrt_uncommitted, in_ordering)
        mqrt_uncommitted_free(hold);
    mqrt_list_remove(&ordering->turn);
    mqrt_cancel(pq->group->core, &ordering->timer);
    free(ordering->keys);
    *ordering = (mqrt_ordering){.paused = ordering->paused,
                                .last_error = ordering->last_error,
                                .last_error_offset = ordering->last_error_offset};
}

void mqrt_ordering_deinit(mqrt_ordering *ordering)
{
    free(ordering->last_error);
}

/* ---- Messages coming and going ---- */

void mqrt_ordering_requeue(mqrt_ordering *ordering, mqrt_slot *slot)
{
    mqrt_slot_set_state(slot, MQRT_SLOT_READY);
    /* A new message belongs at the very end, and any other near the start. */
    const mqrt_slot *last = MQRT_LINKED(ordering->ready.last, mqrt_slot, in_ordering);
    mqrt_link *next = last && last->place > slot->place ? ordering->ready.first : NULL;
    while (next && MQRT_OWNER(next, mqrt_slot, in_ordering)->place < slot->place)
        next = next->next;
    mqrt_list_insert(&ordering->ready, &slot->in_ordering, next);
}

static mqrt_key **find_key(mqrt_ordering *ordering, uint64_t hash)
{
    if (!ordering->keys)
        ordering->keys = mqrt_alloc(KEY_BUCKETS * sizeof(mqrt_key *));
    mqrt_key **at = &ordering->keys[hash % KEY_BUCKETS];
    while (*at && (*at)->hash != hash)
        at = &(*at)->next;
    return at;
}

/* Keys that share a hash share a chain, which costs them speed and not order. */
void mqrt_ordering_set_key(mqrt_ordering *ordering, mqrt_slot *slot, uint64_t hash)
{
    mqrt_key **at = find_key(ordering, hash);
    if (*at) {
        (*at)->last->next_of_key = slot;
        (*at)->followers++;
        ordering->stalled += (*at)->stalled;
        mqrt_slot_set_state(slot, MQRT_SLOT_BLOCKED);
    } else {
        *at = MQRT_NEW(mqrt_key);
        (*at)->hash = hash;
        mqrt_ordering_requeue(ordering, slot);
    }
    slot->key = *at;
    slot->key->last = slot;
}

/* The barrier may start once no message that has a key is ahead of it. */
static void release_barrier(mqrt_ordering *ordering)
{
    if (!ordering->barrier || ordering->barrier->state != MQRT_SLOT_BLOCKED)
        return;
    MQRT_LIST_EACH (slot, pq_of(ordering)->window.slots, mqrt_slot, in_window) {
        if (slot == ordering->barrier)
            break;
        if (slot->key)
            return;
    }
    mqrt_ordering_requeue(ordering, ordering->barrier);
}

void mqrt_ordering_set_barrier(mqrt_ordering *ordering, mqrt_slot *slot)
{
    ordering->barrier = slot;
    mqrt_slot_set_state(slot, MQRT_SLOT_BLOCKED);
    release_barrier(ordering);
}

uint64_t mqrt_default_key(const mqrt_record *record)
{
    mqrt_str key = mqrt_properties_get(record->properties, "__SHARDINGKEY");
    mqrt_str keys = mqrt_properties_get(record->properties, "KEYS");
    while (key.size == 0 && keys.at)
        key = mqrt_str_split(&keys, ' ');
    return mqrt_str_hash(key);
}

void mqrt_ordering_admit(mqrt_ordering *ordering, mqrt_slot *slot, const mqrt_record *record)
{
    const mqrt_group *group = pq_of(ordering)->group;
    if (mqrt_retry_is_unclaimed(pq_of(ordering), record))
        mqrt_retry_pass_on(slot, record);
    else if (group->order != MQRT_BY_KEY)
        mqrt_ordering_requeue(ordering, slot);
    else if (group->tuning.has_key || ordering->unkeyed.count || ordering->keying ||
             ordering->barrier)
        mqrt_list_append(&ordering->unkeyed, &slot->in_ordering);
    else
        mqrt_ordering_set_key(ordering, slot, mqrt_default_key(record));
}

void mqrt_ordering_stall(mqrt_ordering *ordering, const mqrt_slot *slot)
{
    if (slot->key && !slot->key->stalled) {
        slot->key->stalled = true;
        ordering->stalled += slot->key->followers;
    }
}

static void pass_key_on(mqrt_ordering *ordering, const mqrt_slot *slot)
{
    mqrt_key *key = slot->key;
    if (key->stalled)
        ordering->stalled -= key->followers;
    key->stalled = false;
    if (slot->next_of_key) {
        key->followers--;
        mqrt_ordering_requeue(ordering, slot->next_of_key);
    } else {
        *find_key(ordering, key->hash) = key->next;
        free(key);
    }
}

void mqrt_ordering_finish(mqrt_ordering *ordering, mqrt_slot *slot)
{
    mqrt_group *group = pq_of(ordering)->group;
    ordering->finished_ms = group->busy_ms = group->core->now_ms;
    ordering->reach = MQRT_MAX(ordering->reach, slot->place);
    if (slot->key)
        pass_key_on(ordering, slot);
    if (slot == ordering->barrier)
        ordering->barrier = NULL;
    mqrt_window_remove(slot);
    release_barrier(ordering);
}

/* ---- What may start ---- */

static void on_timer(mqrt_timer *timer)
{
    mqrt_pq_step(pq_of(MQRT_OWNER(timer, mqrt_ordering, timer)));
}

void mqrt_ordering_step_soon(mqrt_ordering *ordering)
{
    mqrt_within(pq_of(ordering)->group->core, &ordering->timer, 0, on_timer);
}

void mqrt_ordering_wait(mqrt_ordering *ordering, int64_t delay_ms, bool to_retry)
{
    ordering->wait_until_ms =
        MQRT_MAX(ordering->wait_until_ms, pq_of(ordering)->group->core->now_ms + delay_ms);
    ordering->waits_to_retry = to_retry;
}

/* Messages before this place may start. A queue that is coming to rest starts only those that the
 * next owner would otherwise have to go back for, repeating what lies between. */
static int64_t limit(const mqrt_ordering *ordering)
{
    const mqrt_pq *pq = pq_of(ordering);
    if (pq->state != MQRT_PQ_RUNNING && pq->state != MQRT_PQ_DRAINING)
        return INT64_MIN;
    if (ordering->paused || pq->group->dispatcher.paused)
        return ordering->reach;
    /* What was popped is ours alone until it times out, so it is all seen through. */
    if (pq->state == MQRT_PQ_RUNNING || (pq->popped && !pq->overdue))
        return INT64_MAX;
    return pq->overdue ? INT64_MIN : ordering->reach;
}

mqrt_slot *mqrt_ordering_next(const mqrt_ordering *ordering)
{
    mqrt_slot *slot = first_of(&ordering->ready);
    return slot && slot->place < limit(ordering) ? slot : NULL;
}

void mqrt_ordering_prefetch(const mqrt_ordering *ordering)
{
    const mqrt_slot *next = first_of(&ordering->ready);
    if (!next)
        return;
    for (size_t at = 0; at < MQRT_MIN(next->record.size, PREFETCH_BYTES); at += CACHE_LINE_BYTES)
        __builtin_prefetch(next->record.at + at);
    __builtin_prefetch(next->record.at + next->record.size - 1);
    __builtin_prefetch(next->in_ordering.next);
}

bool mqrt_ordering_wants_keys(const mqrt_ordering *ordering)
{
    const mqrt_slot *first = first_of(&ordering->unkeyed);
    return first && !ordering->keying && !ordering->barrier &&
           (pq_of(ordering)->state == MQRT_PQ_RUNNING || first->place < limit(ordering));
}

static bool would_break_order(const mqrt_ordering *ordering)
{
    const mqrt_pq *pq = pq_of(ordering);
    switch (pq->group->order) {
    case MQRT_BY_QUEUE:
        return pq->calls > 0 || pq->window.slots.count > ordering->ready.count;
    case MQRT_BY_KEY:
        return pq->calls >
               ordering->jobs; /* The keys of a past generation's calls are not known. */
    default:
        return false;
    }
}

/* Until when a batch that begins with `first` is worth waiting for. */
static int64_t gathered_at_ms(const mqrt_ordering *ordering, const mqrt_slot *first)
{
    const mqrt_pq *pq = pq_of(ordering);
    const mqrt_tuning *tuning = &pq->group->tuning;
    bool can_grow = pq->state == MQRT_PQ_RUNNING && !pq->fetcher.at_bound;
    return can_grow && ordering->ready.count < tuning->batch_size
               ? first->batch->arrived_ms + tuning->batch_wait_ms
               : 0;
}

bool mqrt_ordering_can_start(mqrt_ordering *ordering)
{
    mqrt_pq *pq = pq_of(ordering);
    mqrt_core *core = pq->group->core;
    const mqrt_slot *first = mqrt_ordering_next(ordering);
    if (!first || !mqrt_lock_is_held(pq) || would_break_order(ordering))
        return false;
    int64_t until_ms = MQRT_MAX(ordering->wait_until_ms, gathered_at_ms(ordering, first));
    if (until_ms > core->now_ms)
        mqrt_within(core, &ordering->timer, until_ms - core->now_ms, on_timer);
    return until_ms <= core->now_ms;
}

void mqrt_dispatcher_offer(mqrt_ordering *ordering)
{
    mqrt_dispatcher *dispatcher = &pq_of(ordering)->group->dispatcher;
    if (!mqrt_ordering_wants_keys(ordering) && !mqrt_ordering_can_start(ordering)) {
        mqrt_list_remove(&ordering->turn);
        return;
    }
    if (!ordering->turn.list)
        mqrt_list_append(&dispatcher->turns, &ordering->turn);
    mqrt_dispatcher_mark_ready(dispatcher);
}

size_t mqrt_ordering_backlog(const mqrt_ordering *ordering)
{
    const size_t *counts = pq_of(ordering)->window.counts;
    return counts[MQRT_SLOT_UNKEYED] + counts[MQRT_SLOT_BLOCKED] + counts[MQRT_SLOT_READY] -
           ordering->stalled;
}

bool mqrt_ordering_is_quiet(const mqrt_ordering *ordering)
{
    const mqrt_pq *pq = pq_of(ordering);
    const mqrt_slot *head = mqrt_window_head(&pq->window);
    if (ordering->jobs || pq->window.counts[MQRT_SLOT_RETURNING])
        return false;
    if (!head || head->place >= limit(ordering))
        return true;
    /* The head is a gap. A retry may yet close it, but a wait is cut short. */
    int64_t now_ms = pq->group->core->now_ms;
    return head->state == MQRT_SLOT_WAITING || pq->group->dispatcher.wait_until_ms > now_ms ||
           (ordering->wait_until_ms > now_ms && !ordering->waits_to_retry);
}
