/* `mqrt.native.message`: builds and decodes messages outside a worker. A message that a spec
 * describes is written as a real record and read back, so it is the same as what a handler gets in
 * production. */
#include "lualib/fields/fields.h"
#include "lualib/message/message.h"
#include "lualib/message/outgoing.h"
#include "lualib/message/properties.h"
#include "remoting/wire/codes.h"
#include "remoting/wire/record.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#define DEFAULT_BROKER "broker-a"

enum { TOPIC_MAX_BYTES = 255, HOST_MAX_BYTES = 20 };

static const char *read_topic(lua_State *L, int table, const char *otherwise)
{
    mqrt_str topic = mqrt_fields_string(L, table, "topic", otherwise);
    if (topic.at && (topic.size == 0 || topic.size > TOPIC_MAX_BYTES))
        mqrt_raise(L, "'topic' must have 1 to %d characters", TOPIC_MAX_BYTES);
    return topic.at;
}

/* Borrows from the table. Its topic is NULL if the table does not give one. */
static mqrt_queue read_queue(lua_State *L, int table)
{
    static const char *const names[] = {"topic", "broker", "id", NULL};
    mqrt_queue queue = {.broker = DEFAULT_BROKER};
    if (mqrt_fields_push(L, table, "queue")) {
        if (!lua_istable(L, -1))
            mqrt_fields_mistyped(L, "queue", "a table of topic, broker and id");
        mqrt_fields_check(L, -1, "queue field", names);
        queue.topic = read_topic(L, -1, NULL);
        queue.broker = mqrt_fields_string(L, -1, "broker", DEFAULT_BROKER).at;
        queue.id = (int32_t)mqrt_fields_count(L, -1, "id", INT32_MAX, 0);
    }
    lua_pop(L, 1);
    return queue;
}

/* Turns "10.0.0.1:5000" or "[::1]:5000" into a record's form, in `bytes`. Absent if it is neither.
 */
static mqrt_str parse_host(const char *text, char bytes[HOST_MAX_BYTES])
{
    bool is_ipv6 = *text == '[';
    char address[INET6_ADDRSTRLEN], digits[8];
    int64_t port;
    int found = is_ipv6 ? sscanf(text, "[%45[^]]]:%7s", address, digits)
                        : sscanf(text, "%45[^:]:%7s", address, digits);
    if (found != 2 || inet_pton(is_ipv6 ? AF_INET6 : AF_INET, address, bytes) != 1 ||
        !mqrt_str_to_int(mqrt_str_of(digits), &port) || port < 0 || port > UINT16_MAX)
        return (mqrt_str){0};

    size_t size = is_ipv6 ? sizeof(struct in6_addr) : sizeof(struct in_addr);
    uint32_t ordered = htonl((uint32_t)port);
    memcpy(bytes + size, &ordered, sizeof ordered);
    return (mqrt_str){bytes, size + sizeof ordered};
}

/* Pushes a scratch buffer with the properties. The upvalue counts generated ids, so that each is
 * unique. */
static mqrt_str push_properties(lua_State *L, int table, const char *retry_topic)
{
    mqrt_buf *out = mqrt_scratch_push(L);
    mqrt_properties_put(L, out, "UNIQ_KEY", mqrt_fields_string(L, table, "id", NULL), "the id");
    mqrt_properties_put(L, out, "RETRY_TOPIC", mqrt_str_of(retry_topic), "the topic");
    mqrt_properties_encode(L, table, true, out);
    if (!mqrt_properties_get(mqrt_buf_str(out), "UNIQ_KEY").at) {
        int64_t serial = lua_tointeger(L, lua_upvalueindex(1)) + 1;
        lua_pushinteger(L, serial);
        lua_replace(L, lua_upvalueindex(1));
        char id[40];
        snprintf(id, sizeof id, "7F000001%024" PRIX64, (uint64_t)serial);
        mqrt_properties_add(out, "UNIQ_KEY", mqrt_str_of(id));
    }
    return mqrt_buf_str(out);
}

static void read_numbers(lua_State *L, int table, mqrt_record *record)
{
    record->retries = (int32_t)mqrt_fields_count(L, table, "retries", INT32_MAX, 0);
    record->offset = mqrt_fields_count(L, table, "offset", INT64_MAX, 0);
    /* If only one of the two times is given, it is used for both. */
    int64_t stored_ms = mqrt_fields_count(L, table, "stored_ms", INT64_MAX, time(NULL) * 1000);
    record->born_ms = mqrt_fields_count(L, table, "born_ms", INT64_MAX, stored_ms);
    record->stored_ms = mqrt_fields_count(L, table, "stored_ms", INT64_MAX, record->born_ms);
}

static int build(lua_State *L, int table)
{
    mqrt_fields_check(L, table, "message field", mqrt_message_fields);
    mqrt_queue queue = read_queue(L, table);
    const char *topic = read_topic(L, table, queue.topic ? queue.topic : "test");
    queue.topic = queue.topic ? queue.topic : topic;
    bool is_retry = mqrt_str_starts(mqrt_str_of(queue.topic), MQRT_RETRY_PREFIX);

    char host[HOST_MAX_BYTES];
    mqrt_record record = {.queue_id = queue.id,
                          .topic = mqrt_str_of(is_retry ? queue.topic : topic)};
    read_numbers(L, table, &record);
    record.body = mqrt_fields_string(L, table, "body", "");
    record.born_host =
        parse_host(mqrt_fields_string(L, table, "born_host", "127.0.0.1:0").at, host);
    if (!record.born_host.at)
        mqrt_raise(L, "'born_host' must be like \"10.0.0.1:5000\" or \"[::1]:5000\"");
    record.store_host = record.born_host;
    record.properties = push_properties(L, table, is_retry ? topic : NULL);

    mqrt_buf *bytes = mqrt_scratch_push(L);
    mqrt_record_write(bytes, &record);
    mqrt_delivery delivery = {.record = mqrt_buf_str(bytes),
                              .queue = &queue,
                              .offset = record.offset,
                              .retries = record.retries};
    MQRT_CHECK(!mqrt_message_push(L, &delivery, NULL));
    return 1;
}

static int new_message(lua_State *L)
{
    lua_settop(L, 1);
    if (lua_istable(L, 1))
        return build(L, 1);
    if (mqrt_message_push_fields(L, 1)) {
        lua_settop(L, 1);
        return 1;
    }
    if (!lua_isnil(L, 1) && lua_type(L, 1) != LUA_TSTRING)
        mqrt_raise(L, "a message must be a string or a table, not %s", luaL_typename(L, 1));
    lua_newtable(L);
    lua_pushvalue(L, 1);
    lua_setfield(L, 2, "body");
    return build(L, 2);
}

static int decode(lua_State *L)
{
    static const char *const names[] = {"broker", "namespace", "position", NULL};
    luaL_checktype(L, 1, LUA_TSTRING);
    if (lua_isnoneornil(L, 2)) {
        lua_settop(L, 1);
        lua_newtable(L);
    }
    luaL_checktype(L, 2, LUA_TTABLE);
    mqrt_fields_check(L, 2, "option", names);
    mqrt_str bytes = mqrt_value_str(L, 1);
    int64_t position = mqrt_fields_count(L, 2, "position", (int64_t)bytes.size + 1, 1);
    luaL_argcheck(L, position > 0, 2, "positions count from 1");

    mqrt_str rest = {bytes.at + position - 1, bytes.size - (size_t)(position - 1)};
    mqrt_record record;
    if (!mqrt_record_read(&rest, &record)) {
        luaL_pushfail(L);
        lua_pushfstring(L, "the record at byte %I is damaged", (lua_Integer)position);
        return 2;
    }
    mqrt_queue queue = {.topic = mqrt_value_push_str(L, record.topic).at,
                        .broker = mqrt_fields_string(L, 2, "broker", DEFAULT_BROKER).at,
                        .id = record.queue_id};
    mqrt_delivery delivery = {.record = record.bytes,
                              .queue = &queue,
                              .offset = record.offset,
                              .retries = record.retries};
    const char *error =
        mqrt_message_push(L, &delivery, mqrt_fields_string(L, 2, "namespace", NULL).at);
    if (error) {
        luaL_pushfail(L);
        lua_pushstring(L, error);
    }
    lua_pushinteger(L, position + (lua_Integer)record.bytes.size);
    return error ? 3 : 2;
}

static int outgoing(lua_State *L)
{
    lua_settop(L, 1);
    lua_createtable(L, 0, 4);
    mqrt_outgoing message = mqrt_outgoing_check(L, 1);
    lua_setfield(L, 2, "properties");
    lua_setfield(L, 2, "body");
    lua_pushinteger(L, message.codec);
    lua_setfield(L, 2, "codec");
    lua_pushinteger(L, message.delay_ms);
    lua_setfield(L, 2, "delay_ms");
    return 1;
}

int luaopen_mqrt_native_message(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"new", new_message}, {"decode", decode}, {"outgoing", outgoing}, {NULL, NULL}};
    luaL_newlibtable(L, functions);
    lua_pushinteger(L, 0);
    luaL_setfuncs(L, functions, 1);
    return 1;
}
