/* Numbers, between JSON's text and Lua. */
#ifndef MQRT_JSON_NUMBER_H
#define MQRT_JSON_NUMBER_H

#include "lualib/json/parse.h"

/* Pushes an integer or a float; or the digits of an integer that does not fit in 64 bits. */
void mqrt_json_push_number(lua_State *L, const char *text, const mqrt_json_node *node);

/* The stack ends with a key and the value of `node`, which may be any node. If that value is a
 * number that Lua cannot hold exactly, `table` remembers its text. See exact.h. */
void mqrt_json_remember_number(lua_State *L, int table, const char *text,
                               const mqrt_json_node *node);

/* Writes a finite `value` as a float, with the fewest digits that read back as the same value. It
 * takes at most MQRT_JSON_FLOAT_MAX_BYTES. Returns the size. */
size_t mqrt_json_format_float(lua_State *L, double value, char *to);

#endif
