/* What a group has popped and never acknowledged, the broker copies to a retry topic of that group
 * and topic. It reads that topic only to answer pops, so a switch back to pulling would strand the
 * messages. A member that pulls therefore pops the retry topic by name, if there is one. */
#ifndef MQRT_POP_RETRY_H
#define MQRT_POP_RETRY_H

#include "core/rpc.h"
#include "remoting/wire/record.h"

/* A group named GROUP_TOPIC has a retry topic of the same name. The broker stores an offset there
 * for our group once that has popped, so the offset tells the two apart. A member that lets the
 * broker assign does without that proof, since its group may pop at any time. */
typedef struct mqrt_pop_retry {
    mqrt_rpc rpc;
    bool has_offset;
} mqrt_pop_retry;

/* Brokers join the group's name to the topic's with one of these, as they are set up. A handle's
 * retry marker says which, counting from 1. */
#define MQRT_POP_RETRY_SEPARATORS "_+"

/* For the caller to free. */
char *mqrt_pop_retry_topic(const mqrt_subscribed_topic *origin, char separator);

/* Takes the pop retry at each broker from which this member pulls their topic, and no others. */
void mqrt_pop_retry_assign(mqrt_group *group);

/* False for a retry of a group named GROUP_TOPIC, whose own retry topic has the same name. */
bool mqrt_is_pop_retry(const mqrt_record *record);

#endif
