#include "core/rules/ordering.h"
#include "test.h"

enum { SLOTS = 40, KEYS = 5, UNKNOWN_KEY = -1 };

/* A window of `count` unkeyed messages, whose sequences are their indexes. */
typedef struct queue {
    mqrt_window window;
    mqrt_ordering ordering;
    mqrt_slot slots[SLOTS];
} queue;

static mqrt_ordering *fill(queue *q, mqrt_order order, size_t count)
{
    *q = (queue){0};
    mqrt_ordering_init(&q->ordering, &q->window, order);
    for (size_t i = 0; i < count; i++) {
        q->slots[i].sequence = (int64_t)i;
        mqrt_window_add(&q->window, &q->slots[i]);
        if (order == MQRT_BY_KEY)
            mqrt_ordering_await_key(&q->ordering, &q->slots[i]);
        else
            mqrt_ordering_set_ready(&q->ordering, &q->slots[i]);
    }
    return &q->ordering;
}

static mqrt_slot *start_next(mqrt_ordering *ordering)
{
    mqrt_slot *slot = mqrt_ordering_next(ordering, INT64_MAX);
    if (slot)
        mqrt_ordering_set_state(ordering, slot, MQRT_SLOT_RUNNING);
    return slot;
}

/* Runs one job of keys, as the dispatcher does. */
static void compute_keys(mqrt_ordering *ordering, const int *keys, size_t most)
{
    mqrt_slot *slots[SLOTS];
    size_t count = mqrt_ordering_begin_keys(ordering, slots, most);
    for (size_t i = 0; i < count; i++) {
        int key = keys[slots[i]->sequence];
        if (key == UNKNOWN_KEY) {
            mqrt_ordering_set_barrier(ordering, slots[i]);
            break;
        }
        /* These hashes share a bucket. */
        mqrt_ordering_set_key(ordering, slots[i], (uint64_t)key << 32);
    }
    mqrt_ordering_end_keys(ordering, slots, count, false);
}

static void a_message_that_runs_again_goes_before_later_ones(void)
{
    queue q;
    mqrt_ordering *ordering = fill(&q, MQRT_UNORDERED, 3);
    MQRT_CHECK(start_next(ordering) == &q.slots[0] && start_next(ordering) == &q.slots[1]);
    MQRT_CHECK(mqrt_ordering_allows_job(ordering, 2, 1));
    mqrt_ordering_set_ready(ordering, &q.slots[1]);
    MQRT_CHECK(mqrt_ordering_next(ordering, 2) == &q.slots[1] && !mqrt_ordering_next(ordering, 1));
    mqrt_ordering_deinit(ordering);
}

static void queue_order_allows_one_job_and_waits_for_a_failed_message(void)
{
    queue q;
    mqrt_ordering *ordering = fill(&q, MQRT_BY_QUEUE, 2);
    MQRT_CHECK(mqrt_ordering_allows_job(ordering, 0, 0) &&
               !mqrt_ordering_allows_job(ordering, 0, 1));
    mqrt_slot *first = start_next(ordering);
    MQRT_CHECK(!mqrt_ordering_allows_job(ordering, 1, 0));
    mqrt_ordering_set_state(ordering, first, MQRT_SLOT_RETURNING);
    MQRT_CHECK(!mqrt_ordering_allows_job(ordering, 0, 0));
    mqrt_ordering_finish(ordering, first);
    MQRT_CHECK(mqrt_ordering_allows_job(ordering, 0, 0));
    mqrt_ordering_deinit(ordering);
}

static void a_stalled_key_is_no_backlog_and_blocks_no_other_key(void)
{
    queue q;
    mqrt_ordering *ordering = fill(&q, MQRT_BY_KEY, 4);
    compute_keys(ordering, (const int[]){1, 1, 1, 2}, SLOTS);
    MQRT_CHECK(mqrt_ordering_allows_job(ordering, 1, 0) &&
               !mqrt_ordering_allows_job(ordering, 0, 1));
    mqrt_slot *first = start_next(ordering);
    mqrt_ordering_set_state(ordering, first, MQRT_SLOT_RETRYING);
    mqrt_ordering_stall(ordering, first);
    MQRT_CHECK(mqrt_ordering_backlog(ordering) == 1);
    MQRT_CHECK(start_next(ordering) == &q.slots[3] && !start_next(ordering));

    mqrt_ordering_finish(ordering, first);
    MQRT_CHECK(mqrt_ordering_backlog(ordering) == 2 && start_next(ordering) == &q.slots[1]);
    mqrt_ordering_deinit(ordering);
}

static void after_a_timeout_each_message_gets_its_own_job_of_keys(void)
{
    queue q;
    mqrt_slot *slots[SLOTS];
    mqrt_ordering *ordering = fill(&q, MQRT_BY_KEY, 5);
    MQRT_CHECK(mqrt_ordering_begin_keys(ordering, slots, 2) == 2 &&
               !mqrt_ordering_next_unkeyed(ordering));
    mqrt_ordering_end_keys(ordering, slots, 2, true);
    for (size_t i = 0; i < 2; i++) {
        MQRT_CHECK(mqrt_ordering_next_unkeyed(ordering) == &q.slots[i]);
        compute_keys(ordering, (const int[]){1, 2, 3, 4, 5}, SLOTS);
    }
    MQRT_CHECK(mqrt_ordering_begin_keys(ordering, slots, SLOTS) == 3);
    mqrt_ordering_deinit(ordering);
}

/* No message starts while an earlier one that may have its key is unfinished, and all finish. */
static void key_order_holds_through_failures_and_unknown_keys(uint64_t *random)
{
    queue q;
    mqrt_ordering *ordering = fill(&q, MQRT_BY_KEY, SLOTS);
    int keys[SLOTS];
    bool is_finished[SLOTS] = {0};
    for (size_t i = 0; i < SLOTS; i++)
        keys[i] = pick(random, 10) ? (int)pick(random, KEYS) : UNKNOWN_KEY;

    for (int step = 0; q.window.slots.count > 0; step++) {
        MQRT_CHECK(step < 100000);
        size_t action = pick(random, 6), index = pick(random, SLOTS);
        mqrt_slot *slot = &q.slots[index];
        bool is_running = !is_finished[index] && slot->state == MQRT_SLOT_RUNNING;
        if (action == 0 && mqrt_ordering_next_unkeyed(ordering)) {
            compute_keys(ordering, keys, 1 + pick(random, 8));
        } else if (action == 1 && (slot = start_next(ordering))) {
            int key = keys[slot->sequence];
            for (int64_t i = 0; i < slot->sequence; i++)
                MQRT_CHECK(is_finished[i] ||
                           (keys[i] != key && keys[i] != UNKNOWN_KEY && key != UNKNOWN_KEY));
        } else if (action == 2 && is_running) {
            mqrt_ordering_set_state(ordering, slot, MQRT_SLOT_RETRYING);
            mqrt_ordering_stall(ordering, slot);
        } else if (action == 3 && slot->state == MQRT_SLOT_RETRYING) {
            mqrt_ordering_set_ready(ordering, slot);
        } else if (action > 3 && is_running) {
            is_finished[index] = true;
            mqrt_ordering_finish(ordering, slot);
        } else {
            continue;
        }
        mqrt_ordering_check(ordering);
    }
    MQRT_CHECK(ordering->furthest_finished == SLOTS - 1 && mqrt_ordering_backlog(ordering) == 0);
    mqrt_ordering_deinit(ordering);
}

int main(void)
{
    RUN(a_message_that_runs_again_goes_before_later_ones);
    RUN(queue_order_allows_one_job_and_waits_for_a_failed_message);
    RUN(a_stalled_key_is_no_backlog_and_blocks_no_other_key);
    RUN(after_a_timeout_each_message_gets_its_own_job_of_keys);
    RUN_SEEDS(key_order_holds_through_failures_and_unknown_keys);
    return 0;
}
