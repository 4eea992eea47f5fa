/* The checks that a new member of a clustering group makes at each broker, before it reads there.
 *
 * - If a live process has the same id, both would own the same queues and the same locks. So the
 *   new one stays out of the group until the other has left.
 * - If the members filter a topic differently, each would commit past messages that another wants.
 *   So the new one refuses to run. It may have more or fewer topics than the others: that loses
 *   nothing, and deploys need it.
 *
 * Both are checked before the first heartbeat, so that the group is not disturbed. They are checked
 * again after it, for members that start at the same moment. That heartbeat has the lowest
 * subscription version, so the broker keeps the filter that came first, and the second member sees
 * the difference. When a reload adds a topic, its filter is checked in the same way. */
#ifndef MQRT_CORE_MEMBER_ADMISSION_H
#define MQRT_CORE_MEMBER_ADMISSION_H

#include "core/member/member.h"

typedef enum mqrt_admission_step {
    MQRT_ADMISSION_FIRST_CHECK,
    MQRT_ADMISSION_HEARTBEAT,
    MQRT_ADMISSION_SECOND_CHECK,
    MQRT_ADMISSION_PASSED,
} mqrt_admission_step;

/* One session's checks. They use the session's rpc. */
typedef struct mqrt_admission {
    mqrt_admission_step step;
    uint64_t connection; /* On which the first check passed, so heartbeats may have been sent. */
    bool has_others;     /* The broker lists members with other ids. */
    size_t same_ids;     /* How often it listed this id before this member's heartbeat. */
    bool id_in_use;      /* At least one of those is a live process. */
    int64_t wait_until_ms;
} mqrt_admission;

/* Starts the check that is due. If none is, returns false: the session may send its heartbeat. */
bool mqrt_admission_begin_check(mqrt_session *session);

/* The broker has accepted a heartbeat. True if a check has started, which the session waits for. */
bool mqrt_admission_after_heartbeat(mqrt_session *session);

/* The subscriptions have changed. */
void mqrt_admission_restart(mqrt_admission *admission);

/* Marks the filters as compared if every reachable broker has passed them. */
void mqrt_admission_conclude(mqrt_member *member);

/* A process with this member's id has asked whether this one is alive. */
void mqrt_admission_note_waiter(mqrt_member *member);

/* True if this process waits for another with its id, or another waits for this one. */
bool mqrt_admission_is_id_shared(const mqrt_member *member);

#endif
