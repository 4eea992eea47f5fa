/* `mqrt.json`. */
#include "wire/json.h"
#include "script/lib/arguments.h"
#include "script/lib/encoder.h"
#include "script/lib/json_library.h"

#include <math.h>

MQRT_EXPORT int luaopen_mqrt_native_json(lua_State *L);

/* ---- Decoding ------------------------------------------------------------------------------- */

/* A table's contents wait on the stack until it closes, so that it is made at its final size and
 * never rehashed. A large one takes them in batches; an even size keeps keys with their values. */
enum { BATCH_SLOTS = 128, SMALL_TEXT_BYTES = 4096 };

enum { ARRAY_MARK = lua_upvalueindex(1) };

typedef struct level {
    int table; /* Its slot, which is nil until the first batch. */
    bool is_array;
    lua_Integer length;
} level;

struct mqrt_json_builder {
    lua_State *L;
    int depth;
    level levels[MQRT_VALUE_MAX_DEPTH];
};

static void open_table(mqrt_json_builder *builder, bool is_array)
{
    lua_State *L = builder->L;
    if (builder->depth == MQRT_VALUE_MAX_DEPTH)
        mqrt_raise(L, "invalid JSON: nested past the limit of %d levels", MQRT_VALUE_MAX_DEPTH);
    luaL_checkstack(L, BATCH_SLOTS + 4, NULL);
    lua_pushnil(L);
    builder->levels[builder->depth++] = (level){.table = lua_gettop(L), .is_array = is_array};
}

static void store_batch(lua_State *L, level *open)
{
    int top = lua_gettop(L), slots = top - open->table;
    if (lua_isnil(L, open->table)) {
        lua_createtable(L, open->is_array ? slots : 0, open->is_array ? 0 : slots / 2);
        if (open->is_array) {
            lua_pushvalue(L, ARRAY_MARK);
            lua_setmetatable(L, -2);
        }
        lua_replace(L, open->table);
    }
    for (int slot = open->table + 1; slot <= top; slot++) {
        lua_pushvalue(L, slot);
        if (open->is_array) {
            lua_rawseti(L, open->table, ++open->length);
        } else {
            lua_pushvalue(L, ++slot);
            lua_rawset(L, open->table);
        }
    }
    lua_settop(L, open->table);
}

static void push_number(lua_State *L, char *at, size_t size)
{
    int64_t integer;
    if (mqrt_str_to_int((mqrt_str){at, size}, &integer)) {
        lua_pushinteger(L, integer);
        return;
    }
    char after = at[size];
    at[size] = '\0';
    if (!strpbrk(at, ".eE"))
        lua_pushlstring(L, at, size); /* An integer past 64 bits, which a float would round. */
    else if (!lua_stringtonumber(L, at) || isinf(lua_tonumber(L, -1)))
        mqrt_raise(L, "invalid JSON: a number is too big for a float");
    at[size] = after;
}

void mqrt_json_build(mqrt_json_builder *builder, mqrt_token token, char *at, size_t size)
{
    lua_State *L = builder->L;
    switch (token) {
    case MQRT_TOKEN_NULL:
        mqrt_value_push_null(L);
        break;
    case MQRT_TOKEN_FALSE:
    case MQRT_TOKEN_TRUE:
        lua_pushboolean(L, token == MQRT_TOKEN_TRUE);
        break;
    case MQRT_TOKEN_NUMBER:
        push_number(L, at, size);
        break;
    case MQRT_TOKEN_STRING:
        lua_pushlstring(L, at, size);
        break;
    case MQRT_TOKEN_ARRAY:
    case MQRT_TOKEN_OBJECT:
        open_table(builder, token == MQRT_TOKEN_ARRAY);
        return;
    case MQRT_TOKEN_END:
        store_batch(L, &builder->levels[--builder->depth]);
        break;
    }
    level *open = builder->depth > 0 ? &builder->levels[builder->depth - 1] : NULL;
    if (open && lua_gettop(L) - open->table == BATCH_SLOTS)
        store_batch(L, open);
}

static int decode(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TSTRING);
    mqrt_refuse_options(L, "mqrt.json.decode(text)");
    mqrt_str text = mqrt_value_str(L, 1);
    if (mqrt_str_starts(text, "\xFF\xFE") || mqrt_str_starts(text, "\xFE\xFF"))
        mqrt_raise(L, "invalid JSON: it is UTF-16, not UTF-8");
    size_t start = mqrt_str_starts(text, "\xEF\xBB\xBF") ? 3 : 0;

    char small[SMALL_TEXT_BYTES];
    char *copy = text.size < sizeof small ? small : lua_newuserdatauv(L, text.size + 1, 0);
    memcpy(copy, text.at, text.size + 1);

    mqrt_json_builder builder; /* Not zeroed: each level is set as it opens. */
    builder.L = L;
    builder.depth = 0;
    size_t offset;
    const char *error = mqrt_json_scan(copy + start, &builder, &offset);
    offset += start;
    if (offset < text.size && text.at[offset] == '\0')
        error = "It holds a NUL byte.";
    if (error)
        mqrt_raise(L, "invalid JSON at byte %I%s: %s", (lua_Integer)offset + 1,
                   offset < text.size ? "" : ", its end", error);
    return 1;
}

/* ---- Encoding ------------------------------------------------------------------------------- */

static void write_float(mqrt_encoder *encoder, double value)
{
    if (!isfinite(value))
        mqrt_encoder_refuse(encoder, isnan(value) ? "NaN" : "infinity");
    char *to = mqrt_buf_reserve(encoder->out, MQRT_JSON_FLOAT_MAX_BYTES);
    encoder->out->size += mqrt_json_format_float(value, to);
}

static void write_scalar(mqrt_encoder *encoder, int index)
{
    lua_State *L = encoder->L;
    if (lua_type(L, index) == LUA_TSTRING)
        mqrt_json_write_string(encoder->out, mqrt_value_str(L, index));
    else if (lua_isinteger(L, index))
        mqrt_buf_add_decimal(encoder->out, lua_tointeger(L, index));
    else if (lua_isnumber(L, index))
        write_float(encoder, lua_tonumber(L, index));
    else if (lua_isboolean(L, index))
        mqrt_buf_add_text(encoder->out, lua_toboolean(L, index) ? "true" : "false");
    else
        mqrt_buf_add_text(encoder->out, "null");
}

static void write_opening(mqrt_encoder *encoder, bool is_array, size_t count)
{
    (void)count;
    mqrt_buf_add_char(encoder->out, is_array ? '[' : '{');
}

static void write_key(mqrt_encoder *encoder, int index, int table)
{
    lua_State *L = encoder->L;
    if (lua_type(L, index) == LUA_TSTRING) {
        mqrt_json_write_string(encoder->out, mqrt_value_str(L, index));
        mqrt_buf_add_char(encoder->out, ':');
        return;
    }
    if (!lua_isinteger(L, index))
        mqrt_encoder_refuse(encoder, "a key that is neither a string nor an integer");
    luaL_tolstring(L, index, NULL);
    if (lua_rawget(L, table) != LUA_TNIL)
        mqrt_encoder_refuse(encoder, "a key that is there both as an integer and as a string");
    lua_pop(L, 1);
    mqrt_json_write(encoder->out, "'%l':", (int64_t)lua_tointeger(L, index));
}

static int encode(lua_State *L)
{
    static const mqrt_syntax syntax = {.name = "JSON",
                                       .scalar = write_scalar,
                                       .open = write_opening,
                                       .key = write_key,
                                       .separator = ",",
                                       .array_end = "]",
                                       .map_end = "}"};
    luaL_checkany(L, 1);
    mqrt_refuse_extra(L, 1, "mqrt.json.encode(value)");
    mqrt_encode(L, 1, &syntax);
    return 1;
}

static int printable(lua_State *L)
{
    encode(L);
    mqrt_str json = mqrt_value_str(L, -1);
    mqrt_buf *out = mqrt_scratch_push(L);
    mqrt_json_add_printable(out, json);
    mqrt_value_push_str(L, mqrt_buf_str(out));
    return 1;
}

int luaopen_mqrt_native_json(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"encode", encode}, {"printable", printable}, {"decode", decode}, {NULL, NULL}};
    luaL_newlibtable(L, functions);
    mqrt_value_push_mark(L, MQRT_ARRAY_MARK);
    luaL_setfuncs(L, functions, 1);
    mqrt_value_export(L);
    return 1;
}
