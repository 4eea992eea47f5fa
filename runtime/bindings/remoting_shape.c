#include "bindings/remoting_shape.h"

#include "lualib/wire/wire.h"

#include <lauxlib.h>

typedef MQRT_VEC(char) any_list;

/* ---- From Lua ---- */

/* A zeroed block that lives as long as the table at `anchor`. */
static char *new_block(lua_State *L, int anchor, size_t bytes)
{
    char *block = memset(lua_newuserdatauv(L, bytes, 0), 0, bytes);
    lua_rawseti(L, anchor, (lua_Integer)lua_rawlen(L, anchor) + 1);
    return block;
}

static void expect(lua_State *L, const mqrt_shape_field *field, bool is_right)
{
    if (!is_right)
        luaL_error(L, "the request's %s is not valid", field->name);
}

static void read_struct(lua_State *L, int anchor, const mqrt_shape *shape, char *data);

static void read_list(lua_State *L, int anchor, const mqrt_shape *shape, void *at)
{
    any_list list = {.count = lua_rawlen(L, -1)};
    list.at = new_block(L, anchor, list.count * shape->bytes);
    for (size_t i = 0; i < list.count; i++) {
        lua_rawgeti(L, -1, (lua_Integer)i + 1);
        read_struct(L, anchor, shape, list.at + i * shape->bytes);
        lua_pop(L, 1);
    }
    memcpy(at, &list, sizeof list);
}

/* Reads the value on top of the stack. */
static void read_field(lua_State *L, int anchor, const mqrt_shape_field *field, void *at)
{
    mqrt_str text = {0};
    if (lua_type(L, -1) == LUA_TSTRING)
        text.at = lua_tolstring(L, -1, &text.size);
    switch (field->type) {
    case MQRT_SHAPE_BOOL:
        *(bool *)at = lua_toboolean(L, -1);
        break;
    case MQRT_SHAPE_INT32:
        expect(L, field,
               lua_isinteger(L, -1) && lua_tointeger(L, -1) == (int32_t)lua_tointeger(L, -1));
        *(int32_t *)at = (int32_t)lua_tointeger(L, -1);
        break;
    case MQRT_SHAPE_INT64:
        expect(L, field, lua_isinteger(L, -1));
        *(int64_t *)at = lua_tointeger(L, -1);
        break;
    case MQRT_SHAPE_TEXT:
        expect(L, field, text.at != NULL);
        *(const char **)at = text.at;
        break;
    case MQRT_SHAPE_RECORD:
        expect(L, field, mqrt_record_read(&text, at));
        break;
    case MQRT_SHAPE_STRUCT:
        read_struct(L, anchor, field->shape, at);
        break;
    case MQRT_SHAPE_LIST:
        expect(L, field, lua_istable(L, -1) && field->shape);
        read_list(L, anchor, field->shape, at);
        break;
    default:
        expect(L, field, false);
    }
}

static void read_struct(lua_State *L, int anchor, const mqrt_shape *shape, char *data)
{
    luaL_checkstack(L, 4, "a request");
    luaL_checktype(L, -1, LUA_TTABLE);
    for (const mqrt_shape_field *field = shape->fields; field->name; field++) {
        lua_pushstring(L, field->name);
        if (lua_rawget(L, -2) != LUA_TNIL)
            read_field(L, anchor, field, data + field->offset);
        lua_pop(L, 1);
    }
}

void *mqrt_shape_read(lua_State *L, int index, const mqrt_shape *shape)
{
    lua_newtable(L);
    int anchor = lua_gettop(L);
    char *data = new_block(L, anchor, shape->bytes);
    lua_pushvalue(L, index);
    read_struct(L, anchor, shape, data);
    lua_pop(L, 1);
    return data;
}

/* ---- To Lua ---- */

static void push_bytes(lua_State *L, mqrt_str bytes)
{
    if (bytes.at)
        lua_pushlstring(L, bytes.at, bytes.size);
    else
        lua_pushnil(L);
}

static void push_message(lua_State *L, const mqrt_record *record)
{
    static const struct {
        const char *name;
        mqrt_str (*get)(mqrt_str properties);
    } properties[] = {
        {"tag", mqrt_properties_tag},
        {"keys", mqrt_properties_keys},
        {"sharding_key", mqrt_properties_sharding_key},
        {"retried_topic", mqrt_retried_topic},
        {"first_born_host", mqrt_properties_born_host},
        {"dead_letter", mqrt_properties_dead_letter},
    };
    mqrt_lua_push_record(L, record);
    for (size_t i = 0; i < MQRT_COUNT(properties); i++) {
        push_bytes(L, properties[i].get(record->properties));
        lua_setfield(L, -2, properties[i].name);
    }
    push_bytes(L, record->bytes);
    lua_setfield(L, -2, "bytes");
}

static void push_messages(lua_State *L, const mqrt_records *records)
{
    lua_newtable(L);
    mqrt_str rest = records->bytes;
    for (lua_Integer count = 1; rest.size > 0; count++) {
        mqrt_record record;
        if (!mqrt_record_read(&rest, &record) || !mqrt_record_is_intact(&record)) {
            lua_pop(L, 1);
            lua_pushnil(L);
            return;
        }
        push_message(L, &record);
        lua_rawseti(L, -2, count);
    }
}

static void push_struct(lua_State *L, const mqrt_shape *shape, const void *data)
{
    lua_newtable(L);
    mqrt_shape_fill(L, shape, data);
}

static void push_list(lua_State *L, const mqrt_shape *shape, const void *at)
{
    any_list list;
    memcpy(&list, at, sizeof list);
    lua_newtable(L);
    for (size_t i = 0; i < list.count; i++) {
        if (shape)
            push_struct(L, shape, list.at + i * shape->bytes);
        else
            lua_pushstring(L, ((const char **)(void *)list.at)[i]);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
}

static void push_field(lua_State *L, const mqrt_shape_field *field, const void *at)
{
    switch (field->type) {
    case MQRT_SHAPE_BOOL:
        lua_pushboolean(L, *(const bool *)at);
        break;
    case MQRT_SHAPE_INT32:
        lua_pushinteger(L, *(const int32_t *)at);
        break;
    case MQRT_SHAPE_INT64:
        lua_pushinteger(L, *(const int64_t *)at);
        break;
    case MQRT_SHAPE_CHOICE:
        lua_pushstring(L, field->choices[*(const int *)at]);
        break;
    case MQRT_SHAPE_TEXT:
        lua_pushstring(L, *(const char *const *)at);
        break;
    case MQRT_SHAPE_BYTES:
        push_bytes(L, *(const mqrt_str *)at);
        break;
    case MQRT_SHAPE_RECORD:
        push_message(L, at);
        break;
    case MQRT_SHAPE_RECORDS:
        push_messages(L, at);
        break;
    case MQRT_SHAPE_STRUCT:
        push_struct(L, field->shape, at);
        break;
    case MQRT_SHAPE_LIST:
        push_list(L, field->shape, at);
        break;
    }
}

void mqrt_shape_fill(lua_State *L, const mqrt_shape *shape, const void *data)
{
    luaL_checkstack(L, 4, "a reply");
    for (const mqrt_shape_field *field = shape->fields; field->name; field++) {
        push_field(L, field, (const char *)data + field->offset);
        lua_setfield(L, -2, field->name);
    }
}
