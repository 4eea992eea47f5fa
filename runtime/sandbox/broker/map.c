#include "sandbox/broker/map.h"

enum { SCAN_MAX_ITEMS = 8 };

static mqrt_str name_of(const void *item)
{
    return *(const mqrt_str *)item;
}

static void **slot_for(const sb_map *map, mqrt_str name)
{
    size_t mask = map->slot_count - 1, at = mqrt_str_hash(name) & mask;
    while (map->slots[at] && !mqrt_str_equal(name_of(map->slots[at]), name))
        at = (at + 1) & mask;
    return &map->slots[at];
}

void *sb_map_get(const sb_map *map, mqrt_str name)
{
    if (map->slots)
        return *slot_for(map, name);
    MQRT_EACH (item, map->items)
        if (mqrt_str_equal(name_of(item), name))
            return item;
    return NULL;
}

static void rebuild_slots(sb_map *map)
{
    free(map->slots);
    map->slot_count = 2 * map->items.capacity;
    map->slots = mqrt_alloc(map->slot_count * sizeof *map->slots);
    MQRT_EACH (item, map->items)
        *slot_for(map, name_of(item)) = item;
}

static void insert(sb_map *map, void *item)
{
    MQRT_PUSH(map->items, item);
    if (map->slots && 2 * map->items.count <= map->slot_count)
        *slot_for(map, name_of(item)) = item;
    else if (map->slots || map->items.count > SCAN_MAX_ITEMS)
        rebuild_slots(map);
}

void *sb_map_ensure(sb_map *map, mqrt_str name, size_t bytes)
{
    void *item = sb_map_get(map, name);
    if (item)
        return item;
    item = mqrt_alloc(bytes + name.size + 1);
    char *copy = (char *)item + bytes;
    if (name.size > 0)
        memcpy(copy, name.at, name.size);
    *(mqrt_str *)item = (mqrt_str){copy, name.size};
    insert(map, item);
    return item;
}

void *sb_map_move(sb_map *from, sb_map *to, mqrt_str name)
{
    void *moved = sb_map_get(from, name);
    if (!moved)
        return NULL;
    size_t kept = 0;
    MQRT_EACH (item, from->items)
        if (item != moved)
            from->items.at[kept++] = item;
    from->items.count = kept;
    if (from->slots)
        rebuild_slots(from);
    insert(to, moved);
    return moved;
}

void sb_map_clear(sb_map *map)
{
    MQRT_EACH (item, map->items)
        free(item);
    free(map->items.at);
    free(map->slots);
    *map = (sb_map){0};
}
