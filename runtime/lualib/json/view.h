/* A view is a userdata that reads and writes like a decoded array or object, and makes Lua values
 * only for what is read. The text never changes: an edit is a flag on a node, and a Lua value that
 * is attached to that node. Functions that take a state may raise, and take absolute indexes. */
#ifndef MQRT_JSON_VIEW_H
#define MQRT_JSON_VIEW_H

#include "lualib/json/parse.h"

typedef struct mqrt_view {
    const char *text;
    mqrt_json_node *node;
    struct mqrt_view *parent; /* NULL in the view of the whole text, which holds the nodes. */
    bool is_array, has_added, has_index;
    bool has_repeats; /* A key is repeated. This is known only once there is an index. */
    uint8_t long_searches;
    /* The rest is for arrays. Positions count from 1. */
    uint32_t length, length_in_text;
    /* The element that was found last, and its distance from `node`. A loop continues from
     * there. */
    uint32_t last_position, last_distance;
} mqrt_view;

/* What a node can have attached. */
typedef enum mqrt_attachment {
    MQRT_ATTACHED_VIEW,        /* If `has_view`. So a container is always the same Lua value. */
    MQRT_ATTACHED_REPLACEMENT, /* If `is_replaced`. It is never nil. */
    MQRT_ATTACHED_ADDED, /* If its view `has_added`: a table of the members not in the text. */
    MQRT_ATTACHED_INDEX, /* If its view `has_index`: a table from keys to nodes. */
} mqrt_attachment;

/* Pushes the view of the string at `index`; or the value itself, if it is not a container. */
void mqrt_view_push(lua_State *L, int index);

/* NULL if the value at `index` is not a view. */
mqrt_view *mqrt_view_test(lua_State *L, int index);

/* Pushes what is attached to `node`, which is of the same text as the view at `index`. */
void mqrt_view_push_attached(lua_State *L, int index, const mqrt_json_node *node,
                             mqrt_attachment which);

/* Pushes the member for the key at `key`: nil if there is none, and `null` for null. */
void mqrt_view_get(lua_State *L, int index, int key);

/* Pushes a table of the members, as `decode` would give them, except that containers stay views. */
void mqrt_view_push_members(lua_State *L, int index);

/* Pushes a deep copy of any value, with plain tables in place of its views. */
void mqrt_view_push_plain(lua_State *L, int index);

#endif
