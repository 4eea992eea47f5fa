/* Who is in a group, and who lately was. */
#ifndef MQRT_MEMBER_LIST_H
#define MQRT_MEMBER_LIST_H

#include "core/state.h"

typedef MQRT_VEC(char *) mqrt_names;

typedef struct mqrt_departed_member {
    char *id;
    int64_t since_ms;
} mqrt_departed_member;

/* Zeroed, it is empty and ready. */
typedef struct mqrt_member_list {
    mqrt_names members;                      /* In Java's order, each once. */
    MQRT_VEC(mqrt_departed_member) departed; /* Whose locks may not have expired yet. */
    size_t departures;                       /* How many members the last update found gone. */
    char *repeated;                          /* An id that the broker listed twice, or NULL. */
} mqrt_member_list;

typedef enum mqrt_member_change {
    MQRT_MEMBERS_SAME,
    MQRT_MEMBERS_DIFFER,
    MQRT_MEMBERS_WITHOUT_US, /* These two leave the member list as it was. */
    MQRT_MEMBERS_TOO_MANY,
} mqrt_member_change;

/* Takes in a broker's list of ids, which may be NULL. */
mqrt_member_change mqrt_member_list_update(mqrt_member_list *member_list, const mqrt_json *ids,
                                           const mqrt_core *core);
/* Whether another broker's list has the same members, this one aside. */
bool mqrt_member_list_agrees(const mqrt_member_list *member_list, const mqrt_json *ids,
                             const mqrt_core *core);
void mqrt_member_list_deinit(mqrt_member_list *member_list);

void mqrt_names_deinit(mqrt_names *names);

#endif
