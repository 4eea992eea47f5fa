/* Whether groups are ready, idle, finished or stopped; and the steps of stopping. */
#ifndef MQRT_CORE_GROUP_PROGRESS_H
#define MQRT_CORE_GROUP_PROGRESS_H

#include "core/group/group.h"

/* Soon continues a stop, and announces what has become true of all groups. */
void mqrt_group_check_progress(mqrt_group *group);

bool mqrt_group_is_ready(const mqrt_group *group);
bool mqrt_group_is_idle(const mqrt_group *group);

void mqrt_groups_stop(mqrt_core *core);

#endif
