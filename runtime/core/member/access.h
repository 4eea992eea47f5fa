/* Whether a broker lets the group read a topic.
 *
 * A broker checks a ban on the group, and consumeBroadcastEnable, only in a pull that carries no
 * subscription. mqrt's pulls carry their own, so it asks separately: before the first pull, and at
 * each rebalance. */
#ifndef MQRT_CORE_MEMBER_ACCESS_H
#define MQRT_CORE_MEMBER_ACCESS_H

#include "core/member/session.h"

/* Of one topic at one broker. A POP retry topic counts as its parent. */
typedef struct mqrt_access {
    mqrt_session *session;
    const mqrt_subscription *subscription;
    mqrt_rpc rpc;
    bool is_checked;
    char *refusal; /* Why the group may not read, or NULL. */
    int64_t refused_since_ms;
} mqrt_access;

/* NULL if the broker has not been asked about the subscription. */
const mqrt_access *mqrt_access_to(const mqrt_session *session,
                                  const mqrt_subscription *subscription);

/* True if the session has accepted the subscription, and the broker lets the group read it. */
bool mqrt_access_is_granted(const mqrt_session *session, const mqrt_subscription *subscription);

/* Asks the broker, if it is time for the first question. The answer raises `access_checked`. */
void mqrt_access_request(mqrt_session *session, const mqrt_subscription *subscription);

/* Asks again. */
void mqrt_access_renew(mqrt_access *access);

void mqrt_accesses_free(mqrt_session *session);

#endif
