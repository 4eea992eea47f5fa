/* Whether a broker lets the group read a topic.
 *
 * A broker checks a ban on the group, and consumeBroadcastEnable, only in a pull that carries no
 * subscription. Our pulls carry their own, so each rebalance sends one pull without. It names a
 * subscription version that no broker has. The broker therefore refuses it right after those
 * checks, and before it could use up an operator's reset or move the group's pull offset. */
#ifndef MQRT_ACCESS_H
#define MQRT_ACCESS_H

#include "core/rpc.h"

/* Of one topic at one broker. */
typedef struct mqrt_access {
    mqrt_session *session;
    const mqrt_subscribed_topic *subscription;
    mqrt_rpc rpc;
    bool checked;
    char *refusal; /* Why the group may not read, or NULL. */
    int64_t refused_since_ms;
} mqrt_access;

void mqrt_access_free(mqrt_access *access);

/* Whether `feed` may be read. The first call asks the broker, whose answer steps the queues. */
bool mqrt_access_allows(mqrt_session *session, const mqrt_subscribed_topic *subscription);

/* Asks again about the topics that are being read at the session's broker, or were refused. */
void mqrt_access_renew(mqrt_session *session);

/* NULL if the broker has not been asked about `feed`. */
const mqrt_access *mqrt_access_to(const mqrt_session *session,
                                  const mqrt_subscribed_topic *subscription);

/* Whether `rpc` is such a pull, whose answer calls for no heartbeat. */
bool mqrt_access_is_check(const mqrt_rpc *rpc);

/* The setting because of which a broker refused to be read, in words; NULL if `reply` names none.
 */
const char *mqrt_access_setting(const mqrt_reply *reply);

#endif
