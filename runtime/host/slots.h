/* A table that gives each of its items a small number, its token, for the core or Lua to hold in
 * place of a pointer. A token is used again after its item is removed. Zeroed, the table is empty.
 */
#ifndef MQRT_SLOTS_H
#define MQRT_SLOTS_H

#include "base/vec.h"

typedef struct mqrt_slots {
    MQRT_VEC(void *) items; /* NULL where a slot is free. */
    MQRT_VEC(uint64_t) free_tokens;
} mqrt_slots;

/* Returns the item's token, which is never 0. */
static inline uint64_t mqrt_slots_add(mqrt_slots *slots, void *item)
{
    if (!slots->free_tokens.count) {
        MQRT_PUSH(slots->items, item);
        return slots->items.count;
    }
    uint64_t token = slots->free_tokens.at[--slots->free_tokens.count];
    slots->items.at[token - 1] = item;
    return token;
}

/* NULL if no item has that token. */
static inline void *mqrt_slots_get(const mqrt_slots *slots, uint64_t token)
{
    return token - 1 < slots->items.count ? slots->items.at[token - 1] : NULL;
}

static inline void mqrt_slots_remove(mqrt_slots *slots, uint64_t token)
{
    slots->items.at[token - 1] = NULL;
    MQRT_PUSH(slots->free_tokens, token);
}

static inline void mqrt_slots_deinit(mqrt_slots *slots)
{
    free((void *)slots->items.at);
    free(slots->free_tokens.at);
}

#endif
