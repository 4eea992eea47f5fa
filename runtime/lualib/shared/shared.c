/* The Lua functions of a store. Each has the store and its clock as upvalues. */
#include "lualib/shared/shared.h"

#include "lualib/fields/fields.h"
#include "lualib/msgpack/msgpack.h"
#include "lualib/shared/store.h"

#include <math.h>

enum { STORE = lua_upvalueindex(1), CLOCK = lua_upvalueindex(2) };

/* Thirty thousand years. It stands for "never", and does not overflow in microseconds. */
static const double FOREVER_S = 1e12;

static mqrt_shared *check_store(lua_State *L)
{
    mqrt_shared **store = lua_touserdata(L, STORE);
    if (!*store) /* A finalizer can run after the store's own. */
        mqrt_raise(L, "mqrt.shared is closed");
    return *store;
}

static int64_t read_clock(lua_State *L)
{
    lua_pushvalue(L, CLOCK);
    lua_call(L, 0, 1);
    double seconds = lua_tonumber(L, -1);
    if (!lua_isnumber(L, -1) || !(fabs(seconds) < FOREVER_S))
        mqrt_raise(L, "the clock of mqrt.shared must return seconds");
    lua_pop(L, 1);
    return llround(seconds * 1e6);
}

/* Raises that the argument at `index` is not what was `expected`. */
static _Noreturn void refuse(lua_State *L, int index, const char *name, const char *expected)
{
    lua_settop(L, index);
    mqrt_fields_mistyped(L, name, expected);
}

static mqrt_str check_key(lua_State *L)
{
    if (lua_istable(L, 1))
        refuse(L, 1, "key", "a string (call mqrt.shared's functions with a dot)");
    if (lua_type(L, 1) != LUA_TSTRING && !lua_isinteger(L, 1))
        refuse(L, 1, "key", "a string or an integer");
    return mqrt_value_str(L, 1);
}

static int64_t check_expiry(lua_State *L, int64_t now)
{
    double ttl = lua_isnoneornil(L, 3) ? FOREVER_S : lua_tonumber(L, 3);
    if (!(ttl > 0))
        refuse(L, 3, "ttl", "a positive number of seconds");
    return ttl < FOREVER_S ? now + MQRT_MAX(llround(ttl * 1e6), 1) : MQRT_NEVER;
}

static mqrt_stored to_stored(lua_State *L, int index)
{
    if (lua_isinteger(L, index))
        return (mqrt_stored){MQRT_STORED_INTEGER, .integer = lua_tointeger(L, index)};
    if (lua_type(L, index) == LUA_TNUMBER)
        return (mqrt_stored){MQRT_STORED_FLOAT, .real = lua_tonumber(L, index)};
    return (mqrt_stored){MQRT_STORED_PACKED, .packed = mqrt_msgpack_encode(L, index)};
}

static void check_status(lua_State *L, mqrt_store_status status, mqrt_str key)
{
    switch (status) {
    case MQRT_STORE_OK:
        return;
    case MQRT_STORE_FULL:
        mqrt_raise(L, "no room for '%s': mqrt.shared has a limit of %d MiB (give entries a ttl)",
                   key.at, MQRT_STORE_MAX_BYTES >> 20);
    case MQRT_STORE_NOT_A_NUMBER:
        mqrt_raise(L, "cannot add to '%s', which does not hold a number", key.at);
    case MQRT_STORE_OVERFLOW:
        mqrt_raise(L, "cannot add to '%s': the sum would not fit in 64 bits", key.at);
    }
}

static int get(lua_State *L)
{
    mqrt_str key = check_key(L);
    int64_t now = read_clock(L);
    mqrt_buf *packed = mqrt_scratch_push(L);
    mqrt_store_get(check_store(L), now, key, packed);
    mqrt_msgpack_decode(L, mqrt_buf_str(packed));
    return 1;
}

static int set(lua_State *L)
{
    mqrt_str key = check_key(L);
    lua_settop(L, 3);
    int64_t now = read_clock(L);
    int64_t expiry = check_expiry(L, now);
    bool removes = lua_isnil(L, 2) || mqrt_value_is_null(L, 2);
    mqrt_stored value = to_stored(L, 2);
    check_status(L, mqrt_store_set(check_store(L), now, key, removes ? NULL : &value, expiry), key);
    return 0;
}

static int incr(lua_State *L)
{
    mqrt_str key = check_key(L);
    mqrt_stored number = {MQRT_STORED_INTEGER, .integer = 1};
    if (!lua_isnoneornil(L, 2)) {
        if (lua_type(L, 2) != LUA_TNUMBER || !isfinite(lua_tonumber(L, 2)))
            refuse(L, 2, "amount", "a finite number");
        number = to_stored(L, 2);
    }
    int64_t now = read_clock(L);
    int64_t expiry = check_expiry(L, now);
    check_status(L, mqrt_store_add(check_store(L), now, key, &number, expiry), key);
    if (number.kind == MQRT_STORED_INTEGER)
        lua_pushinteger(L, number.integer);
    else
        lua_pushnumber(L, number.real);
    return 1;
}

static int snapshot(lua_State *L)
{
    int64_t now = read_clock(L);
    mqrt_buf *packed = mqrt_scratch_push(L);
    mqrt_store_dump(check_store(L), now, packed);
    mqrt_msgpack_decode(L, mqrt_buf_str(packed));
    return 1;
}

static int collect(lua_State *L)
{
    mqrt_shared **store = lua_touserdata(L, 1);
    mqrt_shared_free(*store);
    *store = NULL;
    return 0;
}

/* Replaces the clock on top with the table of functions. Returns the slot, still empty, for their
 * shared reference to the store. */
static mqrt_shared **push_functions(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"get", get}, {"set", set}, {"incr", incr}, {"snapshot", snapshot}, {NULL, NULL}};
    luaL_newlibtable(L, functions);

    mqrt_shared **store = lua_newuserdatauv(L, sizeof(mqrt_shared *), 0);
    *store = NULL;
    lua_newtable(L);
    lua_pushcfunction(L, collect);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);

    lua_rotate(L, -3, -1);
    luaL_setfuncs(L, functions, 2);
    return store;
}

void mqrt_shared_push(lua_State *L, mqrt_shared *store)
{
    *push_functions(L) = store;
    mqrt_store_retain(store);
}

static int new_store(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TFUNCTION);
    lua_settop(L, 1);
    mqrt_shared **store = push_functions(L);
    *store = mqrt_shared_new();
    return 1;
}

int luaopen_mqrt_native_shared(lua_State *L)
{
    static const luaL_Reg functions[] = {{"new", new_store}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
