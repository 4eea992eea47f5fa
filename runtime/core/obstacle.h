/* What keeps a group from reading messages that brokers have stored. */
#ifndef MQRT_OBSTACLE_H
#define MQRT_OBSTACLE_H

#include "core/state.h"

/* Logs the obstacles that the route of `feed` shows. The others are logged where they are met. */
void mqrt_obstacles_log(const mqrt_subscribed_topic *subscription);

/* Appends all of the group's, as the JSON list that status.h describes. */
void mqrt_obstacles_write(mqrt_buf *json, const mqrt_group *group);

#endif
