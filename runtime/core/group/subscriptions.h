/* Makes a member's subscriptions those of its script. */
#ifndef MQRT_CORE_GROUP_SUBSCRIPTIONS_H
#define MQRT_CORE_GROUP_SUBSCRIPTIONS_H

#include "core/member/member.h"

/* Returns true if the brokers must be told of a change. */
bool mqrt_subscriptions_update(mqrt_member *member, const mqrt_group_options *options);
void mqrt_subscriptions_free(mqrt_member *member);

/* Finds or adds it. A new one is not active. */
mqrt_subscription *mqrt_subscription_to(mqrt_member *member, const char *topic);

/* Has all its queues handed over, and stops the work for their initial offsets. */
void mqrt_subscription_drop_queues(mqrt_subscription *subscription);

#endif
