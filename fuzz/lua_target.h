/* For targets that are written in Lua. fuzz/NAME.lua returns its first inputs as a list, whose
 * field `try` is given each input and fails by raising. libFuzzer is told which lines of Lua ran.
 */
#ifndef MQRT_FUZZ_LUA_TARGET_H
#define MQRT_FUZZ_LUA_TARGET_H

#include "fuzz.h"

#include <lauxlib.h>
#include <lualib.h>
#include <stdlib.h>

int luaopen_mqrt_native_digest(lua_State *L), luaopen_mqrt_native_json(lua_State *L),
    luaopen_mqrt_native_msgpack(lua_State *L), luaopen_mqrt_native_simdjson(lua_State *L),
    luaopen_mqrt_native_wire(lua_State *L);

__attribute__((section("__libfuzzer_extra_counters"))) static uint8_t lines_run[1 << 14];

static void count_line(lua_State *L, lua_Debug *frame)
{
    lua_getinfo(L, "S", frame);
    size_t place = frame->srclen * 7919 + (size_t)frame->linedefined * 613;
    lines_run[(place + (size_t)frame->currentline) % sizeof lines_run]++;
}

static void check_lua(lua_State *L, int status)
{
    if (status != LUA_OK) {
        fprintf(stderr, "%s\n", luaL_tolstring(L, -1, NULL));
        abort();
    }
}

/* Leaves `try` on the stack. `modules` are native ones that it needs besides the usual. */
static lua_State *open_target(const char *path, const luaL_Reg *modules)
{
    static const luaL_Reg usual[] = {
        {"mqrt.native.digest", luaopen_mqrt_native_digest},
        {"mqrt.native.json", luaopen_mqrt_native_json},
        {"mqrt.native.msgpack", luaopen_mqrt_native_msgpack},
        {"mqrt.native.simdjson", luaopen_mqrt_native_simdjson},
        {"mqrt.native.wire", luaopen_mqrt_native_wire},
        {NULL, NULL},
    };
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
    luaL_setfuncs(L, usual, 0);
    if (modules)
        luaL_setfuncs(L, modules, 0);
    check_lua(L, luaL_dostring(L, "package.path = 'lua/?.lua;./?.lua'"));
    check_lua(L, luaL_dofile(L, path));
    lua_getfield(L, -1, "try");
    lua_sethook(L, count_line, LUA_MASKLINE, 0);
    return L;
}

static int fuzz_lua(const char *path, const luaL_Reg *modules, mqrt_str input)
{
    static lua_State *L;
    if (!L)
        L = open_target(path, modules);
    lua_pushvalue(L, -1);
    lua_pushlstring(L, input.at, input.size);
    check_lua(L, lua_pcall(L, 1, 0, 0));
    lua_gc(
        L,
        LUA_GCCOLLECT); /* libFuzzer looks for leaks, slowly, after a run that frees too little. */
    return 0;
}

#endif
