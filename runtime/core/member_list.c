#include "core/member_list.h"

enum { BROKER_LEASE_MS = 60000 };

void mqrt_names_deinit(mqrt_names *names)
{
    MQRT_EACH (name, *names)
        free(name);
    free(names->at);
}

void mqrt_member_list_deinit(mqrt_member_list *member_list)
{
    mqrt_names_deinit(&member_list->members);
    MQRT_EACH (departed_member, member_list->departed)
        free(departed_member.id);
    free(member_list->departed.at);
    free(member_list->repeated);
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

static void forget_departed(mqrt_member_list *member_list, const mqrt_names *present,
                            int64_t now_ms)
{
    size_t kept = 0;
    MQRT_EACH (departed_member, member_list->departed) {
        if (now_ms - departed_member.since_ms > BROKER_LEASE_MS ||
            contains(present, departed_member.id))
            free(departed_member.id);
        else
            member_list->departed.at[kept++] = departed_member;
    }
    member_list->departed.count = kept;
}

mqrt_member_change mqrt_member_list_update(mqrt_member_list *member_list, const mqrt_json *ids,
                                           const mqrt_core *core)
{
    mqrt_names present = {0};
    MQRT_JSON_EACH (id, ids) {
        if (present.count == MQRT_MAX_MEMBERS) {
            mqrt_names_deinit(&present);
            return MQRT_MEMBERS_TOO_MANY;
        }
        if (mqrt_json_text(id))
            MQRT_PUSH(present, mqrt_strdup(id->text));
    }
    free(member_list->repeated);
    member_list->repeated = NULL;
    sort_and_drop_repeats(&present, &member_list->repeated);
    if (!contains(&present, core->id)) {
        mqrt_names_deinit(&present);
        return MQRT_MEMBERS_WITHOUT_US;
    }

    forget_departed(member_list, &present, core->now_ms);
    bool changed = present.count != member_list->members.count;
    member_list->departures = 0;
    MQRT_EACH (id, member_list->members) {
        if (!contains(&present, id)) {
            MQRT_PUSH(member_list->departed, (mqrt_departed_member){mqrt_strdup(id), core->now_ms});
            member_list->departures++;
            changed = true;
        }
    }
    mqrt_names_deinit(&member_list->members);
    member_list->members = present;
    return changed ? MQRT_MEMBERS_DIFFER : MQRT_MEMBERS_SAME;
}

bool mqrt_member_list_agrees(const mqrt_member_list *member_list, const mqrt_json *ids,
                             const mqrt_core *core)
{
    size_t others = 0;
    MQRT_JSON_EACH (id, ids) {
        if (!contains(&member_list->members, id->text))
            return false;
        others += strcmp(id->text, core->id) != 0;
    }
    return others + 1 >= member_list->members.count;
}
