#include "core/obstacle.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "core/session.h"

/* Without a text there is none. The text is for the caller to free. */
typedef struct obstacle {
    const char *kind;
    char *text;
} obstacle;

static obstacle in_route(const mqrt_route *route, const mqrt_route_entry *entry)
{
    const char *topic = route->topic, *broker = entry->broker->name;
    if (route->is_static)
        return (obstacle){"static",
                          mqrt_format("%s is a static topic, which mqrt does not support, so "
                                      "messages on %s may stay unread",
                                      topic, broker)};
    if (!(entry->permission & MQRT_PERM_READ))
        return (obstacle){"permission",
                          mqrt_format("topic %s has permission %d on %s, which does not allow "
                                      "reading; 6 allows reading and writing",
                                      topic, entry->permission, broker)};
    if (entry->writable > entry->readable)
        return (obstacle){"write_only",
                          mqrt_format("topic %s has writeQueueNums=%d and readQueueNums=%d on %s, "
                                      "so some of its queues cannot be read",
                                      topic, entry->writable, entry->readable, broker)};
    return (obstacle){0};
}

/* A name server forgets a dead broker at once, so what counts is whether it ever had a queue. */
static bool has_had_queues(const mqrt_session *session, const mqrt_subscribed_topic *subscription)
{
    MQRT_EACH (pq, subscription->queues)
        if (pq->session == session)
            return true;
    return false;
}

static obstacle at_broker(const mqrt_session *session, const mqrt_subscribed_topic *subscription)
{
    const char *topic = subscription->route->topic, *broker = session->broker->name;
    const mqrt_access *access = mqrt_access_to(session, subscription);
    if (access && access->refusal)
        return (obstacle){"forbidden", mqrt_strdup(access->refusal)};
    if (subscription->is_retry || !has_had_queues(session, subscription))
        return (obstacle){0};
    if (!session->peer)
        return (obstacle){"down", mqrt_format("%s is in the saved offsets of %s, and no name "
                                              "server lists it",
                                              broker, topic)};
    if (!mqrt_session_is_joined(session))
        return (obstacle){"down",
                          mqrt_format("%s has queues of %s, and cannot be reached", broker, topic)};
    if (!session->broker->is_master)
        return (obstacle){"replica", mqrt_format("the master of %s is down, and its replica may "
                                                 "lack the latest messages of %s",
                                                 broker, topic)};
    return (obstacle){0};
}

void mqrt_obstacles_log(const mqrt_subscribed_topic *subscription)
{
    MQRT_EACH (entry, subscription->route->entries) {
        obstacle found = in_route(subscription->route, &entry);
        if (found.text)
            mqrt_complain(subscription->group->core, MQRT_WARN, "%s", found.text);
        free(found.text);
    }
}

static void write_obstacle(mqrt_buf *json, const mqrt_subscribed_topic *subscription,
                           const mqrt_broker *broker, obstacle found)
{
    if (found.text)
        mqrt_json_write(json, "%,{'kind':%s,'topic':%s,'broker':%s,'text':%s}", found.kind,
                        subscription->route->topic, broker->name, found.text);
    free(found.text);
}

void mqrt_obstacles_write(mqrt_buf *json, const mqrt_group *group)
{
    mqrt_json_write(json, "[");
    MQRT_EACH (subscription, group->subscriptions) {
        if (!subscription->subscribed)
            continue;
        MQRT_EACH (entry, subscription->route->entries)
            write_obstacle(json, subscription, entry.broker, in_route(subscription->route, &entry));
        MQRT_EACH (session, group->sessions)
            write_obstacle(json, subscription, session->broker, at_broker(session, subscription));
    }
    mqrt_json_write(json, "]");
}
