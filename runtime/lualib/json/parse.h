/* Validates JSON and lists where its values are, without converting any. `decode` and views both
 * read this list, so they accept the same texts. */
#ifndef MQRT_JSON_PARSE_H
#define MQRT_JSON_PARSE_H

#include "lualib/value.h"

/* A value or a key. Nodes are in the order of the text: an array is followed by its elements, and
 * an object by each key and its value. The first byte of its text gives a node's type. */
typedef struct mqrt_json_node {
    uint32_t start, end;
    /* Counts this node and all inside it, so `node + node->span` is the next sibling. */
    uint32_t span : 27;
    /* A string with an escape, or a number with an exponent or over MQRT_JSON_SHORT_NUMBER bytes.
     */
    uint32_t is_complex : 1;
    /* The rest is for views. */
    uint32_t has_view : 1;
    uint32_t has_edits : 1; /* Something inside it, at any depth, was edited. */
    uint32_t is_replaced : 1;
    uint32_t is_removed : 1;
} mqrt_json_node;

/* A float holds any 15 decimal digits. */
enum { MQRT_JSON_SHORT_NUMBER = 15 };

typedef struct mqrt_json_document {
    const char *text; /* Borrowed from the Lua string. */
    mqrt_json_node *root;
} mqrt_json_document;

/* Returns memory for `count` nodes, and pushes one value, which may own that memory. */
typedef mqrt_json_node *mqrt_json_push_room(lua_State *L, size_t count, void *context);

/* Parses the string at `index`, or raises with the position of its first error. It calls
 * `push_room` once, and leaves that value on the stack. */
mqrt_json_document mqrt_json_parse_nodes(lua_State *L, int index, mqrt_json_push_room *push_room,
                                         void *context);

static inline mqrt_str mqrt_json_source(const char *text, const mqrt_json_node *node)
{
    return (mqrt_str){text + node->start, node->end - node->start};
}

static inline bool mqrt_json_is_container(const char *text, const mqrt_json_node *node)
{
    return text[node->start] == '{' || text[node->start] == '[';
}

/* Loops over the nodes directly within `container`. An object's keys are among them. */
#define MQRT_JSON_CHILDREN(child, container)                                                       \
    for (mqrt_json_node *child = (container) + 1, *child##_end = (container) + (container)->span;  \
         child < child##_end; child += child->span)

/* Loops over the keys of `object`. The value of each is `key + 1`. */
#define MQRT_JSON_KEYS(key, object)                                                                \
    for (mqrt_json_node *key = (object) + 1, *key##_end = (object) + (object)->span;               \
         key < key##_end; key += 1 + key[1].span)

static inline uint32_t mqrt_json_count_children(mqrt_json_node *container)
{
    uint32_t count = 0;
    MQRT_JSON_CHILDREN (child, container)
        count++;
    return count;
}

#endif
