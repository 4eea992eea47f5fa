/* Virtual time: it jumps to whichever is due first, a timer or the sandbox. */
#include "driver/sim/sim.h"

/* A steady clock has no particular origin, so this one is large, and no code can assume a small
 * one. */
static const int64_t ORIGIN_US = 1000000000;

enum { MAX_EVENTS_IN_AN_INSTANT = 1000000 };

void mqrt_sim_init(mqrt_sim *sim, const mqrt_sandbox_options *options, int64_t epoch_us)
{
    sim->now_us = ORIGIN_US;
    sim->epoch_us = epoch_us - ORIGIN_US;
    sim->random = ~options->seed; /* The sandbox draws from the seed itself. */
    sim->sandbox = mqrt_sandbox_new(options, (mqrt_clock){ORIGIN_US, epoch_us});
}

void mqrt_sim_deinit(mqrt_sim *sim, lua_State *L)
{
    mqrt_network_deinit(sim);
    MQRT_EACH (member, sim->members)
        mqrt_member_free(member, L);
    free(sim->members.at);
    MQRT_LIST_EACH (note, sim->notes, mqrt_note, link)
        mqrt_note_free(note);
    mqrt_sandbox_free(sim->sandbox);
    mqrt_timers_deinit(&sim->timers);
    *sim = (mqrt_sim){0};
}

int64_t mqrt_sim_between(mqrt_sim *sim, int64_t low, int64_t high)
{
    return low + (int64_t)(mqrt_random(&sim->random) % (uint64_t)(high - low + 1));
}

mqrt_sandbox *mqrt_sim_sandbox(mqrt_sim *sim)
{
    mqrt_sandbox_set_clock(sim->sandbox, (mqrt_clock){sim->now_us, sim->now_us + sim->epoch_us});
    return sim->sandbox;
}

static void serve_sandbox(mqrt_sim *sim)
{
    mqrt_sandbox *sandbox = mqrt_sim_sandbox(sim);
    mqrt_sandbox_run(sandbox);
    for (mqrt_sandbox_effect effect; mqrt_sandbox_next_effect(sandbox, &effect);)
        mqrt_network_from_server(sim, &effect);
}

static void move_to(mqrt_sim *sim, int64_t time_us)
{
    if (time_us <= sim->now_us)
        return;
    sim->now_us = time_us;
    sim->events_this_instant = 0;
}

mqrt_step mqrt_sim_step(mqrt_sim *sim, lua_State *L, int64_t until_us)
{
    int64_t timer_us = mqrt_timers_next(&sim->timers);
    int64_t sandbox_us = mqrt_sandbox_deadline(sim->sandbox);
    int64_t due_us = MQRT_MIN(timer_us, sandbox_us);
    move_to(sim, MQRT_MIN(due_us, until_us));
    if (due_us > until_us)
        return MQRT_STEP_NONE;
    if (++sim->events_this_instant > MAX_EVENTS_IN_AN_INSTANT)
        return MQRT_STEP_STUCK;

    sim->L = L;
    if (sandbox_us <= timer_us)
        serve_sandbox(sim);
    else
        mqrt_timers_fire(&sim->timers, sim->now_us);
    sim->L = NULL;
    MQRT_EACH (member, sim->members) {
        if (member->host && member->host->core)
            mqrt_core_check(member->host->core);
    }
    return MQRT_STEP_TAKEN;
}

mqrt_note *mqrt_note_new(mqrt_sim *sim, const mqrt_member *member, enum mqrt_note_kind kind,
                         mqrt_str bytes)
{
    mqrt_note *note = MQRT_NEW(mqrt_note);
    *note = (mqrt_note){.kind = kind, .member = member};
    mqrt_buf_add(&note->bytes, bytes);
    mqrt_list_append(&sim->notes, &note->link);
    return note;
}

void mqrt_note_free(mqrt_note *note)
{
    mqrt_list_remove(&note->link);
    mqrt_buf_deinit(&note->bytes);
    free(note->delivery.detail);
    free(note->topic);
    free(note->broker);
    free(note->address);
    free(note);
}
