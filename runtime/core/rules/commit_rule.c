#include "core/rules/commit_rule.h"

int64_t mqrt_commit_point(const mqrt_window *window, const mqrt_list *uncommitted,
                          int64_t read_again_from)
{
    const mqrt_slot *head = mqrt_window_head(window);
    int64_t point = head ? head->sequence : window->end;
    MQRT_LIST_EACH (polled, *uncommitted, mqrt_uncommitted, in_queue)
        point = MQRT_MIN(point, polled->offset);
    return MQRT_MIN(point, read_again_from);
}
