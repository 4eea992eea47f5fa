#include "core/rules/window.h"
#include "test.h"

enum { SLOTS = 40 };

static void an_empty_window_has_no_head(void)
{
    mqrt_window window = {.end = 7};
    MQRT_CHECK(!mqrt_window_head(&window));
    mqrt_window_check(&window);
}

static void the_end_moves_past_each_message(void)
{
    mqrt_window window = {.end = 3};
    mqrt_slot first = {.sequence = 3}, after_a_gap = {.sequence = 9};
    mqrt_window_add(&window, &first);
    MQRT_CHECK(window.end == 4);
    mqrt_window_add(&window, &after_a_gap);
    MQRT_CHECK(window.end == 10 && window.counts[MQRT_SLOT_UNKEYED] == 2);

    mqrt_window_remove(&window, &after_a_gap);
    MQRT_CHECK(window.end == 10 && mqrt_window_head(&window) == &first);
}

static void the_head_and_the_counts_follow_any_changes(uint64_t *random)
{
    mqrt_window window = {0};
    mqrt_slot slots[SLOTS] = {0};
    bool is_present[SLOTS] = {0};
    size_t added = 0;
    for (int step = 0; step < 10 * SLOTS; step++) {
        size_t index = pick(random, SLOTS), action = pick(random, 3);
        if (action == 0 && added < SLOTS) {
            slots[added].sequence = window.end + (int64_t)pick(random, 3);
            is_present[added] = true;
            mqrt_window_add(&window, &slots[added++]);
        } else if (action == 1 && is_present[index]) {
            mqrt_window_set_state(&window, &slots[index], pick(random, MQRT_SLOT_STATES));
        } else if (is_present[index]) {
            is_present[index] = false;
            mqrt_window_remove(&window, &slots[index]);
        }

        const mqrt_slot *head = NULL;
        size_t counts[MQRT_SLOT_STATES] = {0};
        for (size_t i = added; i-- > 0;) {
            head = is_present[i] ? &slots[i] : head;
            counts[slots[i].state] += is_present[i];
        }
        MQRT_CHECK(mqrt_window_head(&window) == head);
        MQRT_CHECK(memcmp(counts, window.counts, sizeof counts) == 0);
        mqrt_window_check(&window);
    }
}

int main(void)
{
    RUN(an_empty_window_has_no_head);
    RUN(the_end_moves_past_each_message);
    RUN_SEEDS(the_head_and_the_counts_follow_any_changes);
    return 0;
}
