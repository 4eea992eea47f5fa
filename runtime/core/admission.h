/* The checks that a new member of a clustering group makes at each broker, before it reads there.
 *
 * - If a live process has the same id, both would own the same queues and the same locks. The new
 *   one stays out of the group until the other has left.
 * - If the members filter a topic differently, each would commit past messages that another wants.
 *   The new one refuses to run. A topic more or less loses nothing, and deploys need both.
 *
 * Both are checked before the first heartbeat, so that the group is not disturbed. They are checked
 * again after it, for members that start at the same moment. That heartbeat has the lowest
 * subscription version, so the broker keeps the filter that came first, and the second member sees
 * the difference. A reload that adds a topic has its filter checked in the same way. */
#ifndef MQRT_ADMISSION_H
#define MQRT_ADMISSION_H

#include "core/rpc.h"

typedef enum mqrt_admission_step {
    MQRT_ADMISSION_FIRST_CHECK,
    MQRT_ADMISSION_HEARTBEAT,
    MQRT_ADMISSION_SECOND_CHECK,
    MQRT_ADMISSION_PASSED,
} mqrt_admission_step;

/* One session's. Its requests use the session's rpc. */
typedef struct mqrt_admission {
    mqrt_admission_step step;
    uint64_t connection; /* On which the first check passed, and so heartbeats may have gone. */
    bool has_others;     /* The broker lists members with other ids. */
    size_t same_ids;     /* How often it listed our id before our heartbeat. */
    bool id_in_use;      /* Those are not dead connections. */
    int64_t wait_until_ms;
} mqrt_admission;

/* Starts the check that is due, if there is one. If not, the session may send its heartbeat. */
bool mqrt_admission_check(mqrt_session *session);

/* The broker has taken a heartbeat. True if a check has started, which the session must wait for.
 */
bool mqrt_admission_confirm(mqrt_session *session);

/* A session has passed its checks, or is out of reach: sees whether the filters count as compared.
 */
void mqrt_admission_conclude(mqrt_group *group);

/* A process with our id has asked whether we are alive. */
void mqrt_admission_note_waiter(mqrt_group *group);

/* Whether this process waits for another with its id, or another waits for this one. */
bool mqrt_admission_is_id_shared(const mqrt_group *group);

#endif
