/* What a group does when a route, a broker session or a queue reports an event. */
#ifndef MQRT_CORE_GROUP_EVENTS_H
#define MQRT_CORE_GROUP_EVENTS_H

#include "core/group/group.h"

extern const mqrt_member_events mqrt_group_events;

/* A look-up of `route` has ended. It may be a topic that this group does not read. */
void mqrt_group_routed(mqrt_group *group, mqrt_route *route, bool changed);

#endif
