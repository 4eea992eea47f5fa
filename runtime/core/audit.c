#include "core/audit.h"

#include "core/group.h"
#include "core/route.h"
#include "core/session.h"
#include "remoting/wire/tags.h"

#include <ctype.h>

/* Lets a burst of rebalances pass, and stays out of a hand-over's way. */
enum { AUDIT_DELAY_MS = 1000, DEPARTURE_DELAY_MS = 100 };

static mqrt_group *group_of(mqrt_audit *audit)
{
    return MQRT_OWNER(audit, mqrt_group, rebalance.audit);
}

static bool has_every_tag(mqrt_str expression, mqrt_str of)
{
    if (mqrt_tags_match_all(of))
        return mqrt_tags_match_all(expression);
    for (mqrt_str tag; mqrt_tags_next(&of, &tag);)
        if (!mqrt_tags_match(expression, tag))
            return false;
    return true;
}

/* Drops spaces, and puts the rest in `text`. Quoted strings stay as they are. */
static void squeeze(mqrt_buf *text, mqrt_str sql)
{
    bool quoted = false;
    for (size_t i = 0; i < sql.size; i++) {
        quoted ^= sql.at[i] == '\'';
        if (quoted || !isspace((unsigned char)sql.at[i]))
            mqrt_buf_add(text, (mqrt_str){&sql.at[i], 1});
    }
}

static bool same_sql(mqrt_str a, mqrt_str b)
{
    mqrt_buf left = {0}, right = {0};
    squeeze(&left, a);
    squeeze(&right, b);
    bool same = mqrt_str_equal(mqrt_buf_str(&left), mqrt_buf_str(&right));
    mqrt_buf_deinit(&left);
    mqrt_buf_deinit(&right);
    return same;
}

static mqrt_str text_of(const mqrt_json *theirs_json, const char *field)
{
    return mqrt_str_of(mqrt_json_text(mqrt_json_get(theirs_json, field)));
}

bool mqrt_audit_is_sql(const mqrt_json *theirs_json)
{
    return mqrt_str_is(text_of(theirs_json, "expressionType"), "SQL92");
}

bool mqrt_audit_same_filter(const mqrt_subscribed_topic *subscription, const mqrt_json *theirs_json)
{
    mqrt_str ours = mqrt_str_of(subscription->expression),
             theirs = text_of(theirs_json, "subString");
    if (subscription->sql != mqrt_audit_is_sql(theirs_json))
        return false;
    return subscription->sql ? same_sql(ours, theirs)
                             : has_every_tag(ours, theirs) && has_every_tag(theirs, ours);
}

/* A broker keeps the newest subscription while the group has any member, even after the member
 * that sent it has left. New members compare theirs with it, so it must be replaced. */
static bool replace_if_different(mqrt_group *group, const mqrt_json *table)
{
    MQRT_JSON_EACH (theirs, table) {
        const mqrt_subscribed_topic *subscription =
            mqrt_group_subscription(group, theirs->key ? theirs->key->text : "");
        if (!subscription || !subscription->subscribed ||
            !mqrt_audit_same_filter(subscription, theirs)) {
            int64_t version = mqrt_json_int(mqrt_json_get(theirs, "subVersion"), 0);
            mqrt_group_resend_subscriptions(
                group, MQRT_CLAMP(version, group->core->epoch_ms, INT64_MAX / 2));
            return true;
        }
    }
    return false;
}

/* The broker keeps what the last heartbeat said, so of two members that differ, one sees it. */
static void compare_subscriptions(const mqrt_group *group, const mqrt_json *table)
{
    MQRT_JSON_EACH (theirs, table) {
        const char *topic = theirs->key ? theirs->key->text : "";
        const char *expression = mqrt_json_text(mqrt_json_get(theirs, "subString"));
        const mqrt_subscribed_topic *subscription = mqrt_group_subscription(group, topic);
        if (!expression || mqrt_str_starts(mqrt_str_of(topic), MQRT_RETRY_PREFIX))
            continue;
        if (!subscription || !subscription->subscribed)
            mqrt_complain(group->core, MQRT_WARN,
                          "%s: subscriptions differ: another member takes topic %s and this one "
                          "does not, so some of its queues go unread",
                          group->name, topic);
        else if (!mqrt_audit_same_filter(subscription, theirs))
            mqrt_complain(
                group->core, MQRT_WARN,
                "%s: subscriptions differ: another member filters %s by \"%s\" and this one "
                "by \"%s\", so each passes over messages that the other wants",
                group->name, topic, expression, subscription->expression);
    }
    MQRT_EACH (subscription, group->subscriptions)
        if (table && subscription->subscribed && !subscription->is_retry &&
            !mqrt_json_get(table, subscription->route->topic))
            mqrt_complain(
                group->core, MQRT_WARN,
                "%s: subscriptions differ: another member does not take topic %s, so some "
                "of its queues go unread",
                group->name, subscription->route->topic);
}

static void warn_of_other_clients(const mqrt_group *group, const mqrt_json *connections)
{
    if (group->tuning.java_strategy || group->tuning.broker_assigns)
        return;
    MQRT_JSON_EACH (connection, connections) {
        const char *id = mqrt_json_text(mqrt_json_get(connection, "clientId"));
        const char *language = mqrt_json_text(mqrt_json_get(connection, "language"));
        if (id && language && strcmp(language, "OTHER") != 0) {
            mqrt_complain(group->core, MQRT_WARN,
                          "%s: member %s is not mqrt (%s), and the strategy is not one of Java's: "
                          "some queues may be read twice and others not at all",
                          group->name, id, language);
            return;
        }
    }
}

static void on_connections(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_audit *audit = MQRT_OWNER(rpc, mqrt_audit, rpc);
    mqrt_json *json = mqrt_reply_json(reply);
    audit->forbidden = mqrt_reply_is_refusal(reply);
    const mqrt_json *table = mqrt_json_get(json, "subscriptionTable");
    if (!audit->after_departure || !replace_if_different(group_of(audit), table))
        compare_subscriptions(group_of(audit), table);
    audit->after_departure &= reply->code == MQRT_NO_REPLY;
    warn_of_other_clients(group_of(audit), mqrt_json_get(json, "connectionSet"));
    mqrt_json_free(json);
}

static void on_timer(mqrt_timer *timer)
{
    mqrt_audit *audit = MQRT_OWNER(timer, mqrt_audit, timer);
    mqrt_session *coordinator = mqrt_rebalance_coordinator(group_of(audit), NULL);
    if (!coordinator || mqrt_rpc_is_busy(&audit->rpc))
        return;
    mqrt_frame request = {.code = MQRT_REQ_CONNECTIONS};
    mqrt_frame_set(&request, "consumerGroup", group_of(audit)->name);
    mqrt_rpc_send(&audit->rpc, coordinator->peer, &request, MQRT_RPC_TIMEOUT_MS, on_connections);
}

void mqrt_audit_request(mqrt_audit *audit)
{
    if (!audit->forbidden)
        mqrt_within(group_of(audit)->core, &audit->timer, AUDIT_DELAY_MS, on_timer);
}

void mqrt_audit_departure(mqrt_audit *audit)
{
    audit->after_departure = true;
    if (!audit->forbidden)
        mqrt_within(group_of(audit)->core, &audit->timer, DEPARTURE_DELAY_MS, on_timer);
}

void mqrt_audit_cancel(mqrt_audit *audit)
{
    mqrt_rpc_cancel(&audit->rpc);
    mqrt_cancel(group_of(audit)->core, &audit->timer);
}
