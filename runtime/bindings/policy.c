/* What the policy task reads from its jobs, and how it answers them. */
#include "bindings/job.h"

#include <math.h>

static void push_share(lua_State *L, const mqrt_topic_allocation *share)
{
    lua_createtable(L, 0, 3);
    mqrt_lua_set_text(L, "topic", share->topic);
    lua_pushboolean(L, share->is_retry);
    lua_setfield(L, -2, "is_retry");
    lua_createtable(L, (int)share->queue_count, 0);
    for (size_t i = 0; i < share->queue_count; i++) {
        mqrt_lua_push_queue(L, &share->queues[i]);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    lua_setfield(L, -2, "queues");
}

static int job_allocation(lua_State *L)
{
    const mqrt_job *job = mqrt_lua_check_job(L, MQRT_JOB_ALLOCATE, MQRT_JOB_ALLOCATE)->job;
    const mqrt_allocation *allocation = job->allocation;
    lua_createtable(L, 0, 4);
    mqrt_lua_set_int(L, "group", (int64_t)job->group_index + 1);
    mqrt_lua_set_text(L, "me", allocation->me);
    lua_createtable(L, (int)allocation->member_count, 0);
    for (size_t i = 0; i < allocation->member_count; i++) {
        lua_pushstring(L, allocation->members[i]);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    lua_setfield(L, -2, "members");
    lua_createtable(L, (int)allocation->topic_count, 0);
    for (size_t i = 0; i < allocation->topic_count; i++) {
        push_share(L, &allocation->topics[i]);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    lua_setfield(L, -2, "shares");
    return 1;
}

static int job_take(lua_State *L)
{
    mqrt_allocation *allocation =
        mqrt_lua_check_job(L, MQRT_JOB_ALLOCATE, MQRT_JOB_ALLOCATE)->job->allocation;
    mqrt_topic_allocation *share =
        &allocation
             ->topics[mqrt_lua_check_index(L, luaL_checkinteger(L, 2), allocation->topic_count)];
    luaL_checktype(L, 3, LUA_TTABLE);
    for (lua_Integer i = 1; lua_rawgeti(L, 3, i) != LUA_TNIL; i++) {
        share->taken[mqrt_lua_check_index(L, lua_tointeger(L, -1), share->queue_count)] = true;
        lua_pop(L, 1);
    }
    share->answered = true;
    return 0;
}

static int job_rebalance_at(lua_State *L)
{
    mqrt_allocation *allocation =
        mqrt_lua_check_job(L, MQRT_JOB_ALLOCATE, MQRT_JOB_ALLOCATE)->job->allocation;
    allocation->again_epoch_ms = (int64_t)ceil(luaL_checknumber(L, 2) * 1e3);
    return 0;
}

static int job_origin(lua_State *L)
{
    static const char *const reasons[] = {"new_group", "new_queue", "out_of_range", "resume"};
    const mqrt_job *job = mqrt_lua_check_job(L, MQRT_JOB_START, MQRT_JOB_START)->job;
    const mqrt_start_request *origin = job->start;
    lua_pushinteger(L, (lua_Integer)job->group_index + 1);
    mqrt_lua_push_queue(L, origin->queue);
    lua_createtable(L, 0, 4);
    mqrt_lua_set_text(L, "reason", reasons[origin->reason]);
    mqrt_lua_set_int(L, "min", origin->min);
    mqrt_lua_set_int(L, "max", origin->max);
    if (origin->stored >= 0)
        mqrt_lua_set_int(L, "stored", origin->stored);
    return 3;
}

static int job_start_at(lua_State *L)
{
    mqrt_start_request *origin = mqrt_lua_check_job(L, MQRT_JOB_START, MQRT_JOB_START)->job->start;
    origin->position = mqrt_lua_check_position(L, 2);
    origin->answered = true;
    return 0;
}

static const luaL_Reg METHODS[] = {
    {"allocation", job_allocation}, {"take", job_take},         {"rebalance_at", job_rebalance_at},
    {"origin", job_origin},         {"start_at", job_start_at}, {NULL, NULL},
};

static int continue_claim(lua_State *L, int status, lua_KContext context)
{
    static const mqrt_job_class class = {"mqrt.policy_job", METHODS};
    (void)status, (void)context;
    mqrt_task *task = mqrt_task_self(L);
    int results = mqrt_lua_next_job(L, task, MQRT_NEVER, continue_claim);
    return results ? results : mqrt_lua_push_job(L, task, &class);
}

static int task_claim(lua_State *L)
{
    return continue_claim(L, LUA_OK, 0);
}

const luaL_Reg mqrt_bind_policy[] = {{"claim", task_claim}, {NULL, NULL}};
