/* What keeps a group from reading messages that brokers have stored. */
#ifndef MQRT_CORE_GROUP_OBSTACLE_H
#define MQRT_CORE_GROUP_OBSTACLE_H

#include "core/member/member.h"

/* Logs the obstacles that the subscription's route shows. Others are logged where they occur. */
void mqrt_obstacles_log(const mqrt_subscription *subscription);

/* Appends all of the group's obstacles, as the JSON list that report/status.h describes. */
void mqrt_obstacles_write(mqrt_buf *json, const mqrt_member *member);

#endif
