/* Who is in a group, and who lately was. */
#ifndef MQRT_ROSTER_H
#define MQRT_ROSTER_H

#include "core/state.h"

typedef MQRT_VEC(char *) mqrt_names;

typedef struct mqrt_absentee {
    char *id;
    int64_t since_ms;
} mqrt_absentee;

/* Zeroed, it is empty and ready. */
typedef struct mqrt_roster {
    mqrt_names members;               /* In Java's order, each once. */
    MQRT_VEC(mqrt_absentee) vanished; /* Whose locks may not have expired yet. */
    size_t departures;                /* How many members the last update found gone. */
    char *repeated;                   /* An id that the broker listed twice, or NULL. */
} mqrt_roster;

typedef enum mqrt_roll_call {
    MQRT_ROLL_SAME,
    MQRT_ROLL_CHANGED,
    MQRT_ROLL_WITHOUT_US, /* These two leave the roster as it was. */
    MQRT_ROLL_TOO_LONG,
} mqrt_roll_call;

/* Takes in a broker's list of ids, which may be NULL. */
mqrt_roll_call mqrt_roster_update(mqrt_roster *roster, const mqrt_json *ids, const mqrt_core *core);
/* Whether another broker's list has the same members, this one aside. */
bool mqrt_roster_agrees(const mqrt_roster *roster, const mqrt_json *ids, const mqrt_core *core);
void mqrt_roster_deinit(mqrt_roster *roster);

void mqrt_names_deinit(mqrt_names *names);

#endif
