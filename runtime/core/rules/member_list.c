#include "core/rules/member_list.h"

enum { BROKER_LOCK_MS = 60000 };

void mqrt_names_deinit(mqrt_names *names)
{
    MQRT_EACH (name, *names)
        free(name);
    free(names->at);
}

void mqrt_member_list_deinit(mqrt_member_list *list)
{
    mqrt_names_deinit(&list->ids);
    MQRT_EACH (departed, list->departed)
        free(departed.id);
    free(list->departed.at);
    free(list->repeated);
}

static int by_name(const void *a, const void *b)
{
    return mqrt_name_compare(*(char *const *)a, *(char *const *)b);
}

/* NULL if it is not there. */
static char **find(const mqrt_names *sorted, const char *name)
{
    return sorted->count ? bsearch(&name, sorted->at, sorted->count, sizeof name, by_name) : NULL;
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

static void forget_departed(mqrt_member_list *list, const mqrt_names *present, int64_t now_ms)
{
    size_t kept = 0;
    MQRT_EACH (departed, list->departed) {
        if (now_ms - departed.since_ms > BROKER_LOCK_MS || find(present, departed.id))
            free(departed.id);
        else
            list->departed.at[kept++] = departed;
    }
    list->departed.count = kept;
}

static uint64_t hash_of(const char *const *ids, size_t count)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++) {
        /* Without the mixing, ids that differ only at their ends could have equal sums. */
        uint64_t seed = mqrt_str_hash(mqrt_str_of(ids[i]));
        sum += mqrt_random(&seed);
    }
    return sum;
}

bool mqrt_member_list_has_changed(const mqrt_member_list *list, const char *const *ids,
                                  size_t count)
{
    return hash_of(ids, count) != list->hash;
}

mqrt_member_change mqrt_member_list_update(mqrt_member_list *list, const char *const *ids,
                                           size_t count, const char *me, int64_t now_ms)
{
    if (count > MQRT_MAX_MEMBERS)
        return MQRT_MEMBERS_TOO_MANY;
    mqrt_names present = {0};
    for (size_t i = 0; i < count; i++)
        MQRT_PUSH(present, mqrt_strdup(ids[i]));
    char *repeated = NULL;
    sort_and_drop_repeats(&present, &repeated);
    if (!repeated || !list->repeated || strcmp(repeated, list->repeated) != 0)
        list->repeated_since_ms = now_ms;
    free(list->repeated);
    list->repeated = repeated;
    if (!find(&present, me)) {
        mqrt_names_deinit(&present);
        return MQRT_MEMBERS_WITHOUT_US;
    }

    forget_departed(list, &present, now_ms);
    list->departures = 0;
    MQRT_EACH (id, list->ids) {
        if (!find(&present, id)) {
            MQRT_PUSH(list->departed, (mqrt_departed_member){mqrt_strdup(id), now_ms});
            list->departures++;
        }
    }
    bool differs = list->departures > 0 || present.count != list->ids.count;
    mqrt_names_deinit(&list->ids);
    list->ids = present;
    list->hash = hash_of(ids, count);
    return differs ? MQRT_MEMBERS_DIFFER : MQRT_MEMBERS_SAME;
}

bool mqrt_member_list_has_all(const mqrt_member_list *list, const char *const *ids, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!find(&list->ids, ids[i]))
            return false;
    return true;
}

bool mqrt_member_list_agrees(const mqrt_member_list *list, const char *const *ids, size_t count,
                             const char *me)
{
    size_t others = 0;
    for (size_t i = 0; i < count; i++)
        others += strcmp(ids[i], me) != 0;
    return others + 1 >= list->ids.count && mqrt_member_list_has_all(list, ids, count);
}

size_t mqrt_member_list_index(const mqrt_member_list *list, const char *id)
{
    char **found = find(&list->ids, id);
    return found ? (size_t)(found - list->ids.at) : list->ids.count;
}
