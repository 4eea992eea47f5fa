/* Who is in a group, and what it subscribes to. A member is a connection, not an id, and the group
 * has one table of subscriptions, which each heartbeat rewrites. */
#include "remoting/wire/tags.h"
#include "sandbox/request.h"

static void notify(const sb_group *group)
{
    const mqrt_node *node = group->node;
    if (node->sandbox->options.no_notices || (group->broadcasting && !sb_is_4(node)))
        return;
    mqrt_frame notice = {.code = MQRT_REQ_MEMBERS_CHANGED, .flag = MQRT_FRAME_ONEWAY};
    mqrt_frame_set_str(&notice, "consumerGroup", group->name);
    MQRT_LIST_EACH (member, group->members, sb_member, in_group)
        sb_connection_ask(member->connection, &notice);
}

static void free_subscription(sb_subscription *subscription)
{
    mqrt_list_remove(&subscription->link);
    sb_filter_deinit(&subscription->filter);
    free(subscription->topic);
    free(subscription->type);
    free(subscription->expression);
    free(subscription);
}

void sb_member_leave(sb_member *member, bool tell)
{
    sb_group *group = member->group;
    mqrt_list_remove(&member->in_group);
    mqrt_list_remove(&member->in_connection);
    free(member->id);
    free(member);
    if (tell)
        notify(group);
    if (group->members.count > 0)
        return;
    MQRT_LIST_EACH (subscription, group->subscriptions, sb_subscription, link)
        free_subscription(subscription);
    sb_replace(&group->consume_type, NULL);
    sb_replace(&group->from_where, NULL);
}

sb_member *sb_member_named(const sb_group *group, mqrt_str id)
{
    MQRT_LIST_EACH (member, group->members, sb_member, in_group)
        if (mqrt_str_is(id, member->id))
            return member;
    return NULL;
}

static sb_member *member_on(const sb_connection *connection, const sb_group *group)
{
    MQRT_LIST_EACH (member, connection->memberships, sb_member, in_connection)
        if (member->group == group)
            return member;
    return NULL;
}

sb_subscription *sb_subscription_to(const sb_group *group, mqrt_str topic)
{
    MQRT_LIST_EACH (subscription, group->subscriptions, sb_subscription, link)
        if (mqrt_str_is(topic, subscription->topic))
            return subscription;
    return NULL;
}

/* Says whether the connection is new to the group. */
static bool register_member(const sb_request *request, sb_group *group, const char *id)
{
    sb_member *member = member_on(request->connection, group);
    bool is_new = !member;
    if (is_new) {
        member = MQRT_NEW(sb_member);
        member->group = group;
        member->connection = request->connection;
        mqrt_list_append(&group->members, &member->in_group);
        mqrt_list_append(&request->connection->memberships, &member->in_connection);
    }
    sb_replace(&member->id, id);
    member->version = request->frame->version;
    member->language = request->frame->language;
    member->heartbeat_us = sb_now(request->node);
    return is_new;
}

/* For tags the broker trusts the client's codes, and looks at the text only for a star. */
static void read_subscription(sb_subscription *subscription, const mqrt_json *json, bool version_4)
{
    mqrt_str type = sb_text(json, "expressionType"), expression = sb_text(json, "subString");
    sb_replace(&subscription->type, type.at ? type.at : "TAG");
    sb_replace(&subscription->expression, expression.at ? expression.at : "");
    sb_filter *filter = &subscription->filter;
    sb_filter_deinit(filter);
    if (sb_filter_is_sql(type)) {
        sb_filter_compile(filter, type, expression, version_4);
    } else if (!mqrt_str_is(expression, "*")) {
        filter->by_tag = true;
        MQRT_JSON_EACH (code, mqrt_json_get(json, "codeSet"))
            MQRT_PUSH(filter->codes, (int32_t)mqrt_json_int(code, 0));
    }
}

/* Says whether a topic came or went. */
static bool update_subscriptions(sb_group *group, const mqrt_json *list)
{
    bool changed = false;
    MQRT_JSON_EACH (json, list) {
        mqrt_str topic = sb_text(json, "topic");
        int64_t version =
            mqrt_json_int(mqrt_json_get(json, "subVersion"), sb_epoch_ms(group->node));
        sb_subscription *subscription = sb_subscription_to(group, topic);
        bool is_new = !subscription;
        if (is_new) {
            subscription = MQRT_NEW(sb_subscription);
            subscription->topic = mqrt_str_dup(topic);
            mqrt_list_append(&group->subscriptions, &subscription->link);
        }
        if (is_new || version > subscription->version) {
            subscription->version = version;
            read_subscription(subscription, json, sb_is_4(group->node));
        }
        subscription->listed = true;
        changed |= is_new;
    }
    MQRT_LIST_EACH (subscription, group->subscriptions, sb_subscription, link) {
        changed |= !subscription->listed;
        if (subscription->listed)
            subscription->listed = false;
        else
            free_subscription(subscription);
    }
    return changed;
}

static void register_consumer(const sb_request *request, const char *id, const mqrt_json *consumer)
{
    mqrt_node *node = request->node;
    mqrt_str name = sb_text(consumer, "groupName");
    sb_group *group = sb_group_ensure(node, name);
    if (!group && !sb_is_4(node))
        return;
    if (group && !sb_is_replica(node))
        sb_group_retry_topic(group);
    if (!group)
        group = sb_group_entry(node, name);

    sb_replace(&group->consume_type, sb_text(consumer, "consumeType").at);
    sb_replace(&group->from_where, sb_text(consumer, "consumeFromWhere").at);
    group->broadcasting = mqrt_str_is(sb_text(consumer, "messageModel"), "BROADCASTING");
    bool joined = register_member(request, group, id);
    bool changed = update_subscriptions(group, mqrt_json_get(consumer, "subscriptionDataSet"));
    if ((joined || changed) && !group->settings.no_notices)
        notify(group);
}

int sb_serve_heartbeat(sb_request *request)
{
    mqrt_str id = sb_text(request->json, "clientID");
    MQRT_JSON_EACH (consumer, mqrt_json_get(request->json, "consumerDataSet"))
        register_consumer(request, id.at ? id.at : "", consumer);
    if (!sb_is_4(request->node)) {
        mqrt_frame_set(&request->reply->frame, "IS_SUPPORT_HEART_BEAT_V2", "true");
        mqrt_frame_set(&request->reply->frame, "IS_SUB_CHANGE", "true");
    }
    return MQRT_SUCCESS;
}

int sb_serve_unregister(sb_request *request)
{
    sb_group *group = sb_group_online(request->node, sb_field(request, "consumerGroup"));
    sb_member *member = member_on(request->connection, group);
    if (member)
        sb_member_leave(member, false);
    if (group && !group->settings.no_notices)
        notify(group);
    return MQRT_SUCCESS;
}

int sb_serve_members(sb_request *request)
{
    mqrt_str name = sb_field(request, "consumerGroup");
    const sb_group *group = sb_group_online(request->node, name);
    if (!group)
        return sb_refuse(request, MQRT_SYSTEM_ERROR, "no consumer for this group, %.*s",
                         MQRT_STR_ARGS(name));
    mqrt_buf *out = &request->reply->body;
    mqrt_json_write(out, "{'consumerIdList':[");
    MQRT_LIST_EACH (member, group->members, sb_member, in_group)
        mqrt_json_write(out, "%,%s", member->id);
    mqrt_json_write(out, "]}");
    return MQRT_SUCCESS;
}

int sb_serve_check_filter(sb_request *request)
{
    const mqrt_json *subscription = mqrt_json_get(request->json, "subscriptionData");
    mqrt_str type = sb_text(subscription, "expressionType");
    if (!sb_filter_is_sql(type))
        return MQRT_SUCCESS;
    if (request->node->sandbox->options.no_sql)
        return sb_refuse(request, MQRT_SYSTEM_ERROR,
                         "The broker does not support consumer to filter message by %s", type.at);
    if (!sb_filter_compile(&request->filter, type, sb_text(subscription, "subString"),
                           sb_is_4(request->node)))
        return sb_refuse(request, MQRT_BAD_FILTER, "Invalid SQL92 expression");
    return MQRT_SUCCESS;
}

static void write_subscription(mqrt_buf *out, const sb_subscription *subscription)
{
    mqrt_json_write(out, "%,%s:{'classFilterMode':false,'codeSet':[", subscription->topic);
    MQRT_EACH (code, subscription->filter.codes)
        mqrt_json_write(out, "%,%d", code);
    mqrt_json_write(out, "],'expressionType':%s,'subString':%s,'subVersion':%l,'tagsSet':[",
                    subscription->type, subscription->expression, subscription->version);
    mqrt_str rest = mqrt_str_of(subscription->expression), tag;
    while (subscription->filter.by_tag && mqrt_tags_next(&rest, &tag))
        mqrt_json_write(out, "%,%S", tag);
    mqrt_json_write(out, "],'topic':%s}", subscription->topic);
}

int sb_serve_connections(sb_request *request)
{
    mqrt_str name = sb_field(request, "consumerGroup");
    const sb_group *group = sb_group_online(request->node, name);
    if (!group)
        return sb_refuse(request, MQRT_GROUP_OFFLINE, "the consumer group[%.*s] not online",
                         MQRT_STR_ARGS(name));
    mqrt_buf *out = &request->reply->body;
    mqrt_json_write(out, "{'connectionSet':[");
    MQRT_LIST_EACH (member, group->members, sb_member, in_group)
        mqrt_json_write(out, "%,{'clientAddr':%s,'clientId':%s,'language':%s,'version':%d}",
                        member->connection->peer, member->id, mqrt_language_name(member->language),
                        member->version);
    mqrt_json_write(out, "],'consumeFromWhere':%s,'consumeType':%s,'messageModel':%s,",
                    group->from_where, group->consume_type,
                    group->broadcasting ? "BROADCASTING" : "CLUSTERING");
    mqrt_json_write(out, "'subscriptionTable':{");
    MQRT_LIST_EACH (subscription, group->subscriptions, sb_subscription, link)
        write_subscription(out, subscription);
    mqrt_json_write(out, "}}");
    return MQRT_SUCCESS;
}
