/* Lua values as JSON. */
#ifndef MQRT_JSON_ENCODE_H
#define MQRT_JSON_ENCODE_H

#include "lualib/encoder.h"

/* Pushes the value at `index` as a string of JSON, and returns that string's bytes. */
mqrt_str mqrt_json_encode(lua_State *L, int index);

/* Writes a view by copying its text, except where it was edited. False if the value is not a
 * view. */
bool mqrt_json_write_view(mqrt_encoder *encoder, int index);

#endif
