/* Warns of other members that make the group lose messages, or leave some unread, with no error:
 * subscriptions that differ, and Java members beside a strategy that Java does not have. */
#ifndef MQRT_CORE_REBALANCE_AUDIT_H
#define MQRT_CORE_REBALANCE_AUDIT_H

#include "core/member/session.h"

typedef struct mqrt_audit {
    mqrt_member *member;
    mqrt_rpc rpc;
    mqrt_timer timer;
    bool is_forbidden; /* By ACL. */
    bool
        is_after_departure; /* The broker may still have the subscriptions of a member that left. */
} mqrt_audit;

void mqrt_audit_request(mqrt_audit *audit);
void mqrt_audit_after_departure(mqrt_audit *audit);
void mqrt_audit_cancel(mqrt_audit *audit);

#endif
