/* Creating and freeing the sandbox, its clock, and its effects. */
#include "sandbox/server/server.h"

mqrt_sandbox *mqrt_sandbox_new(const mqrt_sandbox_options *options, mqrt_clock clock)
{
    mqrt_sandbox *sandbox = MQRT_NEW(mqrt_sandbox);
    sandbox->options = *options;
    sandbox->clock = clock;
    sandbox->random = options->seed;
    return sandbox;
}

void mqrt_sandbox_free(mqrt_sandbox *sandbox)
{
    if (!sandbox)
        return;
    MQRT_EACH (node, sandbox->nodes)
        mqrt_node_kill(node, false);
    MQRT_EACH (store, sandbox->stores)
        sb_store_free(store);
    MQRT_EACH (node, sandbox->nodes)
        sb_node_free(node);
    for (mqrt_sandbox_effect effect; mqrt_sandbox_next_effect(sandbox, &effect);)
        mqrt_buf_deinit(&effect.bytes);
    mqrt_buf_deinit(&sandbox->reply.body);
    mqrt_buf_deinit(&sandbox->reply.remark);
    mqrt_buf_deinit(&sandbox->reply.texts[0]);
    mqrt_buf_deinit(&sandbox->reply.texts[1]);
    sb_map_clear(&sandbox->topic_names);
    mqrt_timers_deinit(&sandbox->timers);
    free(sandbox->effects.at);
    free(sandbox->stores.at);
    free(sandbox->nodes.at);
    free(sandbox);
}

mqrt_sandbox_options *mqrt_sandbox_settings(mqrt_sandbox *sandbox)
{
    return &sandbox->options;
}

void mqrt_sandbox_set_clock(mqrt_sandbox *sandbox, mqrt_clock clock)
{
    if (clock.steady_us >= sandbox->clock.steady_us)
        sandbox->clock = clock;
}

void mqrt_sandbox_run(mqrt_sandbox *sandbox)
{
    while (mqrt_timers_fire(&sandbox->timers, sandbox->clock.steady_us))
        continue;
}

int64_t mqrt_sandbox_deadline(const mqrt_sandbox *sandbox)
{
    if (sandbox->effects.count > 0)
        return sandbox->clock.steady_us - 1;
    return mqrt_timers_next(&sandbox->timers);
}

bool mqrt_sandbox_next_effect(mqrt_sandbox *sandbox, mqrt_sandbox_effect *effect)
{
    if (sandbox->effects.count == 0)
        return false;
    *effect = sandbox->effects.at[sandbox->effects_taken++];
    if (sandbox->effects_taken == sandbox->effects.count)
        sandbox->effects_taken = sandbox->effects.count = 0;
    return true;
}
