#include "core/route.h"

#include "core/group.h"

/* Doubts further apart than this have separate causes, so the pause starts short again. */
enum { BACKOFF_RESET_MS = 3000 };
enum { FRESH_ROUTE_MS = 100 };
enum { MAX_UNUSED_ROUTES = 1024 };

mqrt_broker *mqrt_broker_named(mqrt_core *core, const char *name)
{
    MQRT_EACH (broker, core->brokers)
        if (strcmp(broker->name, name) == 0)
            return broker;
    mqrt_broker *broker = MQRT_NEW(mqrt_broker);
    broker->name = mqrt_strdup(name);
    MQRT_PUSH(core->brokers, broker);
    return broker;
}

static mqrt_route *find_or_add(mqrt_core *core, const char *topic)
{
    MQRT_EACH (route, core->routes)
        if (strcmp(route->topic, topic) == 0)
            return route;
    mqrt_route *route = MQRT_NEW(mqrt_route);
    route->core = core;
    route->topic = mqrt_strdup(topic);
    route->request.code = MQRT_REQ_ROUTE;
    mqrt_frame_set(&route->request, "topic", route->topic);
    MQRT_PUSH(core->routes, route);
    return route;
}

static void free_route(mqrt_route *route)
{
    mqrt_lookup_cancel(&route->lookup);
    mqrt_cancel(route->core, &route->timer);
    free(route->entries.at);
    free(route->topic);
    free(route);
}

static void forget_oldest_unused(mqrt_core *core)
{
    mqrt_route *route = MQRT_LINKED(mqrt_list_shift(&core->unused_routes), mqrt_route, unused);
    size_t place = 0;
    while (core->routes.at[place] != route)
        place++;
    core->routes.at[place] = core->routes.at[--core->routes.count];
    free_route(route);
}

mqrt_route *mqrt_route_of(mqrt_core *core, const char *topic)
{
    mqrt_route *route = find_or_add(core, topic);
    route->is_permanent = true;
    mqrt_list_remove(&route->unused);
    return route;
}

mqrt_route *mqrt_route_borrow(mqrt_core *core, const char *topic)
{
    mqrt_route *route = find_or_add(core, topic);
    route->borrowers++;
    mqrt_list_remove(&route->unused);
    if (core->unused_routes.count > MAX_UNUSED_ROUTES)
        forget_oldest_unused(core);
    return route;
}

void mqrt_route_return(mqrt_route *route)
{
    if (--route->borrowers == 0 && !route->is_permanent)
        mqrt_list_append(&route->core->unused_routes, &route->unused);
}

const mqrt_route_entry *mqrt_route_find(const mqrt_route *route, const mqrt_broker *broker)
{
    for (size_t i = 0; i < route->entries.count; i++)
        if (route->entries.at[i].broker == broker)
            return &route->entries.at[i];
    return NULL;
}

bool mqrt_route_is_fresh(const mqrt_route *route)
{
    return route->entries.count > 0 && !route->missing &&
           route->core->now_ms - route->refreshed_ms < FRESH_ROUTE_MS;
}

static void place_broker(mqrt_core *core, mqrt_broker *broker, const char *address, bool is_master)
{
    mqrt_peer *old = broker->peer;
    /* A name server that has just started may know of the replica before the master. */
    if (!is_master && broker->is_master && old->open)
        return;
    broker->peer = mqrt_peer_at(core, address);
    broker->is_master = is_master;
    if (!old || old == broker->peer)
        return;
    mqrt_say(core, MQRT_INFO, "%s is now served by %s at %s", broker->name,
             is_master ? "its master" : "a replica", address);
    mqrt_peer_close(old, "another address serves it now");
}

/* Every member picks the same replica, the lowest id, so that they share one table of locks. */
mqrt_broker *mqrt_broker_read(mqrt_core *core, const mqrt_json *data)
{
    const char *name = mqrt_json_text(mqrt_json_get(data, "brokerName"));
    const char *master = NULL, *replica = NULL;
    int64_t lowest = INT64_MAX;
    MQRT_JSON_EACH (node, mqrt_json_get(data, "brokerAddrs")) {
        int64_t id = mqrt_json_int(node->key, INT64_MAX);
        if (id == 0) {
            master = mqrt_json_text(node);
        } else if (id < lowest && mqrt_json_text(node)) {
            lowest = id;
            replica = node->text;
        }
    }
    if (!name || !(master || replica))
        return NULL;
    mqrt_broker *broker = mqrt_broker_named(core, name);
    broker->replica = replica ? mqrt_peer_at(core, replica) : NULL;
    place_broker(core, broker, master ? master : replica, master != NULL);
    return broker;
}

static int by_broker_name(const void *a, const void *b)
{
    const mqrt_route_entry *left = a, *right = b;
    return mqrt_name_compare(left->broker->name, right->broker->name);
}

static int64_t queue_count(const mqrt_json *data, const char *field, int permission)
{
    bool allowed = mqrt_json_int(mqrt_json_get(data, "perm"), 0) & permission;
    int64_t count = allowed ? mqrt_json_int(mqrt_json_get(data, field), 0) : 0;
    return MQRT_CLAMP(count, 0, MQRT_MAX_QUEUES + 1);
}

static bool read_entries(mqrt_route *route, const mqrt_json *list, mqrt_route_entries *entries)
{
    int64_t total = 0;
    MQRT_JSON_EACH (data, list) {
        const char *name = mqrt_json_text(mqrt_json_get(data, "brokerName"));
        if (!name)
            return false;
        mqrt_route_entry entry = {
            .broker = mqrt_broker_named(route->core, name),
            .readable = (int32_t)queue_count(data, "readQueueNums", MQRT_PERM_READ),
            .writable = (int32_t)queue_count(data, "writeQueueNums", MQRT_PERM_WRITE),
            .permission = (int32_t)mqrt_json_int(mqrt_json_get(data, "perm"), 0),
        };
        total += MQRT_MAX(MQRT_MAX(entry.readable, entry.writable), 1);
        if (total > MQRT_MAX_QUEUES) {
            mqrt_complain(route->core, MQRT_ERROR, "topic %s is past the limit of %d queues",
                          route->topic, MQRT_MAX_QUEUES);
            return false;
        }
        MQRT_PUSH(*entries, entry);
    }
    if (entries->count == 0)
        return false;
    qsort(entries->at, entries->count, sizeof *entries->at, by_broker_name);
    for (size_t i = 1; i < entries->count; i++)
        if (entries->at[i].broker == entries->at[i - 1].broker)
            return false;
    return true;
}

static bool same_queues(const mqrt_route_entries *a, const mqrt_route_entries *b)
{
    if (a->count != b->count)
        return false;
    for (size_t i = 0; i < a->count; i++)
        if (a->at[i].broker != b->at[i].broker || a->at[i].readable != b->at[i].readable)
            return false;
    return true;
}

/* Takes in a route, if `reply` has one. Sets `changed` if consumers have other queues now. */
static bool read_route(mqrt_route *route, const mqrt_reply *reply, bool *changed)
{
    mqrt_json *json = mqrt_reply_json(reply);
    mqrt_route_entries entries = {0};
    bool found = read_entries(route, mqrt_json_get(json, "queueDatas"), &entries);
    if (found) {
        MQRT_JSON_EACH (data, mqrt_json_get(json, "brokerDatas"))
            mqrt_broker_read(route->core, data);
        *changed |= !same_queues(&route->entries, &entries);
        free(route->entries.at);
        route->entries = entries;
        route->is_static = mqrt_json_first(mqrt_json_get(json, "topicQueueMappingByBroker"));
    } else {
        free(entries.at);
    }
    mqrt_json_free(json);
    return found;
}

static void on_route(mqrt_lookup *lookup, mqrt_reply *reply)
{
    mqrt_route *route = MQRT_OWNER(lookup, mqrt_route, lookup);
    mqrt_core *core = route->core;
    bool changed = !route->tried;
    if (read_route(route, reply, &changed) || reply->code == MQRT_NO_TOPIC) {
        route->answered = true;
        route->missing = reply->code == MQRT_NO_TOPIC;
    } else if (reply->code != MQRT_NO_REPLY) {
        mqrt_complain(core, MQRT_WARN, "cannot look up topic %s: %s", route->topic,
                      mqrt_reply_explain(reply));
        /* A success that cannot be read must not keep its name server in favour. */
        if (reply->code == MQRT_SUCCESS)
            core->favourite_namesrv = (lookup->server + 1) % core->namesrv.count;
    }
    route->tried = true;
    route->refreshed_ms = core->now_ms;
    if (route->stale)
        mqrt_route_refresh(route);

    MQRT_EACH (group, core->groups)
        mqrt_group_routed(group, route, changed);

    /* A waiter that waits again wants the next look-up. */
    mqrt_list told = {0};
    while (route->waiters.first)
        mqrt_list_append(&told, mqrt_list_shift(&route->waiters));
    while (told.first) {
        mqrt_route_waiter *waiter = MQRT_LINKED(mqrt_list_shift(&told), mqrt_route_waiter, link);
        waiter->done(waiter, reply);
    }
}

void mqrt_route_refresh(mqrt_route *route)
{
    route->stale = mqrt_rpc_is_busy(&route->lookup.rpc);
    if (route->stale)
        return;
    mqrt_cancel(route->core, &route->timer);
    mqrt_lookup_send(&route->lookup, route->core, &route->request, MQRT_RPC_TIMEOUT_MS, on_route);
}

static void on_refresh_due(mqrt_timer *timer)
{
    mqrt_route_refresh(MQRT_OWNER(timer, mqrt_route, timer));
}

void mqrt_route_refresh_later(mqrt_route *route)
{
    mqrt_core *core = route->core;
    if (mqrt_timer_is_set(&route->timer))
        return;
    if (core->now_ms - route->timer.due > BACKOFF_RESET_MS)
        route->backoff_ms = 0;
    mqrt_after(core, &route->timer, mqrt_backoff(&route->backoff_ms), on_refresh_due);
}

void mqrt_route_await(mqrt_route *route, mqrt_route_waiter *waiter)
{
    mqrt_list_append(&route->waiters, &waiter->link);
    if (!mqrt_rpc_is_busy(&route->lookup.rpc))
        mqrt_route_refresh(route);
}

void mqrt_routes_free(mqrt_core *core)
{
    MQRT_EACH (route, core->routes)
        free_route(route);
    MQRT_EACH (broker, core->brokers) {
        free(broker->name);
        free(broker);
    }
    free(core->routes.at);
    free(core->brokers.at);
}
