#include "lualib/json/encode.h"

#include "lualib/json/library.h"
#include "lualib/json/number.h"
#include "remoting/wire/json.h"

#include <math.h>

static void write_float(mqrt_encoder *encoder, double value)
{
    if (!isfinite(value))
        mqrt_encoder_refuse(encoder, isnan(value) ? "NaN" : "infinity");
    char *to = mqrt_buf_reserve(encoder->out, MQRT_JSON_FLOAT_MAX_BYTES);
    encoder->out->size += mqrt_json_format_float(encoder->L, value, to);
}

static void write_scalar(mqrt_encoder *encoder, int index, int type)
{
    lua_State *L = encoder->L;
    if (type == LUA_TSTRING)
        mqrt_json_write_string(encoder->out, mqrt_value_str(L, index));
    else if (type == LUA_TBOOLEAN)
        mqrt_buf_add_text(encoder->out, lua_toboolean(L, index) ? "true" : "false");
    else if (type != LUA_TNUMBER)
        mqrt_buf_add_text(encoder->out, "null");
    else if (lua_isinteger(L, index))
        mqrt_buf_add_decimal(encoder->out, lua_tointeger(L, index));
    else
        write_float(encoder, lua_tonumber(L, index));
}

static void write_opening(mqrt_encoder *encoder, bool is_array, size_t count)
{
    (void)count;
    mqrt_buf_add_char(encoder->out, is_array ? '[' : '{');
}

static void write_key(mqrt_encoder *encoder, const mqrt_key *key, int container)
{
    lua_State *L = encoder->L;
    if (key->type == LUA_TSTRING) {
        mqrt_json_write_string(encoder->out, key->text);
        mqrt_buf_add_char(encoder->out, ':');
        return;
    }
    if (!lua_isinteger(L, key->index))
        mqrt_encoder_refuse(encoder, "a key that is neither a string nor an integer");
    luaL_tolstring(L, key->index, NULL);
    if ((lua_istable(L, container) ? lua_rawget(L, container) : lua_gettable(L, container)) !=
        LUA_TNIL)
        mqrt_encoder_refuse(encoder, "a key that is there both as an integer and as a string");
    lua_pop(L, 1);
    mqrt_json_write(encoder->out, "'%l':", (int64_t)lua_tointeger(L, key->index));
}

mqrt_str mqrt_json_encode(lua_State *L, int index)
{
    static const mqrt_syntax syntax = {.name = "JSON",
                                       .scalar = write_scalar,
                                       .open = write_opening,
                                       .key = write_key,
                                       .userdata = mqrt_json_write_view,
                                       .separator = ',',
                                       .array_end = ']',
                                       .map_end = '}'};
    return mqrt_encode(L, index, &syntax);
}
