/* Logging from Lua. */
#include "host/log.h"

#include "bindings/bindings.h"

/* log(level, text, name, value, is_json, name, …) */
static int task_log(lua_State *L)
{
    mqrt_host *host = mqrt_task_self(L)->host;
    mqrt_level level = (mqrt_level)luaL_checkoption(L, 1, NULL, mqrt_log_levels);
    int top = lua_gettop(L);
    if (level < host->log_level)
        return 0;
    mqrt_str text = mqrt_lua_check_str(L, 2);
    mqrt_buf *line = mqrt_lua_new_buf(L);
    mqrt_log_begin(line, host, level, text);
    for (int i = 3; i + 2 <= top; i += 3) {
        mqrt_log_add_field(line, host, mqrt_lua_check_str(L, i), mqrt_lua_check_str(L, i + 1),
                           lua_toboolean(L, i + 2));
    }
    mqrt_log_end(line, host, level);
    return 0;
}

static int task_logs(lua_State *L)
{
    mqrt_level level = (mqrt_level)luaL_checkoption(L, 1, NULL, mqrt_log_levels);
    lua_pushboolean(L, level >= mqrt_task_self(L)->host->log_level);
    return 1;
}

static int task_set_log(lua_State *L)
{
    mqrt_host *host = mqrt_task_self(L)->host;
    host->log_level = (mqrt_level)luaL_checkoption(L, 1, NULL, mqrt_log_levels);
    host->log_json = lua_toboolean(L, 2);
    return 0;
}

static int task_escape(lua_State *L)
{
    mqrt_str text = mqrt_lua_check_str(L, 1);
    mqrt_buf *escaped = mqrt_lua_new_buf(L);
    mqrt_log_add_escaped(escaped, text, false);
    mqrt_lua_push_buf(L, escaped);
    return 1;
}

const luaL_Reg mqrt_bind_log[] = {
    {"log", task_log},
    {"logs", task_logs},
    {"escape", task_escape},
    {NULL, NULL},
};

const luaL_Reg mqrt_bind_log_settings[] = {{"set_log", task_set_log}, {NULL, NULL}};
