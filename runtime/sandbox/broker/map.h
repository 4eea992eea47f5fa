/* A map from names to items, which keeps their order of creation. An item is a struct whose first
 * member is its mqrt_str name, which is also NUL-terminated. Items never move, and are freed only
 * when their map is cleared. */
#ifndef MQRT_SANDBOX_MAP_H
#define MQRT_SANDBOX_MAP_H

#include "base/str.h"
#include "base/vec.h"

/* Zeroed, it is empty and ready. */
typedef struct sb_map {
    MQRT_VEC(void *) items;
    void **slots; /* An open-addressing hash table. NULL while the map is small. */
    size_t slot_count;
} sb_map;

/* NULL if there is none. */
void *sb_map_get(const sb_map *map, mqrt_str name);

/* The item of that name. If it is missing, a zeroed one of `bytes` is added. */
void *sb_map_ensure(sb_map *map, mqrt_str name, size_t bytes);

/* Moves the item of that name to `to`, which must not have one, and returns it; NULL if none. */
void *sb_map_move(sb_map *from, sb_map *to, mqrt_str name);

/* Frees the items, but not what they own. */
void sb_map_clear(sb_map *map);

#define SB_ENSURE(map, name, type) ((type *)sb_map_ensure(map, name, sizeof(type)))

/* Loops with `name` at each item. The body may add some. */
#define SB_EACH(name, map, type)                                                                   \
    for (size_t name##_index = 0, name##_once = 1; name##_once; name##_once = 0)                   \
        for (type * name;                                                                          \
             name##_index < (map).items.count && (name = (map).items.at[name##_index], true);      \
             name##_index++)

#endif
