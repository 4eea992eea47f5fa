/* Looks at the other members for what makes a group lose or strand messages without an error:
 * subscriptions that differ, and Java members beside a strategy that Java does not have. */
#ifndef MQRT_AUDIT_H
#define MQRT_AUDIT_H

#include "core/rpc.h"

typedef struct mqrt_audit {
    mqrt_rpc rpc;
    mqrt_timer timer;
    bool forbidden;       /* ACL does not let us look. */
    bool after_departure; /* The broker may still have the subscriptions of a member that left. */
} mqrt_audit;

void mqrt_audit_request(mqrt_audit *audit);
void mqrt_audit_departure(mqrt_audit *audit);
void mqrt_audit_cancel(mqrt_audit *audit);

/* These take an entry of a broker's table of subscriptions. */
bool mqrt_audit_is_sql(const mqrt_json *theirs_json);
bool mqrt_audit_same_filter(const mqrt_subscribed_topic *subscription,
                            const mqrt_json *theirs_json);

#endif
