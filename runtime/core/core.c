/* The core's life, and the driver's side of it. */
#include "core/group.h"
#include "core/route.h"

static char *copy_or_null(const char *text)
{
    return text ? mqrt_strdup(text) : NULL;
}

mqrt_core *mqrt_core_new(const mqrt_settings *settings, mqrt_clock clock)
{
    MQRT_CHECK(settings->namesrv_count > 0);
    mqrt_core *core = MQRT_NEW(mqrt_core);
    core->id = mqrt_strdup(settings->id);
    core->access_key = copy_or_null(settings->credentials.access_key);
    core->secret_key = copy_or_null(settings->credentials.secret_key);
    core->signer = settings->credentials.signer;
    core->buffer_bytes = settings->buffer_bytes;
    core->log_level = settings->log_level;
    core->owner = settings->owner;
    core->job_queue = MQRT_NEW(mqrt_job_queue);

    uint64_t seed = settings->seed ^ mqrt_str_hash(mqrt_str_of(core->id));
    core->id_bits[0] = mqrt_random(&seed);
    core->id_bits[1] = mqrt_random(&seed);

    mqrt_core_set_clock(core, clock);
    core->started_ms = core->now_ms;
    core->started_epoch_ms = core->epoch_ms;
    for (size_t i = 0; i < settings->namesrv_count; i++)
        MQRT_PUSH(core->namesrv, mqrt_peer_at(core, settings->namesrv[i]));
    return core;
}

void mqrt_core_free(mqrt_core *core)
{
    if (!core)
        return;
    /* Parts go in any order, so no heap or list that spans them may lead from one to another. */
    mqrt_rpc_cancel_all(core);
    while (core->timers.heap.count)
        mqrt_cancel(core, core->timers.heap.at[core->timers.heap.count - 1]);
    while (mqrt_list_shift(&core->marked_ready))
        continue;

    MQRT_EACH (group, core->groups)
        mqrt_group_free(group);
    mqrt_routes_free(core);
    mqrt_peers_free(core);
    for (mqrt_effect effect; mqrt_core_effect(core, &effect);)
        mqrt_buf_deinit(&effect.bytes);

    mqrt_timers_deinit(&core->timers);
    mqrt_buf_deinit(&core->explanation);
    free(core->groups.at);
    free(core->namesrv.at);
    free(core->effects.at);
    free(core->wakeups.at);
    free(core->job_queue);
    free(core->secret_key);
    free(core->access_key);
    free(core->id);
    free(core);
}

void mqrt_core_set_clock(mqrt_core *core, mqrt_clock clock)
{
    core->now_us = MQRT_MAX(core->now_us, clock.steady_us);
    core->now_ms = core->now_us / 1000;
    core->epoch_ms = clock.epoch_us / 1000;
}

void mqrt_core_run(mqrt_core *core)
{
    while (mqrt_timers_fire(&core->timers, core->now_ms))
        continue;
    mqrt_peers_flush(core);
}

int64_t mqrt_core_deadline(const mqrt_core *core)
{
    if (core->effects_taken < core->effects.count || core->unflushed.count)
        return 0;
    int64_t due_ms = mqrt_timers_next(&core->timers);
    return due_ms == MQRT_NEVER ? MQRT_NEVER : due_ms * 1000;
}

bool mqrt_core_effect(mqrt_core *core, mqrt_effect *effect)
{
    if (core->effects_taken == core->effects.count) {
        core->effects_taken = core->effects.count = 0;
        return false;
    }
    *effect = core->effects.at[core->effects_taken++];
    return true;
}

bool mqrt_core_wakeup(mqrt_core *core, mqrt_wakeup *wakeup)
{
    /* Decided this late, a worker that finishes and claims again need not wake another. */
    while (core->marked_ready.first)
        mqrt_dispatcher_wake(
            MQRT_LINKED(mqrt_list_shift(&core->marked_ready), mqrt_dispatcher, marked_ready));

    if (core->wakeups_taken == core->wakeups.count) {
        core->wakeups_taken = core->wakeups.count = 0;
        return false;
    }
    *wakeup = core->wakeups.at[core->wakeups_taken++];
    return true;
}

unsigned mqrt_core_news(mqrt_core *core)
{
    unsigned news = core->news;
    core->news = 0;
    return news;
}

static void announce_once(mqrt_core *core, bool *announced, bool is_so, mqrt_news news)
{
    if (is_so && !*announced) {
        *announced = true;
        mqrt_announce(core, news);
    }
}

void mqrt_core_announce_progress(mqrt_core *core)
{
    bool ready = !core->stopping, finished = !core->stopping, stopped = core->stopping;
    MQRT_EACH (group, core->groups) {
        ready = ready && mqrt_group_is_ready(group);
        finished = finished && mqrt_group_is_finished(group);
        stopped = stopped && group->state == MQRT_GROUP_STOPPED;
    }
    announce_once(core, &core->ready, ready, MQRT_NEWS_READY);
    announce_once(core, &core->finished, finished, MQRT_NEWS_FINISHED);
    announce_once(core, &core->stopped, stopped,
                  MQRT_NEWS_STOPPED | (core->unsaved ? MQRT_NEWS_UNSAVED : 0));
}

void mqrt_core_stop(mqrt_core *core)
{
    if (core->stopping)
        return;
    core->stopping = true;
    MQRT_EACH (group, core->groups)
        mqrt_group_stop(group);
    mqrt_core_announce_progress(core);
}

int64_t mqrt_core_idle_ms(mqrt_core *core)
{
    int64_t busy_ms = 0;
    MQRT_EACH (group, core->groups) {
        if (!mqrt_group_is_idle(group))
            return -1;
        busy_ms = MQRT_MAX(busy_ms, group->busy_ms);
    }
    return core->groups.count ? core->now_ms - busy_ms : -1;
}
