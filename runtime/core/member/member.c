#include "core/member/member.h"

#include "remoting/message.h"
#include "remoting/wire/tags.h"

void mqrt_process_announce(mqrt_process *process, mqrt_news news)
{
    if (!process->news && process->owner)
        mqrt_env_wake(&process->client.env,
                      (mqrt_wakeup){.kind = MQRT_WAKEUP_NEWS, .owner = process->owner});
    process->news |= news;
}

mqrt_subscription *mqrt_member_subscription(const mqrt_member *member, const char *topic)
{
    MQRT_EACH (subscription, member->subscriptions)
        if (strcmp(subscription->route->topic, topic) == 0)
            return subscription;
    return NULL;
}

void mqrt_member_refuse(mqrt_member *member, const char *what, const char *why)
{
    mqrt_log_throttled(member->env, MQRT_ERROR, "%s: %s: %s", member->name, what, why);
    if (!member->process->is_ready)
        mqrt_process_announce(member->process, MQRT_NEWS_REFUSED);
}

/* admission.h says why a filter has the lowest version until it has been compared. */
mqrt_filter mqrt_subscription_filter(const mqrt_subscription *subscription)
{
    return (mqrt_filter){
        .topic = subscription->route->topic,
        .expression = subscription->expression,
        .sql = subscription->sql,
        .version = subscription->is_compared ? subscription->member->subscription_version
                                             : MQRT_LOWEST_FILTER_VERSION,
    };
}

mqrt_filters mqrt_member_filters(const mqrt_member *member)
{
    mqrt_filters filters = {0};
    MQRT_EACH (subscription, member->subscriptions)
        if (subscription->is_active)
            MQRT_PUSH(filters, mqrt_subscription_filter(subscription));
    return filters;
}

bool mqrt_subscription_matches(const mqrt_subscription *subscription, const mqrt_record *record)
{
    if (subscription->parent)
        return mqrt_properties_is_pop_retry(record->properties);
    mqrt_str expression = mqrt_str_of(subscription->expression);
    return subscription->sql || mqrt_tags_match_all(expression) ||
           mqrt_tags_match(expression, mqrt_properties_tag(record->properties));
}
