/* A consumer group, and the core that holds the groups. This layer owns the parts below it, and
 * passes events between them. */
#ifndef MQRT_CORE_GROUP_GROUP_H
#define MQRT_CORE_GROUP_GROUP_H

#include "core/dispatch/dispatcher.h"
#include "core/offsets/committer.h"
#include "core/rebalance/rebalance.h"
#include "core/retry/failures.h"

struct mqrt_core {
    mqrt_process process;
    MQRT_VEC(mqrt_group *) groups;
    size_t buffer_bytes;
    int64_t started_ms, started_epoch_ms;
    bool has_finished, has_stopped; /* These have been announced. */

    /* See mqrt_core_note_reload. */
    char *reload_kind, *reload_why;
    int64_t reload_noted_ms;
};

struct mqrt_group {
    mqrt_core *core;
    mqrt_member member;
    mqrt_rebalance rebalance;
    mqrt_dispatcher dispatcher;
    mqrt_commit_round commit_round;
    mqrt_failures failures;

    /* These belong to progress.c. */
    mqrt_timer progress_timer;
    int64_t tracing_until_ms;
};

static inline mqrt_group *mqrt_group_of(const mqrt_member *member)
{
    return MQRT_OWNER(member, mqrt_group, member);
}

/* Adds a group to the core. */
mqrt_group *mqrt_group_add(mqrt_core *core, const mqrt_group_options *options);
void mqrt_group_reconfigure(mqrt_group *group, const mqrt_group_options *options);
void mqrt_group_start(mqrt_group *group);

/* Freeing has two steps, because the first can still set timers and mark queues. */
void mqrt_group_abort(mqrt_group *group);
void mqrt_group_free(mqrt_group *group);

#endif
