#include "lualib/message/outgoing.h"

#include "lualib/fields/fields.h"
#include "lualib/json/view.h"
#include "lualib/message/message.h"
#include "lualib/message/properties.h"
#include "remoting/wire/record.h"

#include <math.h>
#include <strings.h>

enum {
    COMPRESS_FROM_BYTES = 4096, /* The same as Java's producer. */
    DELAY_MAX_S = 366 * 24 * 3600,
};

/* Pushes the message at `index` as a table, whichever form it was given in. */
static void push_table(lua_State *L, int index)
{
    static const char *const names[] = {"body",  "tag",          "keys",     "properties",
                                        "delay", "sharding_key", "compress", NULL};
    if (lua_istable(L, index)) {
        mqrt_fields_check(L, index, "message field", names);
        lua_pushvalue(L, index);
    } else if (mqrt_view_test(L, index)) {
        mqrt_view_push_members(L, index);
        mqrt_fields_check(L, -1, "message field", names);
    } else if (lua_type(L, index) == LUA_TSTRING) {
        lua_createtable(L, 0, 1);
        lua_pushvalue(L, index);
        lua_setfield(L, -2, "body");
    } else if (!mqrt_message_push_fields(L, index)) {
        mqrt_raise(L, "a message to send must be a string or a table, not %s",
                   luaL_typename(L, index));
    }
}

static mqrt_str push_plain_body(lua_State *L, int table)
{
    if (!mqrt_fields_push(L, table, "body"))
        mqrt_raise(L, "a message to send needs a 'body'");
    if (lua_type(L, -1) != LUA_TSTRING)
        mqrt_fields_mistyped(L, "body", "a string (see mqrt.json.encode)");
    mqrt_str body = mqrt_value_str(L, -1);
    if (body.size == 0)
        mqrt_raise(L, "the body is empty, which RocketMQ refuses");
    if (body.size > MQRT_BODY_MAX_BYTES)
        mqrt_raise(L, "the body has %I bytes, past the limit of %d MiB", (lua_Integer)body.size,
                   MQRT_BODY_MAX_BYTES >> 20);
    return body;
}

/* The codec that the value on top of the stack names. */
static mqrt_codec codec_named(lua_State *L)
{
    static const struct {
        const char *name;
        mqrt_codec codec;
    } codecs[] = {{"zlib", MQRT_CODEC_ZLIB},
                  {"lz4", MQRT_CODEC_LZ4},
                  {"zstd", MQRT_CODEC_ZSTD},
                  {"none", MQRT_CODEC_NONE}};

    if (lua_isboolean(L, -1))
        return lua_toboolean(L, -1) ? MQRT_CODEC_ZLIB : MQRT_CODEC_NONE;
    const char *name = lua_isstring(L, -1) ? lua_tostring(L, -1) : luaL_typename(L, -1);
    for (size_t i = 0; i < MQRT_COUNT(codecs); i++)
        if (strcasecmp(name, codecs[i].name) == 0)
            return codecs[i].codec;
    mqrt_raise(L, "'compress' must be true, false, \"zlib\", \"lz4\" or \"zstd\", not %s", name);
}

static mqrt_codec read_codec(lua_State *L, int table, size_t body_bytes)
{
    mqrt_codec codec = body_bytes >= COMPRESS_FROM_BYTES ? MQRT_CODEC_ZLIB : MQRT_CODEC_NONE;
    if (mqrt_fields_push(L, table, "compress"))
        codec = codec_named(L);
    lua_pop(L, 1);
    return codec;
}

static int64_t read_delay_ms(lua_State *L, int table)
{
    double seconds = 0;
    if (mqrt_fields_push(L, table, "delay")) {
        seconds = lua_tonumber(L, -1);
        if (lua_type(L, -1) != LUA_TNUMBER || !(seconds >= 0))
            mqrt_fields_mistyped(L, "delay", "a number of seconds from 0");
        if (seconds > DELAY_MAX_S)
            mqrt_raise(L,
                       "'delay' is past its limit of a year: it is seconds from now, not a time");
    }
    lua_pop(L, 1);
    return llround(seconds * 1000);
}

/* Replaces the body on top with its compressed form, unless that is no smaller. */
static void compress(lua_State *L, mqrt_outgoing *message)
{
    mqrt_buf *packed = mqrt_scratch_push(L);
    mqrt_codec_compress(message->codec, message->body, packed);
    if (packed->size < message->body.size) {
        message->body = mqrt_value_push_str(L, mqrt_buf_str(packed));
        lua_replace(L, -3);
    } else {
        message->codec = MQRT_CODEC_NONE;
    }
    mqrt_scratch_remove(L, -1);
}

mqrt_outgoing mqrt_outgoing_check(lua_State *L, int index)
{
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    push_table(L, lua_absindex(L, index));
    int table = lua_gettop(L);

    mqrt_outgoing message = {.delay_ms = read_delay_ms(L, table)};
    message.body = push_plain_body(L, table);
    message.codec = read_codec(L, table, message.body.size);
    if (message.codec != MQRT_CODEC_NONE)
        compress(L, &message);

    mqrt_buf *properties = mqrt_scratch_push(L);
    mqrt_properties_encode(L, table, false, properties);
    message.properties = mqrt_value_push_str(L, mqrt_buf_str(properties));
    mqrt_scratch_remove(L, -2);

    lua_remove(L, table);
    return message;
}
