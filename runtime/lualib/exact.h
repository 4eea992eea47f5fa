/* A decoded table remembers how its few fields that Lua cannot hold exactly were written, such as
 * an integer past 64 bits. While such a field keeps its value, an encoder writes it the same way.
 * The memory is outside the table, so scripts do not see it. Every function may raise. */
#ifndef MQRT_LIB_EXACT_H
#define MQRT_LIB_EXACT_H

#include "lualib/value.h"

/* The stack ends with a key and a value of `table`, and is left so. `format` is the name of a
 * syntax, in which `bytes` spell the value. */
void mqrt_exact_remember(lua_State *L, int table, const char *format, mqrt_str bytes);

/* The same for a value that is the digits of an integer, in every format that can hold it. */
void mqrt_exact_remember_integer(lua_State *L, int table);

/* Has the table at `copy` remember what the table at `original` does. Both are absolute. */
void mqrt_exact_share(lua_State *L, int original, int copy);

/* Whether any table of this state has ever remembered a field. */
bool mqrt_exact_is_used(lua_State *L);

/* Pushes what `table` remembers and returns where it is; or pushes nothing and returns 0. */
int mqrt_exact_push_fields(lua_State *L, int table);

/* The bytes for a key and its value among `fields`, or absent. The indexes are absolute. */
mqrt_str mqrt_exact_find(lua_State *L, int fields, int key, int value, const char *format);

#endif
