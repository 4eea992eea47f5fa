/* RocketMQ's dialect of JSON, in which any value may be a key: {0:"a"} and {{"queueId":1}:42}.
 * Scripts' own JSON goes through a library instead. */
#ifndef MQRT_WIRE_JSON_H
#define MQRT_WIRE_JSON_H

#include "base/buf.h"

enum { MQRT_JSON_MAX_DEPTH = 32, MQRT_JSON_MAX_VALUES = 1 << 21 /* Keys count too. */ };

typedef enum mqrt_json_type {
    MQRT_JSON_NULL,
    MQRT_JSON_BOOLEAN,
    MQRT_JSON_NUMBER,
    MQRT_JSON_STRING,
    MQRT_JSON_ARRAY,
    MQRT_JSON_OBJECT,
} mqrt_json_type;

typedef struct mqrt_json mqrt_json;
struct mqrt_json {
    mqrt_json_type type;
    const char *text;       /* Terminated. A string, unescaped; a scalar as written; else "". */
    size_t size;            /* Of `text`. */
    const mqrt_json *key;   /* Set in the members of an object. */
    const mqrt_json *first; /* The first element or member. */
    const mqrt_json *next;
};

/* NULL if `text` is malformed or past those limits. The tree does not refer to `text`. */
mqrt_json *mqrt_json_parse(mqrt_str text);
void mqrt_json_free(mqrt_json *root);

/* These four take NULL, and a value of the wrong type, as missing, so that look-ups chain. */
const mqrt_json *mqrt_json_get(const mqrt_json *object, const char *key);
const mqrt_json *mqrt_json_first(const mqrt_json *container);
/* NULL unless it is a string without NULs. */
const char *mqrt_json_text(const mqrt_json *value);
/* Quoted integers count too. */
int64_t mqrt_json_int(const mqrt_json *value, int64_t otherwise);

/* The same for a member of an object. */
static inline const char *mqrt_json_get_text(const mqrt_json *object, const char *key)
{
    return mqrt_json_text(mqrt_json_get(object, key));
}

static inline int64_t mqrt_json_get_int(const mqrt_json *object, const char *key, int64_t otherwise)
{
    return mqrt_json_int(mqrt_json_get(object, key), otherwise);
}

/* Whether the member is this string. */
static inline bool mqrt_json_get_is(const mqrt_json *object, const char *key, const char *text)
{
    return mqrt_str_is(mqrt_str_of(mqrt_json_get_text(object, key)), text);
}

#define MQRT_JSON_EACH(name, container)                                                            \
    for (const mqrt_json *name = mqrt_json_first(container); name; name = name->next)

/* Appends `format` with each ' turned to " and these replaced:
 *   %s  const char *, quoted and escaped; NULL gives null      %d  int
 *   %S  mqrt_str, likewise; absent gives null                  %l  int64_t
 *   %b  bool                                                   %f  double
 *   %,  a comma, unless `out` ends with [ or {                 %%  a percent sign
 * Bytes that are not UTF-8 become U+FFFD. */
void mqrt_json_write(mqrt_buf *out, const char *format, ...);

/* Appends `text`, quoted and escaped, as %S does. */
void mqrt_json_write_string(mqrt_buf *out, mqrt_str text);

/* False for controls, line separators, and the marks that reorder text. */
bool mqrt_is_printable(uint32_t code_point);

/* Appends valid `json` as one line of printable UTF-8 that has the same value. */
void mqrt_json_add_printable(mqrt_buf *out, mqrt_str json);

#endif
