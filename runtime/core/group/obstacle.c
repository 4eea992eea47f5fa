#include "core/group/obstacle.h"

#include "core/member/access.h"
#include "core/queue/process_queue.h"

/* If `text` is NULL there is no obstacle. The caller frees it. */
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
    if (!entry->allows_reading)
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

/* A name server forgets a dead broker at once, so this asks whether it ever had a queue. */
static bool has_had_queues(const mqrt_session *session, const mqrt_subscription *subscription)
{
    MQRT_EACH (pq, subscription->queues)
        if (pq->session == session)
            return true;
    return false;
}

static obstacle at_broker(const mqrt_session *session, const mqrt_subscription *subscription)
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

void mqrt_obstacles_log(const mqrt_subscription *subscription)
{
    MQRT_EACH (entry, subscription->route->entries) {
        obstacle found = in_route(subscription->route, &entry);
        if (found.text)
            mqrt_log_throttled(subscription->member->env, MQRT_WARN, "%s", found.text);
        free(found.text);
    }
}

static void write_obstacle(mqrt_buf *json, const mqrt_route *route, const mqrt_broker *broker,
                           obstacle found)
{
    if (found.text)
        mqrt_json_write(json, "%,{'kind':%s,'topic':%s,'broker':%s,'text':%s}", found.kind,
                        route->topic, broker->name, found.text);
    free(found.text);
}

void mqrt_obstacles_write(mqrt_buf *json, const mqrt_member *member)
{
    mqrt_json_write(json, "[");
    MQRT_EACH (subscription, member->subscriptions) {
        const mqrt_route *route = subscription->route;
        if (!subscription->is_active)
            continue;
        MQRT_EACH (entry, route->entries)
            write_obstacle(json, route, entry.broker, in_route(route, &entry));
        MQRT_EACH (session, member->sessions)
            write_obstacle(json, route, session->broker, at_broker(session, subscription));
    }
    mqrt_json_write(json, "]");
}
