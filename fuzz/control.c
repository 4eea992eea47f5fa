/* Requests on the control socket of a simulated member. */
#include "driver/sim/sim.h"
#include "lua_target.h"
#include "lualib/message/message.h"
#include "lualib/shared/shared.h"

int luaopen_mqrt_native_caller(lua_State *L);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const luaL_Reg modules[] = {
        {"mqrt.native.caller", luaopen_mqrt_native_caller},
        {"mqrt.native.message", luaopen_mqrt_native_message},
        {"mqrt.native.shared", luaopen_mqrt_native_shared},
        {"mqrt.native.sim", luaopen_mqrt_native_sim},
        {NULL, NULL},
    };
    return fuzz_lua("fuzz/control.lua", modules, fuzz_input(data, size));
}
