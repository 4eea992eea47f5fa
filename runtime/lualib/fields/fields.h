/* Reads the fields of a table that a script wrote, and raises with the field's name when one is
 * wrong. A field that is `null` counts as missing, so a table may come straight from JSON. */
#ifndef MQRT_LIB_FIELDS_H
#define MQRT_LIB_FIELDS_H

#include "lualib/value.h"

/* Raises that the key at `index` is an unknown `what`, such as "message field", and suggests the
 * nearest of `names`, which end with NULL. */
_Noreturn void mqrt_fields_refuse(lua_State *L, int index, const char *what,
                                  const char *const *names);

/* Raises that error if the table has a key that is not among `names`. */
void mqrt_fields_check(lua_State *L, int table, const char *what, const char *const *names);

/* Pushes a field, and says whether it is there. A JSON view is pushed as a table. */
bool mqrt_fields_push(lua_State *L, int table, const char *name);

/* Raises that the field on top of the stack is not what was `expected`. */
_Noreturn void mqrt_fields_mistyped(lua_State *L, const char *name, const char *expected);

/* Borrows from the table. */
mqrt_str mqrt_fields_string(lua_State *L, int table, const char *name, const char *otherwise);

/* Reads a whole number from 0 to `max`. */
int64_t mqrt_fields_count(lua_State *L, int table, const char *name, int64_t max,
                          int64_t otherwise);

#endif
