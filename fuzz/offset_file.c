/* The file of a broadcasting member's offsets. */
#include "lua_target.h"
#include "lualib/msgpack/msgpack.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return fuzz_lua("fuzz/offset_file.lua", NULL, fuzz_input(data, size));
}
