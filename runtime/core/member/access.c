#include "core/member/access.h"

#include "remoting/pull.h"

const mqrt_access *mqrt_access_to(const mqrt_session *session,
                                  const mqrt_subscription *subscription)
{
    MQRT_EACH (access, session->accesses)
        if (access->subscription == subscription || access->subscription == subscription->parent)
            return access;
    return NULL;
}

bool mqrt_access_is_granted(const mqrt_session *session, const mqrt_subscription *subscription)
{
    const mqrt_access *access = mqrt_access_to(session, subscription);
    return mqrt_session_has_accepted(session, subscription) &&
           (session->member->mode == MQRT_PEEK ||
            (access && access->is_checked && !access->refusal));
}

static void refuse(mqrt_access *access, const char *setting)
{
    const mqrt_member *member = access->session->member;
    if (!access->refusal)
        access->refused_since_ms = member->env->now_ms;
    free(access->refusal);
    access->refusal =
        mqrt_format("%s does not let the group read %s: %s", access->session->broker->name,
                    access->subscription->route->topic, setting);
    mqrt_log_throttled(member->env, MQRT_ERROR, "%s: %s; waiting until that changes", member->name,
                       access->refusal);
}

static void allow(mqrt_access *access)
{
    const mqrt_member *member = access->session->member;
    if (access->refusal)
        mqrt_log(member->env, MQRT_INFO, "%s: %s lets the group read %s again", member->name,
                 access->session->broker->name, access->subscription->route->topic);
    free(access->refusal);
    access->refusal = NULL;
}

/* Other failures are ignored here: the real pulls will meet them, and report them. */
static void on_reply(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_access *access = MQRT_OWNER(rpc, mqrt_access, rpc);
    const char *setting = mqrt_reply_forbidding_setting(reply);
    if (setting)
        refuse(access, setting);
    else if (reply->status == MQRT_REPLY_OK)
        allow(access);
    access->is_checked = true;
    access->session->member->events->access_checked(access->session, access->subscription,
                                                    setting != NULL);
}

void mqrt_access_renew(mqrt_access *access)
{
    const mqrt_session *session = access->session;
    mqrt_check_access_request request = {session->member->name, access->subscription->route->topic};
    if (mqrt_session_is_joined(session) && !mqrt_rpc_is_busy(&access->rpc))
        mqrt_rpc_check_access(&access->rpc, mqrt_session_target(session), &request, on_reply);
}

void mqrt_access_request(mqrt_session *session, const mqrt_subscription *subscription)
{
    if (session->member->mode == MQRT_PEEK || mqrt_access_to(session, subscription) ||
        !mqrt_session_has_accepted(session, subscription))
        return;
    mqrt_access *access = MQRT_NEW(mqrt_access);
    access->session = session;
    access->subscription = subscription->parent ? subscription->parent : subscription;
    MQRT_PUSH(session->accesses, access);
    mqrt_access_renew(access);
}

void mqrt_accesses_free(mqrt_session *session)
{
    MQRT_EACH (access, session->accesses) {
        free(access->refusal);
        free(access);
    }
    free(session->accesses.at);
}
