/* The topics that RocketMQ keeps for a group. The caller frees the names. */
#ifndef MQRT_REMOTING_TOPICS_H
#define MQRT_REMOTING_TOPICS_H

#include "base/str.h"
#include "remoting/wire/codes.h"

/* A send to a topic that does not exist uses the route of MQRT_TEMPLATE_TOPIC, and the broker
 * creates the topic with at most this many queues. */
enum { MQRT_NEW_TOPIC_QUEUES = 4 };

char *mqrt_retry_topic(const char *group);
char *mqrt_dead_letter_topic(const char *group);
bool mqrt_is_retry_topic(const char *topic);

/* Where a broker puts what a group has popped from `topic` and not acknowledged. A broker's setting
 * chooses between two forms of the name: `form` is 1 or 2. */
enum { MQRT_POP_RETRY_FORMS = 2 };
char *mqrt_pop_retry_topic(const char *group, const char *topic, int form);

#endif
