/* `mqrt.native.disk`: what Lua's own files lack for keeping state. These block the caller's thread,
 * and give their results as the `io` library does. */
#include "base/base.h"
#include "driver/uv/modules/modules.h"

#include <lauxlib.h>
#include <sys/stat.h>
#include <unistd.h>

static FILE *check_file(lua_State *L)
{
    const luaL_Stream *stream = luaL_checkudata(L, 1, LUA_FILEHANDLE);
    luaL_argcheck(L, stream->closef, 1, "the file is closed");
    return stream->f;
}

static int disk_make_folder(lua_State *L)
{
    const char *path = luaL_checkstring(L, 1);
    return luaL_fileresult(L, mkdir(path, 0777) == 0, path);
}

/* Unlike flock's, this lock does not pass to a program that a handler starts. */
static int disk_lock(lua_State *L)
{
    return luaL_fileresult(L, lockf(fileno(check_file(L)), F_TLOCK, 0) == 0, NULL);
}

static int disk_sync(lua_State *L)
{
    FILE *file = check_file(L);
    return luaL_fileresult(L, fflush(file) == 0 && fsync(fileno(file)) == 0, NULL);
}

int luaopen_mqrt_native_disk(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"make_folder", disk_make_folder},
        {"lock", disk_lock},
        {"sync", disk_sync},
        {NULL, NULL},
    };
    luaL_newlib(L, functions);
    return 1;
}
