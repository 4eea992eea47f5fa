/* The sandbox, fed frames as if from clients, while time passes and brokers die. All that it writes
 * must be frames. The first byte sets its options. A frame's opaque picks the connection, and what
 * happens before the frame arrives. */
#include "sandbox/sandbox.h"
#include "fuzz.h"
#include "remoting/wire/bytes.h"
#include "remoting/wire/reader.h"

enum { CONNECTIONS = 4, MASTER = 0, REPLICA = 2, NAMESRV = 3 };

typedef struct world {
    mqrt_sandbox *sandbox;
    mqrt_clock clock;
    mqrt_node *nodes[CONNECTIONS];
    uint64_t connections[CONNECTIONS], last_id;
} world;

static void drain(world *w)
{
    mqrt_sandbox_run(w->sandbox);
    for (mqrt_sandbox_effect effect; mqrt_sandbox_next_effect(w->sandbox, &effect);) {
        for (size_t i = 0; i < CONNECTIONS; i++)
            if (effect.kind == MQRT_SANDBOX_CLOSE && w->connections[i] == effect.connection)
                w->connections[i] = 0;
        mqrt_frame *frame = mqrt_frame_decode(mqrt_buf_str(&effect.bytes), NULL);
        MQRT_CHECK(frame || effect.kind == MQRT_SANDBOX_CLOSE);
        mqrt_frame_free(frame);
        mqrt_buf_deinit(&effect.bytes);
    }
    MQRT_CHECK(mqrt_sandbox_deadline(w->sandbox) > w->clock.steady_us);
}

static void pass(world *w, int64_t seconds)
{
    w->clock.steady_us += seconds * 1000000;
    w->clock.epoch_us += seconds * 1000000;
    mqrt_sandbox_set_clock(w->sandbox, w->clock);
}

static void disturb(world *w, size_t which, uint32_t how)
{
    switch (how) {
    case 1:
    case 2:
    case 3:
        pass(w, how == 1 ? 1 : how == 2 ? 15 : 140);
        break;
    case 4:
        mqrt_sandbox_closed(w->sandbox, w->connections[which]);
        w->connections[which] = 0;
        break;
    case 5:
        mqrt_node_kill(w->nodes[which], true);
        pass(w, 70);
        break;
    case 6:
        mqrt_sandbox_trim(w->sandbox, &(mqrt_queue){"T", "a", 0}, 2);
        break;
    case 7:
        mqrt_node_lag(w->nodes[REPLICA], 3);
        mqrt_node_kill(w->nodes[MASTER], false);
        mqrt_node_lose_messages(w->nodes[MASTER], 2);
        break;
    default:
        break;
    }
    drain(w);
}

static void deliver(world *w, mqrt_frame *frame)
{
    size_t which = (uint32_t)frame->opaque % CONNECTIONS;
    disturb(w, which, (uint32_t)frame->opaque / CONNECTIONS % 8);
    if (!w->connections[which]) {
        mqrt_node_restart(w->nodes[which], NULL);
        w->connections[which] = ++w->last_id;
        MQRT_CHECK(mqrt_sandbox_accept(w->nodes[which], w->last_id, "[::1]:5"));
    }
    mqrt_sandbox_received(w->sandbox, w->connections[which], frame);
    drain(w);
    MQRT_CHECK(mqrt_sandbox_backlog(w->sandbox, "G", "T") >= 0);
}

static void build(world *w, uint64_t bits)
{
    mqrt_sandbox_options options = {
        .version_4 = bits & 1,
        .reorder_us = bits & 2 ? 1000 : 0,
        .racing_commits = bits & 2,
        .immediate_delays = bits & 4,
        .no_auto_groups = bits & 8,
        .replica_reads = bits & 16,
    };
    w->sandbox = mqrt_sandbox_new(&options, w->clock);
    w->nodes[MASTER] = w->nodes[MASTER + 1] = mqrt_sandbox_add_broker(w->sandbox, "a", "a:1");
    w->nodes[REPLICA] = mqrt_sandbox_add_replica(w->nodes[MASTER], "127.0.0.1:2");
    w->nodes[NAMESRV] = mqrt_sandbox_add_namesrv(w->sandbox, "127.0.0.1:3");
    MQRT_CHECK(!mqrt_sandbox_set_topic(w->sandbox, NULL, "T", 2));
    mqrt_sandbox_message message = {.topic = "T", .body = mqrt_str_of("x")};
    for (int i = 0; i < 5; i++)
        MQRT_CHECK(!mqrt_sandbox_append(w->sandbox, &message, NULL, NULL));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    mqrt_str rest = fuzz_input(data, size);
    world w = {.clock = {1000, 1000000}};
    build(&w, mqrt_take_be(&rest, 1));
    mqrt_reader *reader = mqrt_reader_new();
    for (mqrt_frame *frame; (frame = mqrt_reader_feed(reader, &rest));)
        deliver(&w, frame);
    mqrt_reader_free(reader);
    mqrt_sandbox_free(w.sandbox);
    return 0;
}
