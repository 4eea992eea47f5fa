/* What JSON takes from C++: simdjson's search for tokens, and the standard library's conversions of
 * floats. They are in a module of their own, `mqrt.native.simdjson`, which loads on first use: the
 * C++ runtime costs over 1 MiB and 1 ms. */
#ifndef MQRT_JSON_LIBRARY_H
#define MQRT_JSON_LIBRARY_H

#include <lua.h>
#include <stddef.h>
#include <stdint.h>

/* The offset at which each token of `text` starts, and then the size of the text. */
typedef struct mqrt_json_tokens {
    const char *text;
    const uint32_t *starts;
    size_t count; /* Without that last entry. */
} mqrt_json_tokens;

enum { MQRT_JSON_FLOAT_MAX_BYTES = 32 };

typedef struct mqrt_json_library {
    /* Returns NULL if the text has no token, is not UTF-8, or has a string that is not closed or
     * that contains a control character. The result belongs to the thread, and the next call
     * overwrites it. */
    const mqrt_json_tokens *(*find_tokens)(const char *text, size_t size);
    /* Reads a JSON number, which must be followed by a byte that is not a digit. It may return
     * infinity. */
    double (*read_float)(const char *text, size_t size);
    /* Writes the shortest digits that read back, as "-1.25e+02", and returns the size. */
    size_t (*write_float)(double value, char *to);
} mqrt_json_library;

/* Loads the module if need be, which may raise. */
const mqrt_json_library *mqrt_json_library_get(lua_State *L);

#endif
