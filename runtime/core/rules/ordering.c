#include "core/rules/ordering.h"

enum { KEY_BUCKETS = 256 };

static mqrt_slot *slot_of(const mqrt_link *link)
{
    return MQRT_LINKED(link, mqrt_slot, in_ordering);
}

void mqrt_ordering_init(mqrt_ordering *ordering, mqrt_window *window, mqrt_order order)
{
    *ordering = (mqrt_ordering){.window = window, .order = order};
}

void mqrt_ordering_deinit(mqrt_ordering *ordering)
{
    for (size_t i = 0; ordering->keys && i < KEY_BUCKETS; i++) {
        for (mqrt_key *key = ordering->keys[i], *next; key; key = next) {
            next = key->next;
            free(key);
        }
    }
    free(ordering->keys);
}

void mqrt_ordering_set_ready(mqrt_ordering *ordering, mqrt_slot *slot)
{
    mqrt_ordering_set_state(ordering, slot, MQRT_SLOT_READY);
    /* A new message belongs at the end, and any other near the start. */
    const mqrt_slot *last = slot_of(ordering->ready.last);
    mqrt_link *next = last && last->sequence > slot->sequence ? ordering->ready.first : NULL;
    while (next && slot_of(next)->sequence < slot->sequence)
        next = next->next;
    mqrt_list_insert(&ordering->ready, &slot->in_ordering, next);
}

/* ---- Keys ---- */

static mqrt_key **find_key(mqrt_ordering *ordering, uint64_t hash)
{
    if (!ordering->keys)
        ordering->keys = mqrt_alloc(KEY_BUCKETS * sizeof(mqrt_key *));
    mqrt_key **at = &ordering->keys[hash % KEY_BUCKETS];
    while (*at && (*at)->hash != hash)
        at = &(*at)->next;
    return at;
}

bool mqrt_ordering_has_pending_keys(const mqrt_ordering *ordering)
{
    return ordering->unkeyed.count || ordering->is_keying || ordering->barrier;
}

void mqrt_ordering_await_key(mqrt_ordering *ordering, mqrt_slot *slot)
{
    mqrt_ordering_set_state(ordering, slot, MQRT_SLOT_UNKEYED);
    mqrt_list_append(&ordering->unkeyed, &slot->in_ordering);
}

/* Two keys with the same hash are treated as one. That is slower, but keeps the order. */
void mqrt_ordering_set_key(mqrt_ordering *ordering, mqrt_slot *slot, uint64_t hash)
{
    mqrt_key **at = find_key(ordering, hash);
    if (*at) {
        (*at)->last->next_of_key = slot;
        (*at)->followers++;
        ordering->stalled += (*at)->stalled;
        mqrt_ordering_set_state(ordering, slot, MQRT_SLOT_BLOCKED);
    } else {
        *at = MQRT_NEW(mqrt_key);
        (*at)->hash = hash;
        mqrt_ordering_set_ready(ordering, slot);
    }
    slot->key = *at;
    slot->key->last = slot;
}

/* The barrier may start once no message with a key is before it. */
static void release_barrier(mqrt_ordering *ordering)
{
    if (!ordering->barrier || ordering->barrier->state != MQRT_SLOT_BLOCKED)
        return;
    MQRT_LIST_EACH (slot, ordering->window->slots, mqrt_slot, in_window) {
        if (slot == ordering->barrier)
            break;
        if (slot->key)
            return;
    }
    mqrt_ordering_set_ready(ordering, ordering->barrier);
}

void mqrt_ordering_set_barrier(mqrt_ordering *ordering, mqrt_slot *slot)
{
    ordering->barrier = slot;
    mqrt_ordering_set_state(ordering, slot, MQRT_SLOT_BLOCKED);
    release_barrier(ordering);
}

mqrt_slot *mqrt_ordering_next_unkeyed(const mqrt_ordering *ordering)
{
    return ordering->is_keying || ordering->barrier ? NULL : slot_of(ordering->unkeyed.first);
}

size_t mqrt_ordering_begin_keys(mqrt_ordering *ordering, mqrt_slot **slots, size_t most)
{
    if (ordering->slow_keys) {
        ordering->slow_keys--;
        most = 1;
    }
    ordering->is_keying = true;
    size_t count = 0;
    while (ordering->unkeyed.first && count < most)
        slots[count++] = slot_of(mqrt_list_shift(&ordering->unkeyed));
    return count;
}

void mqrt_ordering_end_keys(mqrt_ordering *ordering, mqrt_slot *const *slots, size_t count,
                            bool timed_out)
{
    ordering->is_keying = false;
    if (timed_out && count > 1)
        ordering->slow_keys = count;
    while (count > 0 && slots[--count]->state == MQRT_SLOT_UNKEYED)
        mqrt_list_insert(&ordering->unkeyed, &slots[count]->in_ordering, ordering->unkeyed.first);
}

/* ---- Running and finishing ---- */

bool mqrt_ordering_allows_job(const mqrt_ordering *ordering, size_t jobs, size_t stale_jobs)
{
    switch (ordering->order) {
    case MQRT_BY_QUEUE:
        return jobs + stale_jobs == 0 && ordering->window->slots.count == ordering->ready.count;
    case MQRT_BY_KEY:
        return stale_jobs == 0; /* The keys of their messages are no longer known. */
    default:
        return true;
    }
}

void mqrt_ordering_stall(mqrt_ordering *ordering, const mqrt_slot *slot)
{
    if (slot->key && !slot->key->stalled) {
        slot->key->stalled = true;
        ordering->stalled += slot->key->followers;
    }
}

static void release_key(mqrt_ordering *ordering, const mqrt_slot *slot)
{
    mqrt_key *key = slot->key;
    if (key->stalled)
        ordering->stalled -= key->followers;
    key->stalled = false;
    if (slot->next_of_key) {
        key->followers--;
        mqrt_ordering_set_ready(ordering, slot->next_of_key);
    } else {
        *find_key(ordering, key->hash) = key->next;
        free(key);
    }
}

void mqrt_ordering_finish(mqrt_ordering *ordering, mqrt_slot *slot)
{
    ordering->furthest_finished = MQRT_MAX(ordering->furthest_finished, slot->sequence);
    mqrt_list_remove(&slot->in_ordering);
    if (slot->key)
        release_key(ordering, slot);
    if (slot == ordering->barrier)
        ordering->barrier = NULL;
    mqrt_window_remove(ordering->window, slot);
    release_barrier(ordering);
}

/* ---- The self-check ---- */

/* Returns how many stalled followers the key has. */
static size_t check_key(const mqrt_slot *first)
{
    const mqrt_slot *last = first;
    size_t followers = 0;
    for (; last->next_of_key; followers++) {
        last = last->next_of_key;
        MQRT_CHECK(last->key == first->key && last->state == MQRT_SLOT_BLOCKED);
    }
    MQRT_CHECK(first->key->last == last && first->key->followers == followers);
    return first->key->stalled ? followers : 0;
}

void mqrt_ordering_check(const mqrt_ordering *ordering)
{
    const mqrt_link *next_ready = ordering->ready.first;
    size_t stalled = 0, unkeyed = 0;
    MQRT_LIST_EACH (slot, ordering->window->slots, mqrt_slot, in_window) {
        if (slot->state == MQRT_SLOT_READY) {
            MQRT_CHECK(next_ready == &slot->in_ordering);
            next_ready = next_ready->next;
        } else if (slot->in_ordering.list) {
            MQRT_CHECK(slot->state == MQRT_SLOT_UNKEYED);
            unkeyed++;
        } else if (slot->state == MQRT_SLOT_UNKEYED) {
            MQRT_CHECK(ordering->is_keying);
        }
        if (slot->key && slot->state != MQRT_SLOT_BLOCKED)
            stalled += check_key(slot);
    }
    MQRT_CHECK(!next_ready && unkeyed == ordering->unkeyed.count && stalled == ordering->stalled);
}
