/* Locks on queues, which expire. The owner is a client id, not a connection. The broker checks no
 * name, and pulls and commits ignore the locks. */
#include "sandbox/broker/state.h"

#define LEASE_US (60 * SB_SECOND)

typedef struct lock {
    mqrt_str name; /* The queue, in JSON. */
    char *holder;  /* NULL once unlocked. */
    int64_t renewed_us;
} lock;

static const char *holder_of(const sb_group *group, const lock *lease)
{
    return lease && sb_now(group->node) - lease->renewed_us <= LEASE_US ? lease->holder : NULL;
}

const char *sb_lock_holder(const sb_group *group, const mqrt_queue *queue)
{
    if (!group)
        return NULL;
    mqrt_buf name = {0};
    mqrt_queue_write(&name, queue);
    const char *holder = holder_of(group, sb_map_get(&group->locks, mqrt_buf_str(&name)));
    mqrt_buf_deinit(&name);
    return holder;
}

bool sb_locks_any(const sb_group *group)
{
    SB_EACH (lease, group->locks, lock)
        if (holder_of(group, lease))
            return true;
    return false;
}

void sb_locks_clear(sb_group *group)
{
    SB_EACH (lease, group->locks, lock)
        free(lease->holder);
    sb_map_clear(&group->locks);
}

/* The queue's lock, or NULL if another client holds it. */
static lock *find_available(sb_group *group, const mqrt_queue *queue, const char *client)
{
    mqrt_buf name = {0};
    mqrt_queue_write(&name, queue);
    lock *lease = SB_ENSURE(&group->locks, mqrt_buf_str(&name), lock);
    mqrt_buf_deinit(&name);
    const char *holder = holder_of(group, lease);
    return !holder || strcmp(client, holder) == 0 ? lease : NULL;
}

bool sb_lock_take(sb_group *group, const mqrt_queue *queue, const char *client)
{
    lock *lease = find_available(group, queue, client);
    if (!lease)
        return false;
    sb_replace(&lease->holder, client);
    lease->renewed_us = sb_now(group->node);
    return true;
}

void sb_lock_release(sb_group *group, const mqrt_queue *queue, const char *client)
{
    lock *lease = find_available(group, queue, client);
    if (lease)
        sb_replace(&lease->holder, NULL);
}
