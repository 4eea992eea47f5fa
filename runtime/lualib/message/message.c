/* The message userdata. This is the hot path, so a message costs only two Lua objects: a string for
 * its body, and a userdata for everything else. It has no finalizer, and the other fields become
 * Lua values only when they are read. */
#include "lualib/message/message.h"

#include "lualib/fields/fields.h"
#include "lualib/json/view.h"
#include "lualib/message/properties.h"
#include "remoting/wire/codec.h"
#include "remoting/wire/codes.h"
#include "remoting/wire/record.h"

#include <arpa/inet.h>

/* User values. The cache, made on demand, keeps `msg.keys` and its like the same table each time.
 */
enum { BODY = 1, JSON, CACHE, USER_VALUES = CACHE };

typedef enum part { PROPERTIES, TOPIC, QUEUE_TOPIC, BROKER, BORN_HOST, STORE_HOST, PARTS } part;

typedef struct message {
    int64_t offset, log_offset, born_ms, stored_ms;
    int32_t queue_id, retries;
    uint32_t starts[PARTS + 1];
    char bytes[]; /* The parts, back to back. */
} message;

static mqrt_str part_of(const message *self, part which)
{
    return (mqrt_str){self->bytes + self->starts[which],
                      self->starts[which + 1] - self->starts[which]};
}

/* ---- Fields --------------------------------------------------------------------------------- */

/* In the order in which they are looked up, the most read first. */
typedef enum field {
    FIELD_BODY,
    FIELD_TAG,
    FIELD_ID,
    FIELD_KEYS,
    FIELD_TOPIC,
    FIELD_PROPERTIES,
    FIELD_SHARDING_KEY,
    FIELD_RETRIES,
    FIELD_QUEUE,
    FIELD_OFFSET,
    FIELD_BORN_MS,
    FIELD_STORED_MS,
    FIELD_BORN_HOST,
    FIELDS,
} field;

const char *const mqrt_message_fields[FIELDS + 1] = {
    "body",    "tag",   "id",     "keys",    "topic",     "properties", "sharding_key",
    "retries", "queue", "offset", "born_ms", "stored_ms", "born_host",  NULL,
};

static void push_property(lua_State *L, const message *self, const char *name)
{
    mqrt_str value = mqrt_properties_get(part_of(self, PROPERTIES), name);
    if (value.size)
        mqrt_value_push_str(L, value);
    else
        lua_pushnil(L);
}

static void push_id(lua_State *L, const message *self)
{
    mqrt_record record = {.properties = part_of(self, PROPERTIES),
                          .store_host = part_of(self, STORE_HOST),
                          .log_offset = self->log_offset};
    mqrt_buf *id = mqrt_scratch_push(L);
    mqrt_record_id(id, &record);
    mqrt_value_push_str(L, mqrt_buf_str(id));
    mqrt_scratch_remove(L, -2);
}

static void push_keys(lua_State *L, const message *self)
{
    lua_newtable(L);
    mqrt_value_mark(L, -1, MQRT_ARRAY_MARK);
    lua_Integer count = 0;
    for (mqrt_str rest = mqrt_properties_get(part_of(self, PROPERTIES), "KEYS"); rest.at;) {
        mqrt_str key = mqrt_str_split(&rest, ' ');
        if (key.size) {
            mqrt_value_push_str(L, key);
            lua_rawseti(L, -2, ++count);
        }
    }
}

static void push_properties(lua_State *L, const message *self)
{
    lua_newtable(L);
    mqrt_value_mark(L, -1, MQRT_RECEIVED_MARK);
    mqrt_str rest = part_of(self, PROPERTIES), name, value;
    while (mqrt_properties_next(&rest, &name, &value)) {
        /* If a name is repeated, the first value wins, as in mqrt_properties_get. */
        mqrt_value_push_str(L, name);
        lua_pushvalue(L, -1);
        if (lua_rawget(L, -3) == LUA_TNIL) {
            lua_pop(L, 1);
            mqrt_value_push_str(L, value);
        }
        lua_rawset(L, -3);
    }
}

static void push_queue(lua_State *L, const message *self)
{
    lua_createtable(L, 0, 3);
    mqrt_value_push_str(L, part_of(self, QUEUE_TOPIC));
    lua_setfield(L, -2, "topic");
    mqrt_value_push_str(L, part_of(self, BROKER));
    lua_setfield(L, -2, "broker");
    lua_pushinteger(L, self->queue_id);
    lua_setfield(L, -2, "id");
}

static void push_host(lua_State *L, mqrt_str host)
{
    uint32_t port;
    memcpy(&port, host.at + host.size - sizeof port, sizeof port);
    bool is_ipv4 = host.size == sizeof(struct in_addr) + sizeof port;
    char address[INET6_ADDRSTRLEN];
    inet_ntop(is_ipv4 ? AF_INET : AF_INET6, host.at, address, sizeof address);
    lua_pushfstring(L, is_ipv4 ? "%s:%I" : "[%s]:%I", address, (lua_Integer)ntohl(port));
}

/* A retry is a copy that a member sent, so a property has the host of the first producer. */
static void push_born_host(lua_State *L, const message *self)
{
    mqrt_str original = mqrt_properties_get(part_of(self, PROPERTIES), MQRT_BORN_HOST_PROPERTY);
    if (original.size)
        mqrt_value_push_str(L, original);
    else
        push_host(L, part_of(self, BORN_HOST));
}

static void push_cached(lua_State *L, int index, field which,
                        void (*push)(lua_State *, const message *))
{
    if (lua_getiuservalue(L, index, CACHE) == LUA_TNIL) {
        lua_pop(L, 1);
        lua_newtable(L);
        lua_pushvalue(L, -1);
        lua_setiuservalue(L, index, CACHE);
    }
    if (lua_rawgeti(L, -1, which) == LUA_TNIL) {
        lua_pop(L, 1);
        push(L, lua_touserdata(L, index));
        lua_pushvalue(L, -1);
        lua_rawseti(L, -3, which);
    }
    lua_remove(L, -2);
}

/* `index` is absolute. */
static void push_field(lua_State *L, int index, field which)
{
    const message *self = lua_touserdata(L, index);
    /* clang-format off */
    switch (which) {
    case FIELD_BODY:         lua_getiuservalue(L, index, BODY); break;
    case FIELD_TAG:          push_property(L, self, "TAGS"); break;
    case FIELD_ID:           push_id(L, self); break;
    case FIELD_KEYS:         push_cached(L, index, which, push_keys); break;
    case FIELD_TOPIC:        mqrt_value_push_str(L, part_of(self, TOPIC)); break;
    case FIELD_PROPERTIES:   push_cached(L, index, which, push_properties); break;
    case FIELD_SHARDING_KEY: push_property(L, self, "__SHARDINGKEY"); break;
    case FIELD_RETRIES:      lua_pushinteger(L, self->retries); break;
    case FIELD_QUEUE:        push_cached(L, index, which, push_queue); break;
    case FIELD_OFFSET:       lua_pushinteger(L, self->offset); break;
    case FIELD_BORN_MS:      lua_pushinteger(L, self->born_ms); break;
    case FIELD_STORED_MS:    lua_pushinteger(L, self->stored_ms); break;
    case FIELD_BORN_HOST:    push_born_host(L, self); break;
    case FIELDS:             lua_pushnil(L); break;
    }
    /* clang-format on */
}

/* `msg.json` is a view of the body, so it is not among the fields. */
static int push_json(lua_State *L, int index)
{
    if (lua_getiuservalue(L, index, JSON) != LUA_TNIL)
        return 1;
    lua_getiuservalue(L, index, BODY);
    mqrt_view_push(L, lua_gettop(L));
    lua_pushvalue(L, -1);
    lua_setiuservalue(L, index, JSON);
    return 1;
}

/* ---- Metamethods ---------------------------------------------------------------------------- */

/* The metatable is hidden from scripts, so the first argument of these is always a message. */

/* Short strings are interned, so comparing their addresses is enough to find a field. */
typedef struct name_addresses {
    const void *fields[FIELDS], *json;
} name_addresses;

/* Its first upvalue is the `name_addresses`. The others are the names, to keep them alive. */
static int read_field(lua_State *L)
{
    const name_addresses *known = lua_touserdata(L, lua_upvalueindex(1));
    const void *name = lua_topointer(L, 2);
    if (name == known->json)
        return push_json(L, 1);
    for (field which = 0; which < FIELDS; which++) {
        if (name == known->fields[which]) {
            push_field(L, 1, which);
            return 1;
        }
    }
    const char *names[FIELDS + 2] = {"json"};
    memcpy(names + 1, mqrt_message_fields, sizeof mqrt_message_fields);
    mqrt_fields_refuse(L, 2, "message field", names);
}

static void push_field_reader(lua_State *L)
{
    name_addresses *known = lua_newuserdatauv(L, sizeof *known, 0);
    for (field which = 0; which < FIELDS; which++) {
        lua_pushstring(L, mqrt_message_fields[which]);
        known->fields[which] = lua_topointer(L, -1);
    }
    lua_pushliteral(L, "json");
    known->json = lua_topointer(L, -1);
    lua_pushcclosure(L, read_field, FIELDS + 2);
}

static int write_field(lua_State *L)
{
    mqrt_raise(L, "cannot set '%s': a message is read-only", luaL_tolstring(L, 2, NULL));
}

/* Its upvalues are the message and the next field. */
static int next_field(lua_State *L)
{
    lua_settop(L, 0);
    lua_pushvalue(L, lua_upvalueindex(1));
    for (field which = (field)lua_tointeger(L, lua_upvalueindex(2)); which < FIELDS; which++) {
        lua_pushinteger(L, which + 1);
        lua_replace(L, lua_upvalueindex(2));
        lua_pushstring(L, mqrt_message_fields[which]);
        push_field(L, 1, which);
        if (!lua_isnil(L, -1))
            return 2;
        lua_pop(L, 2);
    }
    return 0;
}

static int list_fields(lua_State *L)
{
    lua_settop(L, 1);
    lua_pushinteger(L, 0);
    lua_pushcclosure(L, next_field, 2);
    return 1;
}

static int describe(lua_State *L)
{
    const message *self = lua_touserdata(L, 1);
    push_id(L, self);
    const char *id = lua_tostring(L, -1);
    const char *topic = mqrt_value_push_str(L, part_of(self, QUEUE_TOPIC)).at;
    const char *broker = mqrt_value_push_str(L, part_of(self, BROKER)).at;
    lua_pushfstring(L, "message %s (%s/%s/%d at %I)", id, topic, broker, (int)self->queue_id,
                    (lua_Integer)self->offset);
    return 1;
}

static int to_table(lua_State *L)
{
    return mqrt_message_push_fields(L, 1);
}

/* The address is also the metatable's key in the registry, which avoids a look-up by name. */
static const luaL_Reg metamethods[] = {
    {"__newindex", write_field},
    {"__pairs", list_fields},
    {"__tostring", describe},
    {MQRT_TO_TABLE, to_table},
    {NULL, NULL},
};

void mqrt_message_push_metatable(lua_State *L)
{
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, metamethods) != LUA_TNIL)
        return;
    lua_pop(L, 1);
    luaL_checkstack(L, FIELDS + 4, NULL);
    luaL_newlib(L, metamethods);
    push_field_reader(L);
    lua_setfield(L, -2, "__index");
    lua_pushliteral(L, "message");
    lua_setfield(L, -2, "__name");
    lua_pushliteral(L, "message");
    lua_setfield(L, -2, "__metatable");
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, metamethods);
}

bool mqrt_message_push_fields(lua_State *L, int index)
{
    index = lua_absindex(L, index);
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    if (lua_type(L, index) != LUA_TUSERDATA || !lua_getmetatable(L, index))
        return false;
    lua_rawgetp(L, LUA_REGISTRYINDEX, metamethods);
    bool is_message = lua_rawequal(L, -1, -2);
    lua_pop(L, 2);
    if (!is_message)
        return false;

    lua_createtable(L, 0, FIELDS);
    for (field which = 0; which < FIELDS; which++) {
        push_field(L, index, which);
        lua_setfield(L, -2, mqrt_message_fields[which]);
    }
    return true;
}

/* ---- Making one ----------------------------------------------------------------------------- */

/* Returns NULL, or why it pushed nothing. */
static const char *push_body(lua_State *L, const mqrt_record *record)
{
    if (record->sys_flag & MQRT_RECORD_INNER_BATCH)
        return "the message is an inner batch from a batch-queue topic, which mqrt cannot read";
    if (!(record->sys_flag & MQRT_RECORD_COMPRESSED)) {
        mqrt_value_push_str(L, record->body);
        return NULL;
    }
    mqrt_buf *plain = mqrt_scratch_push(L);
    const char *error = mqrt_codec_decompress(record->sys_flag, record->body, plain);
    if (!error)
        mqrt_value_push_str(L, mqrt_buf_str(plain));
    mqrt_scratch_remove(L, error ? -1 : -2);
    return error;
}

/* A retry has a property with its original topic. A popped retry does not, but its queue belongs to
 * that topic. */
static mqrt_str original_topic(const mqrt_record *record, mqrt_str queue_topic)
{
    if (!mqrt_str_starts(record->topic, MQRT_RETRY_PREFIX))
        return record->topic;
    mqrt_str named = mqrt_retried_topic(record->properties);
    return named.size ? named : queue_topic;
}

/* Takes the namespace out of "ns%name", "%RETRY%ns%name" or "%DLQ%ns%name", in place, and returns
 * the size that is left. */
static size_t strip_namespace(char *topic, size_t size, mqrt_str name_space)
{
    mqrt_str whole = {topic, size};
    size_t start = mqrt_str_starts(whole, MQRT_RETRY_PREFIX) ? strlen(MQRT_RETRY_PREFIX)
                   : mqrt_str_starts(whole, MQRT_DLQ_PREFIX) ? strlen(MQRT_DLQ_PREFIX)
                                                             : 0;
    size_t end = start + name_space.size + 1;
    if (end >= size || topic[end - 1] != '%' ||
        !mqrt_str_equal((mqrt_str){topic + start, name_space.size}, name_space))
        return size;
    memmove(topic + start, topic + end, size - end);
    return size - (end - start);
}

static void copy_parts(message *self, const mqrt_str *parts, const char *name_space)
{
    for (part which = 0; which < PARTS; which++) {
        char *to = self->bytes + self->starts[which];
        size_t size = parts[which].size;
        if (size)
            memcpy(to, parts[which].at, size);
        if (name_space && *name_space && (which == TOPIC || which == QUEUE_TOPIC))
            size = strip_namespace(to, size, mqrt_str_of(name_space));
        self->starts[which + 1] = self->starts[which] + (uint32_t)size;
    }
}

const char *mqrt_message_push_with(lua_State *L, int metatable, const mqrt_delivery *delivery,
                                   const char *name_space)
{
    mqrt_str rest = delivery->record;
    mqrt_record record;
    MQRT_CHECK(mqrt_record_read(&rest, &record));

    mqrt_str queue_topic = mqrt_str_of(delivery->queue->topic);
    const mqrt_str parts[PARTS] = {
        [PROPERTIES] = record.properties, [TOPIC] = original_topic(&record, queue_topic),
        [QUEUE_TOPIC] = queue_topic,      [BROKER] = mqrt_str_of(delivery->queue->broker),
        [BORN_HOST] = record.born_host,   [STORE_HOST] = record.store_host,
    };
    size_t size = sizeof(message);
    for (part which = 0; which < PARTS; which++)
        size += parts[which].size;

    message *self = lua_newuserdatauv(L, size, USER_VALUES);
    const char *error = push_body(L, &record);
    if (error) {
        lua_pop(L, 1);
        return error;
    }
    lua_setiuservalue(L, -2, BODY);

    *self = (message){.offset = delivery->offset,
                      .log_offset = record.log_offset,
                      .born_ms = record.born_ms,
                      .stored_ms = record.stored_ms,
                      .queue_id = delivery->queue->id,
                      .retries = delivery->retries};
    copy_parts(self, parts, name_space);
    lua_pushvalue(L, metatable);
    lua_setmetatable(L, -2);
    return NULL;
}

const char *mqrt_message_push(lua_State *L, const mqrt_delivery *delivery, const char *name_space)
{
    mqrt_message_push_metatable(L);
    int metatable = lua_gettop(L);
    const char *error = mqrt_message_push_with(L, metatable, delivery, name_space);
    lua_remove(L, metatable);
    return error;
}
