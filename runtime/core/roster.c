#include "core/roster.h"

enum { BROKER_LEASE_MS = 60000 };

void mqrt_names_deinit(mqrt_names *names)
{
    MQRT_EACH (name, *names)
        free(name);
    free(names->at);
}

void mqrt_roster_deinit(mqrt_roster *roster)
{
    mqrt_names_deinit(&roster->members);
    MQRT_EACH (absentee, roster->vanished)
        free(absentee.id);
    free(roster->vanished.at);
    free(roster->repeated);
}

static int by_name(const void *a, const void *b)
{
    return mqrt_name_compare(*(char *const *)a, *(char *const *)b);
}

static bool contains(const mqrt_names *sorted, const char *name)
{
    return sorted->count && bsearch(&name, sorted->at, sorted->count, sizeof name, by_name);
}

static void sort_and_drop_repeats(mqrt_names *names, char **repeated)
{
    if (names->count)
        qsort(names->at, names->count, sizeof *names->at, by_name);
    size_t kept = 0;
    MQRT_EACH (name, *names) {
        if (kept == 0 || strcmp(name, names->at[kept - 1]) != 0) {
            names->at[kept++] = name;
        } else {
            free(*repeated);
            *repeated = name;
        }
    }
    names->count = kept;
}

static void forget_absentees(mqrt_roster *roster, const mqrt_names *present, int64_t now_ms)
{
    size_t kept = 0;
    MQRT_EACH (absentee, roster->vanished) {
        if (now_ms - absentee.since_ms > BROKER_LEASE_MS || contains(present, absentee.id))
            free(absentee.id);
        else
            roster->vanished.at[kept++] = absentee;
    }
    roster->vanished.count = kept;
}

mqrt_roll_call mqrt_roster_update(mqrt_roster *roster, const mqrt_json *ids, const mqrt_core *core)
{
    mqrt_names present = {0};
    MQRT_JSON_EACH (id, ids) {
        if (present.count == MQRT_MAX_MEMBERS) {
            mqrt_names_deinit(&present);
            return MQRT_ROLL_TOO_LONG;
        }
        if (mqrt_json_text(id))
            MQRT_PUSH(present, mqrt_strdup(id->text));
    }
    free(roster->repeated);
    roster->repeated = NULL;
    sort_and_drop_repeats(&present, &roster->repeated);
    if (!contains(&present, core->id)) {
        mqrt_names_deinit(&present);
        return MQRT_ROLL_WITHOUT_US;
    }

    forget_absentees(roster, &present, core->now_ms);
    bool changed = present.count != roster->members.count;
    roster->departures = 0;
    MQRT_EACH (id, roster->members) {
        if (!contains(&present, id)) {
            MQRT_PUSH(roster->vanished, (mqrt_absentee){mqrt_strdup(id), core->now_ms});
            roster->departures++;
            changed = true;
        }
    }
    mqrt_names_deinit(&roster->members);
    roster->members = present;
    return changed ? MQRT_ROLL_CHANGED : MQRT_ROLL_SAME;
}

bool mqrt_roster_agrees(const mqrt_roster *roster, const mqrt_json *ids, const mqrt_core *core)
{
    size_t others = 0;
    MQRT_JSON_EACH (id, ids) {
        if (!contains(&roster->members, id->text))
            return false;
        others += strcmp(id->text, core->id) != 0;
    }
    return others + 1 >= roster->members.count;
}
