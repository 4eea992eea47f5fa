#include "lualib/json/library.h"

#include "lualib/value.h"

const mqrt_json_library *mqrt_json_library_get(lua_State *L)
{
    /* The module is never unloaded, so all states share it. */
    static const mqrt_json_library *_Atomic library;
    if (!library) {
        luaL_checkstack(L, 2, NULL);
        library = mqrt_value_require_pointer(L, "mqrt.native.simdjson", "library");
    }
    return library;
}
