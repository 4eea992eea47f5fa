/* mqrt's own Lua modules are compiled into the command. Compiling them would be most of what a
 * start or a reload costs, and the files on the disk may have been upgraded meanwhile. */
#include "driver/uv/state/state.h"

#include <lauxlib.h>

static int open_module(lua_State *L)
{
    const mqrt_module *module = lua_touserdata(L, lua_upvalueindex(1));
    if (luaL_loadbufferx(L, module->code, module->size, module->name, "b") != LUA_OK)
        return lua_error(L);
    lua_call(L, 0, 1);
    return 1;
}

void mqrt_library_preload(lua_State *L)
{
    for (const mqrt_module *module = mqrt_library_modules; module->name; module++) {
        lua_pushlightuserdata(L, (void *)module);
        lua_pushcclosure(L, open_module, 1);
        lua_setfield(L, -2, module->name);
    }
}
