/* Splits a stream into msgpack values. A parser that builds nothing finds the end of each value. It
 * resumes where it stopped, so a value that arrives in many pieces is scanned only once. */
#include "lualib/msgpack/msgpack.h"
#include "lualib/value.h"

#define MSGPACK_EMBED_STACK_SIZE MQRT_VALUE_MAX_DEPTH
#include <msgpack/unpack.h>
#include <msgpack/unpack_define.h>

/* The template copies the objects that its callbacks would make, and nothing reads them. */
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#define ignore(...) 0
#define msgpack_unpack_struct(name) struct scanner##name
#define msgpack_unpack_func(type, name) static inline type scanner##name
#define msgpack_unpack_callback(name) ignore
#define msgpack_unpack_object char
#define msgpack_unpack_user char
#include <msgpack/unpack_template.h>

#define UNPACKER "mqrt.msgpack.unpacker"

enum { DEFAULT_MAX_BYTES = 1 << 20 };

typedef struct unpacker {
    mqrt_buf pending; /* Starts with the first byte of a value. */
    size_t scanned;
    size_t max_bytes;
    bool broken;
    struct scanner_context scanner;
} unpacker;

/* How many more bytes the unfinished value takes, at the least. */
static size_t bytes_claimed(const struct scanner_context *scanner)
{
    size_t entries = scanner->top ? scanner->stack[scanner->top - 1].count : 0;
    return MQRT_MAX(entries, scanner->cs == MSGPACK_CS_HEADER ? 0 : scanner->trail);
}

/* Pushes the value that begins at `start`, if all of it is there. */
static bool push_next(lua_State *L, unpacker *self, size_t start)
{
    mqrt_str bytes = mqrt_buf_str(&self->pending);
    int status = scanner_execute(&self->scanner, bytes.at, bytes.size, &self->scanned);
    bool unfinished = status == MSGPACK_UNPACK_CONTINUE;
    if (self->scanned - start + (unfinished ? bytes_claimed(&self->scanner) : 0) > self->max_bytes)
        mqrt_raise(L, "invalid msgpack: a value is larger than the limit of %I bytes",
                   (lua_Integer)self->max_bytes);
    if (unfinished)
        return false;

    /* If the scanner failed, the decoder fails too, and gives the reason. */
    size_t end = status < 0 ? bytes.size : self->scanned;
    mqrt_msgpack_decode(L, (mqrt_str){bytes.at + start, end - start});
    if (lua_isnil(L, -1)) {
        lua_pop(L, 1);
        mqrt_value_push_null(L);
    }
    scanner_init(&self->scanner);
    return true;
}

static int feed(lua_State *L)
{
    unpacker *self = luaL_checkudata(L, 1, UNPACKER);
    luaL_checktype(L, 2, LUA_TSTRING);
    if (self->broken)
        mqrt_raise(L, "invalid msgpack: the stream was damaged earlier");

    self->broken = true; /* Cleared at the end, if nothing raises. */
    mqrt_buf_add(&self->pending, mqrt_value_str(L, 2));
    lua_newtable(L);
    size_t start = 0;
    for (lua_Integer count = 1; push_next(L, self, start); count++) {
        lua_rawseti(L, -2, count);
        start = self->scanned;
    }
    if (start > 0) {
        self->pending.size -= start;
        self->scanned -= start;
        memmove(self->pending.at, self->pending.at + start, self->pending.size);
    }
    self->broken = false;
    return 1;
}

static int collect(lua_State *L)
{
    unpacker *self = luaL_checkudata(L, 1, UNPACKER);
    mqrt_buf_deinit(&self->pending);
    self->broken = true;
    return 0;
}

int mqrt_msgpack_unpacker(lua_State *L)
{
    static const luaL_Reg methods[] = {{"feed", feed}, {"__gc", collect}, {NULL, NULL}};
    lua_Integer max_bytes = luaL_optinteger(L, 1, DEFAULT_MAX_BYTES);
    luaL_argcheck(L, max_bytes > 0, 1, "the limit must be positive");

    unpacker *self = lua_newuserdatauv(L, sizeof *self, 0);
    *self = (unpacker){.max_bytes = (size_t)max_bytes};
    scanner_init(&self->scanner);
    if (luaL_newmetatable(L, UNPACKER)) {
        luaL_setfuncs(L, methods, 0);
        lua_pushvalue(L, -1);
        lua_setfield(L, -2, "__index");
    }
    lua_setmetatable(L, -2);
    return 1;
}
