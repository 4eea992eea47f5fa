/* Reads msgpack straight onto the Lua stack, through the parser template that msgpack-c offers to
 * language bindings. Its ready-made parser would allocate whatever size a header claims, outside
 * the state's memory cap, and stop at 32 levels. This one owns no memory, so callbacks may raise.
 */
#include "lualib/exact.h"
#include "lualib/msgpack/msgpack.h"

#define MSGPACK_EMBED_STACK_SIZE MQRT_VALUE_MAX_DEPTH
#include <msgpack/timestamp.h>
#include <msgpack/unpack.h>
#include <msgpack/unpack_define.h>

typedef struct reader {
    lua_State *L;
    /* How many more entries the tables may claim: each needs at least a byte. */
    size_t unclaimed;
    mqrt_str timestamp; /* The type and data of the last timestamp that was read. */
} reader;

/* What the parser keeps about a value, which itself is on the Lua stack. It is an array's length,
 * or the kind of a value that Lua cannot hold exactly. */
typedef lua_Integer summary;
enum { LARGE_INTEGER = -1, TIMESTAMP = -2 };

/* A value too large for a Lua integer becomes a string of digits, since a float would round it. */
static summary push_unsigned(lua_State *L, uint64_t value)
{
    if (value <= INT64_MAX)
        lua_pushinteger(L, (lua_Integer)value);
    else
        lua_pushfstring(L, "%I%d", (lua_Integer)(value / 10), (int)(value % 10));
    return value <= INT64_MAX ? 0 : LARGE_INTEGER;
}

static void push_extension(reader *from, const char *bytes, unsigned size)
{
    lua_State *L = from->L;
    if (size == 0) /* The largest size, plus one for the type, wraps around. */
        mqrt_raise(L, "invalid msgpack: it is cut short");
    msgpack_object object = {.type = MSGPACK_OBJECT_EXT,
                             .via.ext = {(int8_t)bytes[0], size - 1, bytes + 1}};
    msgpack_timestamp time;
    if (!msgpack_object_to_timestamp(&object, &time))
        mqrt_raise(L, "invalid msgpack: extension type %d is not supported", object.via.ext.type);
    lua_pushnumber(L, (lua_Number)time.tv_sec + time.tv_nsec / 1e9);
    from->timestamp = (mqrt_str){bytes, size};
}

static void push_table(reader *from, bool is_array, unsigned count)
{
    if (count > from->unclaimed || count > INT32_MAX)
        mqrt_raise(from->L, "invalid msgpack: it claims %I entries, more than it has bytes for",
                   (lua_Integer)count);
    from->unclaimed -= count;
    luaL_checkstack(from->L, 6, NULL);
    lua_createtable(from->L, is_array ? (int)count : 0, is_array ? 0 : (int)count);
    if (is_array)
        mqrt_value_mark(from->L, -1, MQRT_ARRAY_MARK);
}

static void remember_timestamp(const reader *from)
{
    /* One byte gives the length, except in the longest of the three forms. */
    size_t header_bytes = from->timestamp.size == 1 + 12 ? 2 : 1;
    char bytes[2 + 1 + 12] = {'\xC7', 12};
    if (header_bytes == 1)
        bytes[0] = from->timestamp.size == 1 + 4 ? '\xD6' : '\xD7';
    memcpy(bytes + header_bytes, from->timestamp.at, from->timestamp.size);
    mqrt_exact_remember(from->L, -3, "msgpack",
                        (mqrt_str){bytes, header_bytes + from->timestamp.size});
}

/* The stack ends with a table, a key and a value. */
static void add_entry(const reader *from, summary value)
{
    lua_State *L = from->L;
    if (!lua_rawequal(L, -2, -2))
        mqrt_raise(L, "invalid msgpack: a key is NaN");
    if (value == LARGE_INTEGER)
        mqrt_exact_remember_integer(L, -3);
    else if (value == TIMESTAMP)
        remember_timestamp(from);
    lua_rawset(L, -3);
}

static void add_element(const reader *from, lua_Integer position, summary value)
{
    if (value >= 0) {
        lua_rawseti(from->L, -2, position);
        return;
    }
    lua_pushinteger(from->L, position);
    lua_insert(from->L, -2);
    add_entry(from, value);
}

/* The template's callbacks. It copies each `object`, so they must all set it. */
#define PUSHED(object, push) (*(object) = 0, (push), 0)
#define on_root(from) 0
#define on_nil(from, object) PUSHED(object, mqrt_value_push_null((from)->L))
#define on_true(from, object) PUSHED(object, lua_pushboolean((from)->L, true))
#define on_false(from, object) PUSHED(object, lua_pushboolean((from)->L, false))
#define on_int64(from, value, object) PUSHED(object, lua_pushinteger((from)->L, value))
#define on_int32 on_int64
#define on_int16 on_int64
#define on_int8 on_int64
#define on_uint64(from, value, object) (*(object) = push_unsigned((from)->L, value), 0)
#define on_uint32 on_int64
#define on_uint16 on_int64
#define on_uint8 on_int64
#define on_double(from, value, object) PUSHED(object, lua_pushnumber((from)->L, value))
#define on_float on_double
#define on_str(from, base, at, size, object) PUSHED(object, lua_pushlstring((from)->L, at, size))
#define on_bin on_str
#define on_ext(from, base, at, size, object)                                                       \
    (*(object) = TIMESTAMP, push_extension(from, at, size), 0)
#define on_array(from, count, object) PUSHED(object, push_table(from, true, count))
#define on_map(from, count, object) PUSHED(object, push_table(from, false, count))
#define on_array_item(from, object, item) (add_element(from, ++*(object), item), 0)
#define on_map_item(from, object, key, value) (add_entry(from, value), 0)

#define msgpack_unpack_struct(name) struct parser##name
#define msgpack_unpack_func(type, name) static inline type parser##name
#define msgpack_unpack_callback(name) on##name
#define msgpack_unpack_object summary
#define msgpack_unpack_user reader
#include <msgpack/unpack_template.h>

void mqrt_msgpack_decode(lua_State *L, mqrt_str bytes)
{
    luaL_checkstack(L, 4, NULL);
    struct parser_context parser;
    parser.user = (reader){.L = L, .unclaimed = bytes.size};
    parser_init(&parser);

    size_t used = 0;
    int status = parser_execute(&parser, bytes.at, bytes.size, &used);
    if (status == MSGPACK_UNPACK_CONTINUE)
        mqrt_raise(L, "invalid msgpack: it is %s", bytes.size ? "cut short" : "empty");
    if (status == MSGPACK_UNPACK_NOMEM_ERROR)
        mqrt_raise(L, "invalid msgpack: nested past the limit of %d levels", MQRT_VALUE_MAX_DEPTH);
    if (status < 0)
        mqrt_raise(L, "invalid msgpack: byte %I starts no value", (lua_Integer)used + 1);
    if (used < bytes.size)
        mqrt_raise(L, "invalid msgpack: more follows the value, at byte %I", (lua_Integer)used + 1);

    if (mqrt_value_is_null(L, -1)) {
        lua_pop(L, 1);
        lua_pushnil(L);
    }
}
