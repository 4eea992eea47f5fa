/* Nodes as plain Lua values. */
#ifndef MQRT_JSON_DECODE_H
#define MQRT_JSON_DECODE_H

#include "lualib/json/parse.h"

/* Pushes the value of the JSON string at `index`, or raises. */
void mqrt_json_decode(lua_State *L, int index);

/* `node` is not an array or an object. Null is pushed as `null`. */
void mqrt_json_push_scalar(lua_State *L, const char *text, const mqrt_json_node *node);

/* Pushes any node as it is in the text, whatever a view has changed. */
void mqrt_json_push_decoded(lua_State *L, const char *text, mqrt_json_node *node);

#endif
