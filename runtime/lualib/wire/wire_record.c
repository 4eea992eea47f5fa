/* Records and their properties as Lua tables. */
#include "lualib/wire/wire_table.h"

#include "remoting/wire/packed.h"
#include <stdlib.h>

static void push_properties(lua_State *L, mqrt_str rest)
{
    lua_newtable(L);
    for (mqrt_str name, value; mqrt_properties_next(&rest, &name, &value);) {
        push_str(L, name);
        bool first = lua_rawget(L, -2) == LUA_TNIL; /* As mqrt_properties_get. */
        lua_pop(L, 1);
        if (first) {
            push_str(L, name);
            push_str(L, value);
            lua_rawset(L, -3);
        }
    }
}

/* Sets a field to what `text` holds, and empties that. */
static void set_from(lua_State *L, const char *name, mqrt_buf *text)
{
    set_str(L, name, mqrt_buf_str(text));
    text->size = 0;
}

void mqrt_lua_push_record(lua_State *L, const mqrt_record *record)
{
    luaL_checkstack(L, 8, "a record");
    lua_createtable(L, 0, 16);
    mqrt_buf *text = mqrt_wire_scratch(L);
    lua_pushvalue(L, -2);
    set_int(L, "queue_id", record->queue_id);
    set_int(L, "user_flag", record->user_flag);
    set_int(L, "sys_flag", record->sys_flag);
    set_int(L, "retries", record->retries);
    set_int(L, "offset", record->offset);
    set_int(L, "log_offset", record->log_offset);
    set_int(L, "born_ms", record->born_ms);
    set_int(L, "stored_ms", record->stored_ms);
    set_str(L, "topic", record->topic);
    set_str(L, "body", record->body);
    mqrt_host_format(text, record->born_host);
    set_from(L, "born_host", text);
    mqrt_host_format(text, record->store_host);
    set_from(L, "store_host", text);
    mqrt_record_id(text, record);
    set_from(L, "id", text);
    mqrt_record_offset_id(text, record);
    set_from(L, "offset_id", text);
    push_properties(L, record->properties);
    lua_setfield(L, -2, "properties");
    lua_pop(L, 2);
}

static void append_record(lua_State *L, int list, const mqrt_record *record)
{
    mqrt_lua_push_record(L, record);
    lua_rawseti(L, list, (lua_Integer)lua_rawlen(L, list) + 1);
}

static int decode_records(lua_State *L)
{
    mqrt_str rest = check_str(L, 1);
    mqrt_buf *unpacked = mqrt_wire_scratch(L);
    lua_newtable(L);
    int list = lua_gettop(L);
    for (lua_Integer i = 1; rest.size > 0; i++) {
        mqrt_record record;
        if (!mqrt_record_read(&rest, &record) || !mqrt_record_is_intact(&record)) {
            luaL_pushfail(L);
            lua_pushfstring(L, "record %I is damaged", i);
            return 2;
        }
        unpacked->size = 0;
        if (!mqrt_record_unpack(unpacked, &record, INT64_MIN))
            append_record(L, list, &record);
        for (mqrt_str parts = mqrt_buf_str(unpacked); mqrt_record_read(&parts, &record);)
            append_record(L, list, &record);
    }
    return 1;
}

static bool is_property_text(lua_State *L, int index)
{
    if (lua_type(L, index) != LUA_TSTRING)
        return false;
    mqrt_str text = check_str(L, index);
    return !memchr(text.at, 1, text.size) && !memchr(text.at, 2, text.size);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const mqrt_field *)a)->name.at, ((const mqrt_field *)b)->name.at);
}

/* Replaces the table on top with its encoding, sorted by name. */
static mqrt_str to_properties(lua_State *L)
{
    int table = lua_gettop(L);
    mqrt_buf *list = mqrt_wire_scratch(L), *out = mqrt_wire_scratch(L);
    size_t count = 0;
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1), count++) {
        if (!is_property_text(L, -2) || !is_property_text(L, -1))
            luaL_error(L, "properties must map strings to strings, without bytes 1 and 2");
        mqrt_field pair = {check_str(L, -2), check_str(L, -1), 0};
        mqrt_buf_add(list, (mqrt_str){(const char *)&pair, sizeof pair});
    }
    mqrt_field *pairs = (void *)list->at;
    if (count > 1)
        qsort(pairs, count, sizeof *pairs, by_name);
    for (size_t i = 0; i < count; i++)
        mqrt_properties_add(out, pairs[i].name.at, pairs[i].text);
    push_str(L, mqrt_buf_str(out));
    lua_replace(L, table);
    lua_settop(L, table);
    return check_str(L, table);
}

static int encode_properties(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_settop(L, 1);
    to_properties(L);
    return 1;
}

static int decode_properties(lua_State *L)
{
    push_properties(L, check_str(L, 1));
    return 1;
}

static mqrt_str get_host(lua_State *L, const char *name, char bytes[MQRT_HOST_MAX_BYTES])
{
    mqrt_str text = get_str(L, 1, name), host = mqrt_host_parse(text, bytes);
    if (text.at && !host.at)
        luaL_error(L, "%s must be an IP address and a port, not '%s'", name, text.at);
    return host;
}

static int encode_with(lua_State *L, void (*write)(mqrt_buf *, const mqrt_record *))
{
    luaL_checktype(L, 1, LUA_TTABLE);
    char born_host[MQRT_HOST_MAX_BYTES], store_host[MQRT_HOST_MAX_BYTES];
    mqrt_record record = {
        .queue_id = get_int32(L, 1, "queue_id", 0),
        .user_flag = get_int32(L, 1, "user_flag", 0),
        .sys_flag = get_int32(L, 1, "sys_flag", 0),
        .retries = get_int32(L, 1, "retries", 0),
        .offset = get_int(L, 1, "offset", 0),
        .log_offset = get_int(L, 1, "log_offset", 0),
        .born_ms = get_int(L, 1, "born_ms", 0),
        .stored_ms = get_int(L, 1, "stored_ms", 0),
        .born_host = get_host(L, "born_host", born_host),
        .store_host = get_host(L, "store_host", store_host),
        .body = get_str(L, 1, "body"),
        .topic = get_str(L, 1, "topic"),
    };
    if (push_field(L, 1, "properties", LUA_TTABLE))
        record.properties = to_properties(L);
    if (record.topic.size > INT16_MAX || record.properties.size > MQRT_PROPERTIES_MAX_BYTES)
        return luaL_error(L, "topic and properties each have a limit of %d bytes", INT16_MAX);
    if (record.body.size > MQRT_FRAME_MAX_BYTES)
        return luaL_error(L, "body is over a frame's limit of 16 MiB");
    mqrt_buf *out = mqrt_wire_scratch(L);
    write(out, &record);
    push_str(L, mqrt_buf_str(out));
    return 1;
}

static int encode_record(lua_State *L)
{
    return encode_with(L, mqrt_record_write);
}

static int encode_batch_record(lua_State *L)
{
    return encode_with(L, mqrt_batch_write);
}

const luaL_Reg mqrt_wire_record_functions[] = {
    {"decode_records", decode_records},           {"encode_record", encode_record},
    {"encode_batch_record", encode_batch_record}, {"decode_properties", decode_properties},
    {"encode_properties", encode_properties},     {0},
};
