/* The members of a group, and those that have left it recently. */
#ifndef MQRT_CORE_RULES_MEMBER_LIST_H
#define MQRT_CORE_RULES_MEMBER_LIST_H

#include "base/vec.h"
#include "core/core.h"

typedef MQRT_VEC(char *) mqrt_names;
void mqrt_names_deinit(mqrt_names *names);

typedef struct mqrt_departed_member {
    char *id;
    int64_t since_ms;
} mqrt_departed_member;

/* Zeroed, it is empty. */
typedef struct mqrt_member_list {
    mqrt_names ids;                          /* In Java's order, each once. */
    MQRT_VEC(mqrt_departed_member) departed; /* Their locks may not have expired yet. */
    size_t departures;                       /* How many members left in the last update. */
    uint64_t hash;                           /* Of the list as the broker gave it. */
    char *repeated;                          /* An id that the broker listed twice, or NULL. */
    int64_t repeated_since_ms;               /* Every list since then has had it twice. */
} mqrt_member_list;

typedef enum mqrt_member_change {
    MQRT_MEMBERS_SAME,
    MQRT_MEMBERS_DIFFER,
    MQRT_MEMBERS_WITHOUT_US, /* These two leave the members unchanged. */
    MQRT_MEMBERS_TOO_MANY,
} mqrt_member_change;

void mqrt_member_list_deinit(mqrt_member_list *list);

/* Takes in a broker's list. `me` is this member's id. */
mqrt_member_change mqrt_member_list_update(mqrt_member_list *list, const char *const *ids,
                                           size_t count, const char *me, int64_t now_ms);

/* True unless the list is that of the last update, in any order. It allocates nothing. */
bool mqrt_member_list_has_changed(const mqrt_member_list *list, const char *const *ids,
                                  size_t count);

bool mqrt_member_list_has_all(const mqrt_member_list *list, const char *const *ids, size_t count);

/* True if another broker's list has the same members, apart from `me`. */
bool mqrt_member_list_agrees(const mqrt_member_list *list, const char *const *ids, size_t count,
                             const char *me);

/* The index of `id`, or the number of members if it is not listed. */
size_t mqrt_member_list_index(const mqrt_member_list *list, const char *id);

#endif
