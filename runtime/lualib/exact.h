/* Lua cannot hold some decoded values exactly, such as an integer of more than 64 bits. For each
 * such field, a decoded table remembers the original bytes. While the field keeps its value, an
 * encoder writes those bytes again. They are stored outside the table, so scripts do not see them.
 * Every function may raise. */
#ifndef MQRT_LIB_EXACT_H
#define MQRT_LIB_EXACT_H

#include "lualib/value.h"

/* The stack ends with a key and a value of `table`, which stay there. `bytes` are the value's
 * encoding in `format`, the name of a syntax. */
void mqrt_exact_remember(lua_State *L, int table, const char *format, mqrt_str bytes);

/* The same for a value that is the digits of an integer, in every format that can hold it. */
void mqrt_exact_remember_integer(lua_State *L, int table);

/* Makes the table at `copy` remember the same fields as the table at `original`. Both indexes are
 * absolute. */
void mqrt_exact_share(lua_State *L, int original, int copy);

/* Whether any table of this state has ever remembered a field. */
bool mqrt_exact_is_used(lua_State *L);

/* Pushes the fields that `table` remembers, and returns their stack index. If there are none,
 * pushes nothing and returns 0. */
int mqrt_exact_push_fields(lua_State *L, int table);

/* The bytes for a key and its value among `fields`, or absent. The indexes are absolute. */
mqrt_str mqrt_exact_find(lua_State *L, int fields, int key, int value, const char *format);

#endif
