/* Scripts' JSON: `mqrt.json.view` against `mqrt.json.decode`. */
#include "lua_target.h"
#include "lualib/json/view.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return fuzz_lua("fuzz/json_view.lua", NULL, fuzz_input(data, size));
}
