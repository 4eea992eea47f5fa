/* mqrt.native.wire: the protocol's formats, for mqrt.testing and specs. Frames and records have
 * files of their own. */
#include "lualib/wire/wire_table.h"
#include "remoting/wire/codec.h"
#include "remoting/wire/delay.h"
#include "remoting/wire/queue.h"
#include "remoting/wire/sql.h"
#include "remoting/wire/tags.h"

static int close_scratch(lua_State *L)
{
    mqrt_buf_deinit(lua_touserdata(L, 1));
    return 0;
}

mqrt_buf *mqrt_wire_scratch(lua_State *L)
{
    /* In Lua 5.4.4, lua_settop corrupts the stack if calling __close makes the stack grow. */
    luaL_checkstack(L, 2 * LUA_MINSTACK, "a buffer");
    mqrt_buf *buf = lua_newuserdatauv(L, sizeof *buf, 0);
    *buf = (mqrt_buf){0};
    if (luaL_newmetatable(L, "mqrt.wire.scratch")) {
        /* A coroutine that dies of an error does not close its slots. */
        static const luaL_Reg methods[] = {
            {"__close", close_scratch}, {"__gc", close_scratch}, {0}};
        luaL_setfuncs(L, methods, 0);
    }
    lua_setmetatable(L, -2);
    lua_toclose(L, -1);
    return buf;
}

static void push_json(lua_State *L, const mqrt_json *value);

static void push_container(lua_State *L, const mqrt_json *container)
{
    luaL_checkstack(L, 4, "nested JSON");
    lua_newtable(L);
    lua_Integer position = 0;
    MQRT_JSON_EACH (member, container) {
        if (!member->key)
            lua_pushinteger(L, ++position);
        else if (member->key->type != MQRT_JSON_NULL)
            push_json(L, member->key);
        else
            continue;
        push_json(L, member);
        lua_rawset(L, -3);
    }
}

static void push_json(lua_State *L, const mqrt_json *value)
{
    switch (value->type) {
    case MQRT_JSON_NULL:
        lua_pushnil(L);
        break;
    case MQRT_JSON_BOOLEAN:
        lua_pushboolean(L, value->text[0] == 't');
        break;
    case MQRT_JSON_NUMBER:
        if (!lua_stringtonumber(L, value->text))
            lua_pushstring(L, value->text);
        break;
    case MQRT_JSON_STRING:
        lua_pushlstring(L, value->text, value->size);
        break;
    case MQRT_JSON_ARRAY:
    case MQRT_JSON_OBJECT:
        push_container(L, value);
        break;
    }
}

static int push_tree(lua_State *L)
{
    push_json(L, lua_touserdata(L, 1));
    return 1;
}

static int decode_json(lua_State *L)
{
    mqrt_json *root = mqrt_json_parse(check_str(L, 1));
    if (!root)
        return fail(L, "the JSON is malformed, or past the limits of 32 levels and 2097152 values");
    lua_pushcfunction(L, push_tree);
    lua_pushlightuserdata(L, root);
    int status = lua_pcall(L, 1, 1, 0);
    mqrt_json_free(root);
    return status == LUA_OK ? 1 : lua_error(L);
}

static int compress(lua_State *L)
{
    static const char *const names[] = {"zlib", "lz4", "zstd", NULL};
    static const mqrt_codec codecs[] = {MQRT_CODEC_ZLIB, MQRT_CODEC_LZ4, MQRT_CODEC_ZSTD};
    mqrt_codec codec = codecs[luaL_checkoption(L, 1, NULL, names)];
    mqrt_str plain = check_str(L, 2);
    mqrt_buf *out = mqrt_wire_scratch(L);
    mqrt_codec_compress(codec, plain, out);
    push_str(L, mqrt_buf_str(out));
    lua_pushinteger(L, codec);
    return 2;
}

static int decompress(lua_State *L)
{
    mqrt_str stored = check_str(L, 1);
    int32_t sys_flag = (int32_t)luaL_checkinteger(L, 2);
    mqrt_buf *out = mqrt_wire_scratch(L);
    const char *error = mqrt_codec_decompress(sys_flag, stored, out);
    if (error)
        return fail(L, error);
    push_str(L, mqrt_buf_str(out));
    return 1;
}

static int decode_content(lua_State *L)
{
    static const char *const names[] = {[MQRT_CODING_GZIP] = "gzip",
                                        [MQRT_CODING_DEFLATE] = "deflate",
                                        [MQRT_CODING_ZSTD] = "zstd",
                                        NULL};
    mqrt_coding coding = (mqrt_coding)luaL_checkoption(L, 1, NULL, names);
    mqrt_str body = check_str(L, 2);
    size_t max_bytes = (size_t)luaL_checkinteger(L, 3);
    mqrt_buf *out = mqrt_wire_scratch(L);
    const char *error = mqrt_codec_decode(coding, body, max_bytes, out);
    if (error)
        return fail(L, error);
    push_str(L, mqrt_buf_str(out));
    return 1;
}

static int tags(lua_State *L)
{
    mqrt_str rest = check_str(L, 1), tag;
    lua_newtable(L);
    if (mqrt_tags_match_all(rest))
        return 1;
    for (lua_Integer i = 1; mqrt_tags_next(&rest, &tag); i++) {
        push_str(L, tag);
        lua_rawseti(L, -2, i);
    }
    return 1;
}

static int tags_match(lua_State *L)
{
    mqrt_str tag = lua_isnoneornil(L, 2) ? (mqrt_str){0} : check_str(L, 2);
    lua_pushboolean(L, mqrt_tags_match(check_str(L, 1), tag));
    return 1;
}

static int tag_code(lua_State *L)
{
    lua_pushinteger(L, mqrt_tag_code(check_str(L, 1)));
    return 1;
}

static int check_sql(lua_State *L)
{
    mqrt_str ignored;
    bool valid = mqrt_sql_check(check_str(L, 1), luaL_optinteger(L, 2, 5) == 4, &ignored);
    lua_pushboolean(L, valid);
    if (!valid || ignored.size == 0)
        return 1;
    push_str(L, ignored);
    return 2;
}

static int name_before(lua_State *L)
{
    lua_pushboolean(L, mqrt_name_compare(luaL_checkstring(L, 1), luaL_checkstring(L, 2)) < 0);
    return 1;
}

static int delay_of_level(lua_State *L)
{
    lua_pushinteger(L, mqrt_delay_of_level(luaL_checkinteger(L, 1)));
    return 1;
}

static int delay_level(lua_State *L)
{
    lua_pushinteger(L, mqrt_delay_level(luaL_checkinteger(L, 1)));
    return 1;
}

int luaopen_mqrt_native_wire(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"decode_json", decode_json},
        {"compress", compress},
        {"decompress", decompress},
        {"decode_content", decode_content},
        {"tags", tags},
        {"tags_match", tags_match},
        {"tag_code", tag_code},
        {"check_sql", check_sql},
        {"name_before", name_before},
        {"delay_of_level", delay_of_level},
        {"delay_level", delay_level},
        {0},
    };
    luaL_newlib(L, functions);
    luaL_setfuncs(L, mqrt_wire_frame_functions, 0);
    luaL_setfuncs(L, mqrt_wire_record_functions, 0);
    return 1;
}
