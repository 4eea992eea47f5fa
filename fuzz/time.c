/* Times as people type them. */
#include "lua_target.h"
#include "lualib/msgpack/msgpack.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return fuzz_lua("fuzz/time.lua", NULL, fuzz_input(data, size));
}
