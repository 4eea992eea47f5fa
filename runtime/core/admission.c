#include "core/admission.h"

#include "core/group.h"
#include "core/route.h"
#include "core/session.h"

enum {
    /* A member answers from its I/O thread. The connection of a dead machine never does. */
    LIFE_SIGN_TIMEOUT_MS = 1000,
    POLL_MS = 400,
    /* A process that waits for our id asks again well within this. */
    WAITER_MEMORY_MS = 3000,
    /* Keeps apart two processes that step back at the same moment. */
    JITTER_MS = 1000,
};

static bool has_filters_to_compare(const mqrt_group *group)
{
    MQRT_EACH (subscription, group->subscriptions)
        if (subscription->subscribed && !subscription->compared)
            return true;
    return false;
}

static bool is_registered(const mqrt_session *session)
{
    return session->peer && session->peer->open &&
           session->admission.connection == session->peer->connection;
}

static void ask(mqrt_session *session, int code, int64_t timeout_ms, mqrt_rpc_fn *done)
{
    mqrt_frame request = {.code = code};
    mqrt_frame_set(&request, "consumerGroup", session->group->name);
    if (code == MQRT_REQ_RUNNING_INFO) {
        mqrt_frame_set(&request, "clientId", session->group->core->id);
        mqrt_frame_set(&request, "jstackEnable", "false");
        mqrt_frame_set(&request, "mqrtSameId", "true");
    }
    mqrt_rpc_send(&session->rpc, session->peer, &request, timeout_ms, done);
}

/* Any other failure means that there is nothing to see, or that this account may not see it. */
static bool is_worth_repeating(const mqrt_reply *reply)
{
    return reply->code == MQRT_NO_REPLY || reply->code == MQRT_BUSY;
}

static void pass(mqrt_session *session)
{
    mqrt_admission *admission = &session->admission;
    if (admission->step == MQRT_ADMISSION_FIRST_CHECK) {
        admission->step = MQRT_ADMISSION_HEARTBEAT;
        admission->connection = session->peer->connection;
        mqrt_session_continue(session, 0);
    } else {
        admission->step = MQRT_ADMISSION_PASSED;
        mqrt_admission_conclude(session->group);
        mqrt_session_succeed(session);
    }
}

/* ---- The subscriptions ---- */

/* What is wrong with ours beside `theirs`, for the caller to free; or NULL. */
static char *find_conflict(const mqrt_group *group, const mqrt_json *theirs)
{
    const char *topic = theirs->key ? theirs->key->text : "";
    const char *expression = mqrt_json_text(mqrt_json_get(theirs, "subString"));
    const mqrt_subscribed_topic *subscription = mqrt_group_subscription(group, topic);
    if (!expression || mqrt_str_starts(mqrt_str_of(topic), MQRT_RETRY_PREFIX))
        return NULL;
    if (subscription && subscription->subscribed && !subscription->compared &&
        !mqrt_audit_same_filter(subscription, theirs))
        return mqrt_format(
            "the running members filter %s by %s\"%s\" and this one by %s\"%s\", so each would "
            "skip messages that the other wants. To change a filter safely, stop every member and "
            "then start the new ones, or use a new group",
            topic, mqrt_audit_is_sql(theirs) ? "SQL92 " : "", expression,
            subscription->sql ? "SQL92 " : "", subscription->expression);
    return NULL;
}

static void on_subscriptions(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_session *session = MQRT_OWNER(rpc, mqrt_session, rpc);
    mqrt_group *group = session->group;
    if (is_worth_repeating(reply)) {
        mqrt_session_fail(session, reply);
        return;
    }
    mqrt_json *json = mqrt_reply_json(reply);
    char *conflict = NULL;
    MQRT_JSON_EACH (theirs, mqrt_json_get(json, "subscriptionTable"))
        conflict = conflict ? conflict : find_conflict(group, theirs);
    mqrt_json_free(json);
    if (!conflict) {
        pass(session);
        return;
    }
    mqrt_complain(group->core, MQRT_ERROR,
                  "%s: subscriptions differ: %s. --allow-resubscribe joins all the same",
                  group->name, conflict);
    free(conflict);
    mqrt_announce(group->core, MQRT_NEWS_REFUSED);
}

static void check_subscriptions(mqrt_session *session)
{
    if (session->admission.has_others && has_filters_to_compare(session->group))
        ask(session, MQRT_REQ_CONNECTIONS, MQRT_RPC_TIMEOUT_MS, on_subscriptions);
    else
        pass(session);
}

void mqrt_admission_conclude(mqrt_group *group)
{
    bool has_passed = false;
    MQRT_EACH (session, group->sessions) {
        bool is_out_of_reach = session->state == MQRT_SESSION_NONE ||
                               (mqrt_session_is_away(session) && session->tried);
        if (session->admission.step == MQRT_ADMISSION_PASSED)
            has_passed = true;
        else if (!is_out_of_reach)
            return;
    }
    MQRT_EACH (subscription, group->subscriptions)
        subscription->compared |= has_passed && subscription->subscribed;
}

/* ---- The id ---- */

/* A process that has only lost its connection is listed again within the head start. */
static void postpone(mqrt_session *session)
{
    const mqrt_core *core = session->group->core;
    uint64_t seed = core->id_bits[0] ^ (uint64_t)core->now_ms;
    session->admission.wait_until_ms =
        core->now_ms + MQRT_HEAD_START_MS + (int64_t)(mqrt_random(&seed) % JITTER_MS);
}

/* Leaves every broker, or each of two processes could keep the other from one of them. Closing is
 * the only way to leave that a heartbeat in flight cannot undo. */
static void step_back(mqrt_session *session)
{
    mqrt_group *group = session->group;
    mqrt_complain(group->core, MQRT_ERROR,
                  "%s: another running member has the id %s, so this one takes no queue until that "
                  "one stops; give each its own --id",
                  group->name, group->core->id);
    MQRT_EACH (each, group->sessions) {
        postpone(each);
        if (is_registered(each))
            mqrt_peer_close(each->peer, "another member has this id");
    }
    mqrt_session_continue(session, POLL_MS);
}

static void check_waiting_time(mqrt_session *session)
{
    int64_t left_ms = session->admission.wait_until_ms - session->group->core->now_ms;
    if (left_ms > 0 && !session->group->admitted)
        mqrt_session_continue(session, MQRT_MIN(left_ms, POLL_MS));
    else
        check_subscriptions(session);
}

static void on_life_sign(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_session *session = MQRT_OWNER(rpc, mqrt_session, rpc);
    if (!session->peer->open || reply->code == MQRT_BUSY) {
        mqrt_session_fail(session, reply);
        return;
    }
    /* An account that may not ask waits until the broker drops the other connection. */
    session->admission.id_in_use |= reply->code == MQRT_SUCCESS || mqrt_reply_is_refusal(reply);
    if (session->admission.id_in_use && !session->group->admitted)
        step_back(session);
    else
        check_waiting_time(session);
}

/* Gives how often the broker lists our id. */
static size_t read_members(mqrt_session *session, const mqrt_reply *reply)
{
    mqrt_json *json = mqrt_reply_json(reply);
    size_t listed = 0, same = 0;
    MQRT_JSON_EACH (id, mqrt_json_get(json, "consumerIdList")) {
        listed++;
        same += strcmp(id->text, session->group->core->id) == 0;
    }
    mqrt_json_free(json);
    session->admission.has_others = listed > same;
    return same;
}

static void on_members(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_session *session = MQRT_OWNER(rpc, mqrt_session, rpc);
    mqrt_admission *admission = &session->admission;
    if (is_worth_repeating(reply)) {
        if (admission->id_in_use)
            postpone(session);
        mqrt_session_fail(session, reply);
        return;
    }
    size_t same_ids = read_members(session, reply);
    if (session->group->admitted || is_registered(session)) {
        if (!session->group->admitted && same_ids > admission->same_ids + 1)
            step_back(session);
        else
            check_subscriptions(session);
        return;
    }
    admission->same_ids = same_ids;
    if (same_ids == 0)
        check_waiting_time(session);
    else
        ask(session, MQRT_REQ_RUNNING_INFO, LIFE_SIGN_TIMEOUT_MS, on_life_sign);
}

void mqrt_admission_note_waiter(mqrt_group *group)
{
    group->waiter_until_ms = group->core->now_ms + WAITER_MEMORY_MS;
    mqrt_complain(group->core, MQRT_WARN,
                  "%s: another process has the id %s too, and waits until this one stops; give "
                  "each its own --id",
                  group->name, group->core->id);
}

bool mqrt_admission_is_id_shared(const mqrt_group *group)
{
    MQRT_EACH (session, group->sessions)
        if (session->admission.id_in_use && !group->admitted)
            return true;
    return group->waiter_until_ms > group->core->now_ms;
}

/* ---- The steps ---- */

bool mqrt_admission_check(mqrt_session *session)
{
    mqrt_admission *admission = &session->admission;
    const mqrt_group *group = session->group;
    if (!mqrt_group_is_clustered(group) || (group->admitted && !has_filters_to_compare(group)))
        admission->step = MQRT_ADMISSION_PASSED;
    else if (!is_registered(session))
        admission->step = MQRT_ADMISSION_FIRST_CHECK;

    if (admission->step == MQRT_ADMISSION_HEARTBEAT || admission->step == MQRT_ADMISSION_PASSED)
        return false;
    ask(session, MQRT_REQ_MEMBERS, MQRT_RPC_TIMEOUT_MS, on_members);
    return true;
}

bool mqrt_admission_confirm(mqrt_session *session)
{
    if (session->admission.step != MQRT_ADMISSION_HEARTBEAT)
        return false;
    session->admission.step = MQRT_ADMISSION_SECOND_CHECK;
    return mqrt_admission_check(session);
}
