/* Walks a Lua value for both JSON and msgpack. So the two agree on what is an array, write keys in
 * the same order, and give the same errors. A table's metamethods are ignored. A userdata is
 * written as the table that its MQRT_TO_TABLE metamethod returns. */
#ifndef MQRT_LIB_ENCODER_H
#define MQRT_LIB_ENCODER_H

#include "lualib/value.h"

enum { MQRT_ENCODED_MAX_BYTES = 128 << 20 };

/* A table or a view that is being written, and the entry that it has reached. */
typedef struct mqrt_nest {
    struct mqrt_nest *outer;
    const void *container;
    int depth;
    int exact;           /* The stack index of its exact fields (see exact.h), or 0. */
    int key;             /* In a map, the stack index of the key; otherwise 0. */
    lua_Integer element; /* In an array, the position; or 0. */
} mqrt_nest;

typedef struct mqrt_encoder {
    lua_State *L;
    mqrt_buf *out;
    mqrt_nest *nest;
    /* The fields below are private to encoder.c. */
    const struct mqrt_syntax *syntax;
    mqrt_buf *keys;
    bool exact_is_used;
} mqrt_encoder;

/* A key in a form that sorts without Lua: booleans, then numbers, then strings by their bytes. */
typedef struct mqrt_key {
    int type;
    int index; /* On the stack. */
    union {
        mqrt_str text;
        struct {
            lua_Number number;
            lua_Integer integer; /* Orders the integers that round to one float. */
        };
    };
} mqrt_key;

/* How a format writes. Indexes are absolute. */
typedef struct mqrt_syntax {
    const char *name;
    /* Gets a string, a number, a boolean, nil or `null`, with its Lua type. */
    void (*scalar)(mqrt_encoder *encoder, int index, int type);
    void (*open)(mqrt_encoder *encoder, bool is_array, size_t count);
    void (*key)(mqrt_encoder *encoder, const mqrt_key *key, int container);
    /* Optional. Writes a userdata in a way of its own, or returns false for the usual way. */
    bool (*userdata)(mqrt_encoder *encoder, int index);
    char separator, array_end, map_end; /* 0 where the format has none. */
} mqrt_syntax;

/* Pushes the value at `index` as a string in `syntax`, and returns that string's bytes. */
mqrt_str mqrt_encode(lua_State *L, int index, const mqrt_syntax *syntax);

/* For a syntax's `userdata` function. These write, in order: any value; a container, by calling
 * `write` one level deeper; the elements of `table` from `first` to `last`; and the entries of
 * `table`, as the last entries of the userdata at `container`. */
void mqrt_encoder_write(mqrt_encoder *encoder, int index);
void mqrt_encoder_write_nested(mqrt_encoder *encoder, int index,
                               void (*write)(mqrt_encoder *, int));
void mqrt_encoder_write_elements(mqrt_encoder *encoder, int table, lua_Integer first,
                                 lua_Integer last);
void mqrt_encoder_write_more_entries(mqrt_encoder *encoder, int table, int container,
                                     bool follows_entry);

/* Raises "cannot encode `what`", with the path to the value being written. */
_Noreturn void mqrt_encoder_refuse(const mqrt_encoder *encoder, const char *what);
_Noreturn void mqrt_encoder_refuse_depth(const mqrt_encoder *encoder);

#endif
