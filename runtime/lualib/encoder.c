#include "lualib/encoder.h"

#include "lualib/exact.h"

#include <stdlib.h>

enum { SLOTS_PER_LEVEL = LUA_MINSTACK, PATH_MAX_STEPS = 8 };

/* The first values of a map stay on the stack beside their keys. The other values are looked up
 * again, so that the stack has room for a large map. Maps up to this size are sorted by
 * insertion. */
enum { SMALL_MAP_KEYS = 16 };

/* Pushes a path like ".items[2].price". */
static void push_path(lua_State *L, const mqrt_nest *at)
{
    if (!at) {
        lua_pushliteral(L, "");
        return;
    }
    push_path(L, at->outer);
    if (at->depth > PATH_MAX_STEPS)
        lua_pushstring(L, at->depth == PATH_MAX_STEPS + 1 ? "..." : "");
    else if (at->element)
        lua_pushfstring(L, "[%I]", at->element);
    else if (!at->key)
        lua_pushliteral(L, "");
    else {
        const char *format = lua_type(L, at->key) == LUA_TSTRING ? ".%s" : "[%s]";
        lua_pushfstring(L, format, luaL_tolstring(L, at->key, NULL));
        lua_remove(L, -2);
    }
    lua_concat(L, 2);
}

void mqrt_encoder_refuse(const mqrt_encoder *encoder, const char *what)
{
    lua_State *L = encoder->L;
    luaL_checkstack(L, SLOTS_PER_LEVEL, NULL);
    push_path(L, encoder->nest);
    const char *path = lua_tostring(L, -1);
    mqrt_raise(L, "%s cannot encode %s%s%s", encoder->syntax->name, what, *path ? ", at " : "",
               path);
}

void mqrt_encoder_refuse_depth(const mqrt_encoder *encoder)
{
    mqrt_encoder_refuse(encoder, lua_pushfstring(encoder->L, "nesting past the limit of %d levels",
                                                 MQRT_VALUE_MAX_DEPTH));
}

/* ---- Keys ----------------------------------------------------------------------------------- */

static void read_key(const mqrt_encoder *encoder, int index, mqrt_key *key)
{
    lua_State *L = encoder->L;
    key->type = lua_type(L, index);
    key->index = index;
    if (key->type == LUA_TSTRING) {
        key->text.at = lua_tolstring(L, index, &key->text.size);
    } else if (key->type == LUA_TNUMBER || key->type == LUA_TBOOLEAN) {
        key->number = lua_tonumber(L, index);
        key->integer = key->type == LUA_TNUMBER ? lua_tointeger(L, index) : lua_toboolean(L, index);
    } else {
        mqrt_encoder_refuse(encoder, lua_pushfstring(L, "a %s as a key", luaL_typename(L, index)));
    }
}

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static inline int compare_keys(const void *left, const void *right)
{
    const mqrt_key *a = left, *b = right;
    if (a->type != b->type)
        return COMPARE(a->type, b->type);
    if (a->type != LUA_TSTRING)
        return a->number != b->number ? COMPARE(a->number, b->number)
                                      : COMPARE(a->integer, b->integer);
    if (a->text.at[0] != b->text.at[0]) /* Even an empty string has its terminator. */
        return (uint8_t)a->text.at[0] - (uint8_t)b->text.at[0];
    int order = memcmp(a->text.at, b->text.at, MQRT_MIN(a->text.size, b->text.size));
    return order ? order : COMPARE(a->text.size, b->text.size);
}

static void sort_keys(mqrt_key *keys, size_t count)
{
    if (count > SMALL_MAP_KEYS) {
        qsort(keys, count, sizeof *keys, compare_keys);
        return;
    }
    for (size_t next = 1; next < count; next++) {
        mqrt_key key = keys[next];
        size_t at = next;
        for (; at > 0 && compare_keys(&keys[at - 1], &key) > 0; at--)
            keys[at] = keys[at - 1];
        keys[at] = key;
    }
}

/* The keys of one map. They are in the encoder's buffer, which inner maps may move. */
typedef struct key_list {
    size_t offset, count;
    int top; /* The top of the stack before the keys were pushed. */
} key_list;

static mqrt_key *keys_of(const mqrt_encoder *encoder, key_list list)
{
    return (mqrt_key *)(void *)(encoder->keys->at + list.offset);
}

static key_list push_sorted_keys(mqrt_encoder *encoder, int table)
{
    lua_State *L = encoder->L;
    key_list list = {.offset = encoder->keys->size, .top = lua_gettop(L)};
    luaL_checkstack(L, 2 * SMALL_MAP_KEYS + SLOTS_PER_LEVEL, NULL);
    int index = list.top + 1;
    for (lua_pushnil(L); lua_next(L, table); list.count++) {
        read_key(encoder, index, (void *)mqrt_buf_reserve(encoder->keys, sizeof(mqrt_key)));
        encoder->keys->size += sizeof(mqrt_key);
        if (list.count < SMALL_MAP_KEYS) {
            lua_pushvalue(L, index);
            index += 2;
        } else if (lua_checkstack(L, SLOTS_PER_LEVEL)) {
            lua_copy(L, index++, -1);
        } else {
            mqrt_encoder_refuse(encoder, "a map this large (the limit is about a million keys)");
        }
    }
    if (list.count > 1)
        sort_keys(keys_of(encoder, list), list.count);
    return list;
}

/* ---- Values --------------------------------------------------------------------------------- */

static inline void write_mark(mqrt_encoder *encoder, char mark)
{
    if (mark)
        mqrt_buf_add_char(encoder->out, mark);
}

/* Writes a field with its original bytes, if its table has them. See exact.h. */
static bool write_exact(mqrt_encoder *encoder, int key, int value)
{
    mqrt_str bytes =
        mqrt_exact_find(encoder->L, encoder->nest->exact, key, value, encoder->syntax->name);
    mqrt_buf_add(encoder->out, bytes);
    return bytes.at != NULL;
}

void mqrt_encoder_write_elements(mqrt_encoder *encoder, int table, lua_Integer first,
                                 lua_Integer last)
{
    lua_State *L = encoder->L;
    mqrt_nest *here = encoder->nest;
    int value = lua_gettop(L) + 1;
    for (here->element = first; here->element <= last; here->element++) {
        if (here->element > 1)
            write_mark(encoder, encoder->syntax->separator);
        lua_rawgeti(L, table, here->element);
        if (here->exact)
            lua_pushinteger(L, here->element);
        if (!here->exact || !write_exact(encoder, value + 1, value))
            mqrt_encoder_write(encoder, value);
        lua_settop(L, value - 1);
    }
}

/* Also takes the keys off the stack. */
static void write_entries(mqrt_encoder *encoder, int table, int container, key_list list)
{
    lua_State *L = encoder->L;
    mqrt_nest *here = encoder->nest;
    for (size_t i = 0; i < list.count; i++) {
        if (i > 0)
            write_mark(encoder, encoder->syntax->separator);
        const mqrt_key *key = keys_of(encoder, list) + i;
        here->key = key->index;
        encoder->syntax->key(encoder, key, container);
        bool is_looked_up = here->key > list.top + 2 * SMALL_MAP_KEYS;
        if (is_looked_up) {
            lua_pushvalue(L, here->key);
            lua_rawget(L, table);
        }
        int value = is_looked_up ? lua_gettop(L) : here->key + 1;
        if (!here->exact || !write_exact(encoder, here->key, value))
            mqrt_encoder_write(encoder, value);
        if (is_looked_up)
            lua_pop(L, 1);
    }
    encoder->keys->size = list.offset;
    lua_settop(L, list.top);
}

void mqrt_encoder_write_more_entries(mqrt_encoder *encoder, int table, int container,
                                     bool follows_entry)
{
    key_list list = push_sorted_keys(encoder, table);
    if (follows_entry && list.count > 0)
        write_mark(encoder, encoder->syntax->separator);
    write_entries(encoder, table, container, list);
}

/* An array's keys are 1 to n. An empty table is an array only if it is marked as one. */
static bool is_array(lua_State *L, int table, size_t *count)
{
    if (lua_rawlen(L, table) == 0 && !mqrt_value_has_mark(L, table, MQRT_ARRAY_MARK))
        return false;
    return mqrt_value_is_sequence(L, table, count);
}

static void write_table(mqrt_encoder *encoder, int table)
{
    lua_State *L = encoder->L;
    const mqrt_syntax *syntax = encoder->syntax;
    if (encoder->exact_is_used)
        encoder->nest->exact = mqrt_exact_push_fields(L, table);
    size_t count;
    if (is_array(L, table, &count)) {
        syntax->open(encoder, true, count);
        mqrt_encoder_write_elements(encoder, table, 1, (lua_Integer)count);
        write_mark(encoder, syntax->array_end);
    } else {
        key_list list = push_sorted_keys(encoder, table);
        syntax->open(encoder, false, list.count);
        write_entries(encoder, table, table, list);
        write_mark(encoder, syntax->map_end);
    }
    if (encoder->nest->exact)
        lua_pop(L, 1);
}

static void write_userdata_as_table(mqrt_encoder *encoder, int index)
{
    lua_State *L = encoder->L;
    luaL_callmeta(L, index, MQRT_TO_TABLE);
    encoder->exact_is_used = mqrt_exact_is_used(L);
    write_table(encoder, lua_gettop(L));
    lua_pop(L, 1);
}

void mqrt_encoder_write_nested(mqrt_encoder *encoder, int index, void (*write)(mqrt_encoder *, int))
{
    lua_State *L = encoder->L;
    luaL_checkstack(L, SLOTS_PER_LEVEL, NULL);
    mqrt_nest here = {.outer = encoder->nest, .container = lua_topointer(L, index), .depth = 1};
    for (const mqrt_nest *outer = here.outer; outer; outer = outer->outer, here.depth++)
        if (outer->container == here.container)
            mqrt_encoder_refuse(encoder, "a table that contains itself");
    if (here.depth > MQRT_VALUE_MAX_DEPTH)
        mqrt_encoder_refuse_depth(encoder);
    encoder->nest = &here;
    write(encoder, index);
    encoder->nest = here.outer;
}

void mqrt_encoder_write(mqrt_encoder *encoder, int index)
{
    lua_State *L = encoder->L;
    const mqrt_syntax *syntax = encoder->syntax;
    int type = lua_type(L, index);
    if (type == LUA_TSTRING || type == LUA_TNUMBER || type == LUA_TBOOLEAN || type == LUA_TNIL ||
        (type == LUA_TLIGHTUSERDATA && mqrt_value_is_null(L, index))) {
        syntax->scalar(encoder, index, type);
    } else if (type == LUA_TTABLE) {
        mqrt_encoder_write_nested(encoder, index, write_table);
    } else if (!syntax->userdata || !syntax->userdata(encoder, index)) {
        if (type != LUA_TUSERDATA || luaL_getmetafield(L, index, MQRT_TO_TABLE) == LUA_TNIL)
            mqrt_encoder_refuse(encoder, lua_pushfstring(L, "a %s", lua_typename(L, type)));
        lua_pop(L, 1);
        mqrt_encoder_write_nested(encoder, index, write_userdata_as_table);
    }

    /* The output does not count towards the state's memory cap, and a table that is referred to
     * many times is written many times. */
    if (encoder->out->size > MQRT_ENCODED_MAX_BYTES)
        mqrt_encoder_refuse(encoder, lua_pushfstring(L, "more than the limit of %d MiB",
                                                     MQRT_ENCODED_MAX_BYTES >> 20));
}

mqrt_str mqrt_encode(lua_State *L, int index, const mqrt_syntax *syntax)
{
    index = lua_absindex(L, index);
    luaL_checkstack(L, SLOTS_PER_LEVEL, NULL);
    mqrt_encoder encoder = {.L = L, .syntax = syntax, .exact_is_used = mqrt_exact_is_used(L)};
    encoder.out = mqrt_scratch_push(L);
    encoder.keys = mqrt_scratch_push(L);
    mqrt_encoder_write(&encoder, index);
    mqrt_scratch_remove(L, -1);
    mqrt_str encoded = mqrt_value_push_str(L, mqrt_buf_str(encoder.out));
    mqrt_scratch_remove(L, -2);
    return encoded;
}
