/* `mqrt.msgpack`, and its writing half. */
#include "lualib/msgpack/msgpack.h"

#include "lualib/arguments.h"
#include "lualib/encoder.h"

static int append(void *out, const char *bytes, size_t size)
{
    mqrt_buf_add(out, (mqrt_str){bytes, size});
    return 0;
}

msgpack_packer mqrt_msgpack_packer(mqrt_buf *out)
{
    return (msgpack_packer){.data = out, .callback = append};
}

/* Other languages refuse a msgpack string that is not UTF-8, so such bytes go as binary. */
static void pack_string(msgpack_packer *packer, mqrt_str bytes)
{
    if (mqrt_is_utf8(bytes))
        msgpack_pack_str_with_body(packer, bytes.at, bytes.size);
    else
        msgpack_pack_bin_with_body(packer, bytes.at, bytes.size);
}

static void write_scalar(mqrt_encoder *encoder, int index, int type)
{
    lua_State *L = encoder->L;
    msgpack_packer packer = mqrt_msgpack_packer(encoder->out);
    if (type == LUA_TSTRING)
        pack_string(&packer, mqrt_value_str(L, index));
    else if (lua_isinteger(L, index))
        msgpack_pack_int64(&packer, lua_tointeger(L, index));
    else if (lua_isnumber(L, index))
        msgpack_pack_double(&packer, lua_tonumber(L, index));
    else if (!lua_isboolean(L, index))
        msgpack_pack_nil(&packer);
    else if (lua_toboolean(L, index))
        msgpack_pack_true(&packer);
    else
        msgpack_pack_false(&packer);
}

static void write_opening(mqrt_encoder *encoder, bool is_array, size_t count)
{
    msgpack_packer packer = mqrt_msgpack_packer(encoder->out);
    if (is_array)
        msgpack_pack_array(&packer, count);
    else
        msgpack_pack_map(&packer, count);
}

static void write_key(mqrt_encoder *encoder, const mqrt_key *key, int container)
{
    (void)container;
    write_scalar(encoder, key->index, key->type);
}

mqrt_str mqrt_msgpack_encode(lua_State *L, int index)
{
    static const mqrt_syntax syntax = {
        .name = "msgpack", .scalar = write_scalar, .open = write_opening, .key = write_key};
    return mqrt_encode(L, index, &syntax);
}

static int encode(lua_State *L)
{
    luaL_checkany(L, 1);
    mqrt_refuse_extra(L, 1, "mqrt.msgpack.encode(value)");
    mqrt_msgpack_encode(L, 1);
    return 1;
}

static int decode(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TSTRING);
    mqrt_refuse_options(L, "mqrt.msgpack.decode(bytes)");
    mqrt_msgpack_decode(L, mqrt_value_str(L, 1));
    return 1;
}

int luaopen_mqrt_native_msgpack(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"encode", encode}, {"decode", decode}, {"unpacker", mqrt_msgpack_unpacker}, {NULL, NULL}};
    luaL_newlib(L, functions);
    mqrt_value_export(L);
    return 1;
}
