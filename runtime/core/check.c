#include "core/group.h"
#include "core/process_queue.h"

static void check_window(const mqrt_window *window)
{
    size_t counts[MQRT_SLOT_STATES] = {0};
    MQRT_LIST_EACH (slot, window->slots, mqrt_slot, in_window)
        counts[slot->state]++;
    MQRT_CHECK(memcmp(counts, window->counts, sizeof counts) == 0);
}

void mqrt_core_check(const mqrt_core *core)
{
    MQRT_EACH (group, core->groups)
        MQRT_LIST_EACH (pq, group->held, mqrt_pq, held)
            check_window(&pq->window);
}
