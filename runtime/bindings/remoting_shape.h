/* Converts between C structs and Lua tables, by a description of the struct. A table has the same
 * field names as its struct. */
#ifndef MQRT_BINDINGS_REMOTING_SHAPE_H
#define MQRT_BINDINGS_REMOTING_SHAPE_H

#include "remoting/message.h"

#include <lua.h>

typedef enum mqrt_shape_type {
    MQRT_SHAPE_BOOL,
    MQRT_SHAPE_INT32,
    MQRT_SHAPE_INT64,
    MQRT_SHAPE_CHOICE,  /* An enum; only pushed, as its name. */
    MQRT_SHAPE_TEXT,    /* NULL is nil. */
    MQRT_SHAPE_BYTES,   /* An mqrt_str; only pushed. Absent is nil. */
    MQRT_SHAPE_RECORD,  /* It is read from its bytes, and pushed as an mqrt.StoredMessage. */
    MQRT_SHAPE_RECORDS, /* Only pushed: a list of mqrt.StoredMessage, or nil if one is damaged. */
    MQRT_SHAPE_STRUCT,
    MQRT_SHAPE_LIST, /* An MQRT_VEC of structs, or of texts if there is no shape. */
} mqrt_shape_type;

typedef struct mqrt_shape_field {
    const char *name;
    size_t offset;
    mqrt_shape_type type;
    const struct mqrt_shape *shape;
    const char *const *choices;
} mqrt_shape_field;

typedef struct mqrt_shape {
    size_t bytes;
    const mqrt_shape_field *fields; /* Up to one without a name. */
} mqrt_shape;

/* clang-format off */
/* Defines NAME_shape for the struct mqrt_NAME. Each of the other macros describes one field. */
#define MQRT_SHAPE(name, ...)                                                                      \
    static const mqrt_shape name##_shape = {sizeof(mqrt_##name),                                   \
                                            (const mqrt_shape_field[]){__VA_ARGS__, {0}}}
#define MQRT_SCALAR(name, field)                                                                   \
    {#field, offsetof(mqrt_##name, field),                                                         \
     _Generic(((mqrt_##name *)0)->field,                                                           \
              bool: MQRT_SHAPE_BOOL, int32_t: MQRT_SHAPE_INT32, int64_t: MQRT_SHAPE_INT64,         \
              const char *: MQRT_SHAPE_TEXT, mqrt_str: MQRT_SHAPE_BYTES,                           \
              mqrt_record: MQRT_SHAPE_RECORD, mqrt_records: MQRT_SHAPE_RECORDS),                   \
     NULL, NULL}
#define MQRT_NESTED(name, field, of)                                                               \
    {#field, offsetof(mqrt_##name, field), MQRT_SHAPE_STRUCT, &of##_shape, NULL}
#define MQRT_LIST_OF(name, field, of)                                                              \
    {#field, offsetof(mqrt_##name, field), MQRT_SHAPE_LIST, &of##_shape, NULL}
#define MQRT_TEXTS(name, field)                                                                    \
    {#field, offsetof(mqrt_##name, field), MQRT_SHAPE_LIST, NULL, NULL}
#define MQRT_CHOICE(name, field, ...)                                                              \
    {#field, offsetof(mqrt_##name, field), MQRT_SHAPE_CHOICE, NULL,                                \
     (const char *const[]){__VA_ARGS__}}
/* clang-format on */

/* Reads the table at `index`, or raises. A missing field is zero. The struct borrows from the table
 * and from one value that this pushes. */
void *mqrt_shape_read(lua_State *L, int index, const mqrt_shape *shape);

/* Sets the fields of the table on top of the stack. */
void mqrt_shape_fill(lua_State *L, const mqrt_shape *shape, const void *data);

#endif
