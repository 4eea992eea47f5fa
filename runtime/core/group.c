#include "core/group.h"

#include "core/initial_offsets.h"
#include "core/obstacle.h"
#include "core/pop_retry.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "core/session.h"
#include "remoting/wire/tags.h"

/* Brokers let anyone pull under this name, and it hears of no real group's reset. */
#define PEEKING_GROUP "TOOLS_CONSUMER"

/* A broker makes the retry topic at our first heartbeat, and the name servers hear of it later. */
enum { RETRY_ROUTE_TIMEOUT_MS = 3000 };
/* A run that ends by itself waits this long for a broker, and then ends without it. */
enum { MISSING_BROKER_TIMEOUT_MS = 10000 };
enum { ROUTING_TIMEOUT_MS = 1000, ROUTING_POLL_MS = 5 };

mqrt_subscribed_topic *mqrt_group_subscription(const mqrt_group *group, const char *topic)
{
    MQRT_EACH (subscription, group->subscriptions)
        if (strcmp(subscription->route->topic, topic) == 0)
            return subscription;
    return NULL;
}

bool mqrt_subscription_wants(const mqrt_subscribed_topic *subscription, const mqrt_record *record)
{
    if (subscription->origin)
        return mqrt_is_pop_retry(record);
    mqrt_str expression = mqrt_str_of(subscription->expression);
    return subscription->sql || mqrt_tags_match_all(expression) ||
           mqrt_tags_match(expression, mqrt_properties_get(record->properties, "TAGS"));
}

static int by_topic(const void *a, const void *b)
{
    const mqrt_subscribed_topic *const *left = a, *const *right = b;
    return mqrt_name_compare((*left)->route->topic, (*right)->route->topic);
}

static mqrt_subscribed_topic *add_subscription(mqrt_group *group, const char *topic)
{
    mqrt_subscribed_topic *subscription = mqrt_group_subscription(group, topic);
    if (subscription)
        return subscription;
    subscription = MQRT_NEW(mqrt_subscribed_topic);
    subscription->group = group;
    subscription->start_time.epoch_ms = group->tuning.loaded_epoch_ms;
    subscription->route = mqrt_route_of(group->core, topic);
    subscription->is_retry =
        mqrt_group_is_clustered(group) && strcmp(topic, group->retry_topic) == 0;
    MQRT_PUSH(group->subscriptions, subscription);
    qsort(group->subscriptions.at, group->subscriptions.count, sizeof(mqrt_subscribed_topic *),
          by_topic);
    return subscription;
}

static void add_pop_retry(mqrt_subscribed_topic *origin)
{
    for (const char *separator = MQRT_POP_RETRY_SEPARATORS; *separator; separator++) {
        char *topic = mqrt_pop_retry_topic(origin, *separator);
        if (!mqrt_group_subscription(origin->group, topic)) {
            mqrt_subscribed_topic *subscription = add_subscription(origin->group, topic);
            subscription->origin = origin;
            subscription->is_retry = true;
            subscription->expression = mqrt_strdup("*");
        }
        free(topic);
    }
}

static const mqrt_subscription *subscription_to(const mqrt_group_options *options,
                                                const char *topic)
{
    for (size_t i = 0; i < options->subscription_count; i++)
        if (strcmp(options->subscriptions[i].topic, topic) == 0)
            return &options->subscriptions[i];
    return NULL;
}

static void drop_queues(mqrt_subscribed_topic *subscription)
{
    mqrt_initial_offsets_cancel(subscription);
    mqrt_start_time_cancel(subscription);
    mqrt_start_log_flush(subscription);
    MQRT_EACH (pq, subscription->queues)
        mqrt_pq_want(pq, false);
}

/* Says whether anything changed. NULL unsubscribes. */
static bool subscribe(mqrt_subscribed_topic *subscription, const mqrt_subscription *wanted)
{
    bool was_subscribed = subscription->subscribed;
    subscription->subscribed = wanted != NULL;
    if (!wanted) {
        subscription->compared = false;
        drop_queues(subscription);
        return was_subscribed;
    }
    const char *expression = wanted->expression && *wanted->expression ? wanted->expression : "*";
    if (was_subscribed && subscription->sql == wanted->sql &&
        strcmp(subscription->expression, expression) == 0)
        return false;
    free(subscription->expression);
    subscription->expression = mqrt_strdup(expression);
    subscription->sql = wanted->sql;
    /* A pull under the old filter would pass over messages that the new one wants. */
    MQRT_EACH (pq, subscription->queues)
        mqrt_fetcher_abandon(&pq->fetcher);
    return true;
}

static bool take_subscriptions(mqrt_group *group, const mqrt_group_options *options)
{
    size_t known = group->subscriptions.count;
    for (size_t i = 0; i < options->subscription_count; i++) {
        mqrt_subscribed_topic *subscription =
            add_subscription(group, options->subscriptions[i].topic);
        if (mqrt_group_is_clustered(group) && !options->tuning.polled)
            add_pop_retry(subscription);
    }
    if (mqrt_group_is_clustered(group))
        add_subscription(group, group->retry_topic);

    /* A pull consumer too: the group may have retries from when it had a handler. */
    static const mqrt_subscription everything = {.expression = "*"};
    bool changed = group->subscriptions.count != known;
    MQRT_EACH (subscription, group->subscriptions)
        if (!subscription->origin)
            changed |=
                subscribe(subscription, subscription->is_retry
                                            ? &everything
                                            : subscription_to(options, subscription->route->topic));

    bool may_differ = options->allow_resubscribe || !mqrt_group_is_clustered(group);
    MQRT_EACH (subscription, group->subscriptions)
        subscription->compared |=
            subscription->subscribed && (may_differ || subscription->is_retry);
    if (changed)
        group->subscribed_epoch_ms =
            MQRT_MAX(group->core->epoch_ms, group->subscribed_epoch_ms + 1);
    return changed;
}

void mqrt_group_resend_subscriptions(mqrt_group *group, int64_t version)
{
    group->subscribed_epoch_ms = MQRT_MAX(group->subscribed_epoch_ms, version) + 1;
    MQRT_EACH (session, group->sessions)
        mqrt_session_heartbeat_soon(session);
}

static const char *name_on_the_wire(const mqrt_core *core, const mqrt_group_options *options)
{
    /* Under ACL an account may have rights to no group but its own. */
    bool has_own = options->mode != MQRT_PEEK || (options->name && core->access_key);
    return has_own ? options->name : PEEKING_GROUP;
}

mqrt_group *mqrt_group_new(mqrt_core *core, const mqrt_group_options *options)
{
    mqrt_group *group = MQRT_NEW(mqrt_group);
    group->core = core;
    group->index = core->groups.count;
    group->name = mqrt_strdup(name_on_the_wire(core, options));
    group->retry_topic = mqrt_format("%s%s", MQRT_RETRY_PREFIX, group->name);
    group->mode = options->mode;
    group->order = options->order;
    MQRT_PUSH(core->groups, group);
    mqrt_group_update(group, options);
    /* The name server can answer while the workers start. */
    MQRT_EACH (subscription, group->subscriptions)
        if (!subscription->is_retry)
            mqrt_route_refresh(subscription->route);
    return group;
}

static void forget_ends(mqrt_group *group)
{
    MQRT_EACH (subscription, group->subscriptions) {
        MQRT_EACH (pq, subscription->queues) {
            mqrt_fetcher_abandon(&pq->fetcher);
            pq->fetcher.bound = MQRT_NEVER;
            pq->fetcher.at_end = pq->fetcher.at_bound = false;
            mqrt_pq_step(pq);
        }
    }
}

void mqrt_group_update(mqrt_group *group, const mqrt_group_options *options)
{
    mqrt_position old_end = group->tuning.to;
    group->tuning = options->tuning;
    group->tuning.batch_size = MQRT_MAX(group->tuning.batch_size, 1);
    if (group->state > MQRT_GROUP_JOINED)
        return;
    bool resubscribed = take_subscriptions(group, options);
    if (group->state == MQRT_GROUP_NEW)
        return;
    if (resubscribed)
        MQRT_EACH (session, group->sessions)
            mqrt_session_resubscribe(session);
    MQRT_EACH (subscription, group->subscriptions)
        mqrt_start_time_share(subscription);
    if (old_end.kind != group->tuning.to.kind || old_end.value != group->tuning.to.value)
        forget_ends(group);
    mqrt_dispatcher_retune(&group->dispatcher);
    mqrt_group_rebalance(group);
}

void mqrt_group_join(mqrt_group *group)
{
    if (group->state != MQRT_GROUP_NEW)
        return;
    group->state = MQRT_GROUP_JOINED;
    MQRT_EACH (subscription, group->subscriptions) {
        if (mqrt_route_is_fresh(subscription->route))
            mqrt_group_routed(group, subscription->route, true);
        else
            subscription->route->tried = false;
    }
    mqrt_group_rebalance(group);
}

void mqrt_group_free(mqrt_group *group)
{
    mqrt_rebalance_deinit(&group->rebalance);
    mqrt_dispatcher_deinit(&group->dispatcher);
    MQRT_EACH (subscription, group->subscriptions) {
        mqrt_initial_offsets_cancel(subscription);
        MQRT_EACH (pq, subscription->queues)
            mqrt_pq_deinit(pq);
        mqrt_start_time_deinit(subscription);
    }
    mqrt_pull_queue_deinit(&group->pulls);

    MQRT_EACH (subscription, group->subscriptions) {
        MQRT_EACH (pq, subscription->queues)
            free(pq);
        free(subscription->queues.at);
        free(subscription->expression);
        free(subscription);
    }
    MQRT_EACH (session, group->sessions)
        mqrt_session_free(session);
    free(group->subscriptions.at);
    free(group->sessions.at);
    free(group->retry_topic);
    free(group->name);
    free(group);
}

mqrt_group *mqrt_group_named(mqrt_core *core, mqrt_str name)
{
    MQRT_EACH (group, core->groups)
        if (group->mode != MQRT_PEEK && mqrt_str_is(name, group->name))
            return group;
    return NULL;
}

/* ---- What the cluster does ---- */

static bool awaits_retry_route(const mqrt_subscribed_topic *subscription)
{
    int64_t now_ms = subscription->group->core->now_ms;
    MQRT_EACH (session, subscription->group->sessions)
        if (mqrt_session_is_joined(session) &&
            now_ms - session->joined_ms < RETRY_ROUTE_TIMEOUT_MS &&
            !mqrt_route_find(subscription->route, session->broker))
            return true;
    return false;
}

/* Whether the route is likely to change soon in a way that matters at once.
 *
 * Nobody tells us when a retry topic gets its route. And when a master returns, all members must
 * move to it together: one that came alone would take the others' queues, from old offsets. */
static bool is_provisional(const mqrt_subscribed_topic *subscription)
{
    const mqrt_route *route = subscription->route;
    if (!route->answered || (route->missing && !subscription->is_retry))
        return true;
    MQRT_EACH (session, subscription->group->sessions) {
        bool is_listed = !route->missing && mqrt_route_find(route, session->broker);
        if (subscription->is_retry ? !is_listed && mqrt_session_is_joined(session)
                                   : is_listed && !session->broker->is_master)
            return true;
    }
    return false;
}

void mqrt_group_routed(mqrt_group *group, mqrt_route *route, bool changed)
{
    mqrt_subscribed_topic *subscription = mqrt_group_subscription(group, route->topic);
    if (!subscription || !mqrt_subscription_is_followed(subscription) ||
        group->state != MQRT_GROUP_JOINED)
        return;
    if (subscription->origin) {
        if (changed)
            mqrt_rebalance_request(&group->rebalance);
        return;
    }

    if (route->missing && !subscription->is_retry) {
        subscription->was_missing |= route->entries.count == 0;
        if (route->entries.count == 0)
            mqrt_start_time_await_topic(subscription);
        mqrt_complain(group->core, MQRT_WARN,
                      "topic %s does not exist, or its brokers are down; waiting for it",
                      route->topic);
    }
    mqrt_obstacles_log(subscription);

    MQRT_EACH (entry, route->entries)
        mqrt_session_join(mqrt_session_at(group, entry.broker));
    if (is_provisional(subscription))
        mqrt_route_refresh_later(route);
    if (changed || !group->rebalance.settled)
        mqrt_rebalance_request(&group->rebalance);
    mqrt_group_check_progress(group);
}

void mqrt_group_unknown_at(mqrt_group *group, const mqrt_peer *peer)
{
    MQRT_EACH (session, group->sessions)
        if (session->peer == peer)
            mqrt_session_heartbeat_soon(session);
}

void mqrt_group_disconnected(mqrt_group *group, const mqrt_peer *peer, const char *why)
{
    MQRT_EACH (session, group->sessions)
        if (session->peer == peer)
            mqrt_session_disconnected(session, why);
}

void mqrt_group_refuse(mqrt_group *group, const char *what, const char *why)
{
    mqrt_complain(group->core, MQRT_ERROR, "%s: %s: %s", group->name, what, why);
    if (!group->core->ready)
        mqrt_announce(group->core, MQRT_NEWS_REFUSED);
}

/* ---- Idling, finishing and stopping ---- */

/* Whether the queue is about to get a start. Another member answers for one that it has locked. */
static bool is_about_to_start(const mqrt_pq *pq)
{
    return mqrt_session_is_joined(pq->session) && !pq->subscription->is_retry &&
           (pq->state == MQRT_PQ_STARTING ||
            (pq->state == MQRT_PQ_WAITING && !pq->lease.refused_since_ms));
}

/* Unless `from` is "first", a message that is sent before a queue has its start may be skipped. */
bool mqrt_group_is_ready(const mqrt_group *group)
{
    if (!group->rebalance.settled || group->tuning.from_first)
        return group->rebalance.settled;
    MQRT_EACH (subscription, group->subscriptions)
        if (mqrt_start_time_is_unsaved(subscription))
            return false;
    MQRT_LIST_EACH (pq, group->held, mqrt_pq, held)
        if (is_about_to_start(pq))
            return false;
    return true;
}

static bool has_all_its_queues(const mqrt_group *group)
{
    if (group->state != MQRT_GROUP_JOINED || !mqrt_rebalance_is_quiet(&group->rebalance))
        return false;
    MQRT_EACH (subscription, group->subscriptions)
        if (subscription->subscribed && subscription->is_retry && awaits_retry_route(subscription))
            return false;
    MQRT_EACH (session, group->sessions)
        if (mqrt_session_is_away(session) && !session->tried)
            return false;
    return true;
}

static bool is_joined_anywhere(const mqrt_group *group)
{
    MQRT_EACH (session, group->sessions)
        if (mqrt_session_is_joined(session))
            return true;
    return false;
}

/* Whether its broker has long been down, or left only a replica that does not serve it. */
static bool is_out_of_reach(const mqrt_pq *pq)
{
    const mqrt_session *session = pq->session;
    int64_t limit_ms = pq->group->core->now_ms - MISSING_BROKER_TIMEOUT_MS;
    if (mqrt_session_is_away(session))
        return session->away_since_ms < limit_ms && pq->calls == 0 && is_joined_anywhere(pq->group);
    return !session->broker->is_master && session->joined_ms < limit_ms &&
           pq->window.slots.count == 0 &&
           (pq->fetcher.backoff_ms > 0 || (!pq->has_start && pq->since_ms < limit_ms));
}

bool mqrt_group_is_idle(const mqrt_group *group)
{
    MQRT_LIST_EACH (pq, group->held, mqrt_pq, held)
        if (!mqrt_pq_is_caught_up(pq) && !is_out_of_reach(pq))
            return false;
    return has_all_its_queues(group);
}

bool mqrt_group_is_finished(const mqrt_group *group)
{
    if (group->tuning.to.kind == MQRT_AT_NOTHING)
        return false;
    MQRT_LIST_EACH (pq, group->held, mqrt_pq, held)
        if (!pq->subscription->is_retry && !pq->fetcher.at_bound && !is_out_of_reach(pq))
            return false;
    MQRT_EACH (subscription, group->subscriptions)
        if (subscription->subscribed && !subscription->is_retry &&
            subscription->route->entries.count == 0)
            return false;
    return mqrt_group_is_idle(group);
}

static bool has_left_everywhere(const mqrt_group *group)
{
    MQRT_EACH (session, group->sessions)
        if (session->state != MQRT_SESSION_NONE)
            return false;
    return true;
}

static bool is_served_by_replica(const mqrt_group *group)
{
    MQRT_LIST_EACH (pq, group->held, mqrt_pq, held)
        if (mqrt_session_is_joined(pq->session) && !pq->session->broker->is_master)
            return true;
    return false;
}

static bool is_routing(const mqrt_group *group)
{
    MQRT_LIST_EACH (pq, group->held, mqrt_pq, held)
        if (mqrt_rpc_is_busy(&pq->subscription->route->lookup.rpc) ||
            mqrt_session_is_away(pq->session))
            return group->core->now_ms < group->routing_until_ms;
    return false;
}

static void hand_over_queues(mqrt_group *group)
{
    group->state = MQRT_GROUP_HANDING_OVER;
    MQRT_EACH (subscription, group->subscriptions)
        drop_queues(subscription);
}

static void on_review(mqrt_timer *timer)
{
    mqrt_group *group = MQRT_OWNER(timer, mqrt_group, review);
    if (group->state == MQRT_GROUP_ROUTING && is_routing(group))
        mqrt_after(group->core, timer, ROUTING_POLL_MS, on_review);
    else if (group->state == MQRT_GROUP_ROUTING)
        hand_over_queues(group);
    /* Unregistering tells the others to take over, so it comes after the last unlock. */
    if (group->state == MQRT_GROUP_HANDING_OVER && group->held.count == 0) {
        group->state = MQRT_GROUP_LEAVING;
        MQRT_EACH (session, group->sessions)
            mqrt_session_leave(session);
    }
    if (group->state == MQRT_GROUP_LEAVING && has_left_everywhere(group))
        group->state = MQRT_GROUP_STOPPED;
    mqrt_core_announce_progress(group->core);
}

void mqrt_group_check_progress(mqrt_group *group)
{
    mqrt_within(group->core, &group->review, 0, on_review);
}

void mqrt_group_stop(mqrt_group *group)
{
    mqrt_rebalance_stop(&group->rebalance);
    /* A master never learns of the commits that its replica took. If it is back, the last commits
     * must go to it. */
    if (is_served_by_replica(group)) {
        group->state = MQRT_GROUP_ROUTING;
        group->routing_until_ms = group->core->now_ms + ROUTING_TIMEOUT_MS;
        MQRT_EACH (subscription, group->subscriptions)
            if (subscription->subscribed)
                mqrt_route_refresh(subscription->route);
    } else {
        hand_over_queues(group);
    }
    mqrt_group_check_progress(group);
}

/* ---- Commands ---- */

void mqrt_group_restore(mqrt_group *group, const mqrt_queue *queue, int64_t offset,
                        const mqrt_mark *last)
{
    MQRT_CHECK(group->mode == MQRT_BROADCASTING && group->state == MQRT_GROUP_NEW);
    mqrt_subscribed_topic *subscription = add_subscription(group, queue->topic);
    mqrt_pq *pq =
        mqrt_pq_of(subscription, mqrt_broker_named(group->core, queue->broker), queue->id, false);
    pq->committer.stored = offset;
    if (last)
        mqrt_log_history_add(&pq->log_check.log_history, *last);
    subscription->has_offsets = true;
}

void mqrt_group_restore_start(mqrt_group *group, const char *topic, int64_t epoch_ms)
{
    MQRT_CHECK(group->mode == MQRT_BROADCASTING && group->state == MQRT_GROUP_NEW);
    mqrt_start_time_merge(add_subscription(group, topic), epoch_ms, true);
}

static mqrt_pq *being_consumed(mqrt_group *group, const mqrt_queue *queue)
{
    MQRT_LIST_EACH (pq, group->held, mqrt_pq, held)
        if (mqrt_pq_is_open(pq) && mqrt_queue_compare(&pq->name, queue) == 0)
            return pq;
    return NULL;
}

bool mqrt_group_pause_queue(mqrt_group *group, const mqrt_queue *queue, bool paused)
{
    mqrt_pq *pq = being_consumed(group, queue);
    if (pq) {
        pq->ordering.paused = paused;
        pq->ordering.paused_ms = group->core->now_ms;
        mqrt_pq_step(pq);
    }
    return pq != NULL;
}

bool mqrt_group_seek(mqrt_group *group, const mqrt_queue *queue, mqrt_position position)
{
    mqrt_pq *pq = being_consumed(group, queue);
    return pq && mqrt_pq_seek(pq, position);
}

bool mqrt_group_skip(mqrt_group *group, const mqrt_queue *queue, int64_t offset)
{
    mqrt_pq *pq = being_consumed(group, queue);
    mqrt_slot *head = pq ? mqrt_window_head(&pq->window) : NULL;
    return head && mqrt_slot_offset(head) == offset &&
           mqrt_dispatcher_skip(&group->dispatcher, head);
}
