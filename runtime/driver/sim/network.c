/* The virtual network. Like TCP, a connection keeps the order of each direction and loses nothing
 * while it lasts: packets wait during a partition, or while their member is frozen. A packet is one
 * frame, unless a spec has injected something else. */
#include "driver/sim/sim.h"

#include "remoting/wire/reader.h"

#include <stdio.h>

enum { TRACED_BYTES = 256 /* Of each packet. */ };

/* Marks the id of an operator's connection, which has no channels. */
static const uint64_t OPERATOR = UINT64_C(1) << 62;

typedef enum packet_kind { OPEN, DATA, CLOSE } packet_kind;

typedef struct packet {
    mqrt_link link;
    packet_kind kind;
    int64_t due_us;
    bool injected;
    mqrt_buf bytes; /* A CLOSE has the reason. */
} packet;

/* One direction of a connection, and the end that it leads to. */
typedef struct channel {
    struct connection *connection;
    mqrt_direction direction;
    mqrt_list packets;
    mqrt_timer timer;
    mqrt_reader *reader;
    bool closed; /* That end has closed, or has been told that the other has. */
} channel;

/* It is freed once both ends have closed. */
typedef struct connection {
    mqrt_link link;
    uint64_t id;      /* As the sandbox knows it. */
    uint64_t core_id; /* As the member's core does. */
    mqrt_member *member;
    char *address;
    channel channels[2];
    MQRT_VEC(int32_t) watched_replies;
} connection;

static void on_arrival(mqrt_timer *timer);

/* ---- Channels ------------------------------------------------------------------------------- */

static bool is_between(const connection *c, const mqrt_member *member, const char *address)
{
    return (!member || member == c->member) && (!address || strcmp(address, c->address) == 0);
}

static bool is_blocked(const channel *l)
{
    const connection *c = l->connection;
    MQRT_EACH (cut, c->member->sim->network.cuts) {
        if (is_between(c, cut.member, cut.address))
            return true;
    }
    return l->direction == MQRT_TO_MEMBER && c->member->frozen;
}

static void schedule(channel *l)
{
    mqrt_sim *sim = l->connection->member->sim;
    const packet *first = MQRT_LINKED(l->packets.first, packet, link);
    if (first)
        mqrt_timer_set(&sim->timers, &l->timer, MQRT_MAX(first->due_us, sim->now_us), on_arrival);
}

static int64_t latency_us(mqrt_sim *sim)
{
    return mqrt_sim_between(sim, sim->network.min_latency_us, sim->network.max_latency_us);
}

static void post(channel *l, packet_kind kind, mqrt_buf bytes)
{
    if (l->closed) {
        mqrt_buf_deinit(&bytes);
        return;
    }
    mqrt_sim *sim = l->connection->member->sim;
    packet *p = MQRT_NEW(packet);
    *p = (packet){.kind = kind, .due_us = sim->now_us + latency_us(sim), .bytes = bytes};
    mqrt_list_append(&l->packets, &p->link);
    if (l->packets.count == 1)
        schedule(l);
}

static void post_close(channel *l, const char *why)
{
    mqrt_buf bytes = {0};
    mqrt_buf_add_text(&bytes, why);
    post(l, CLOSE, bytes);
}

static void packet_free(packet *p)
{
    mqrt_list_remove(&p->link);
    mqrt_buf_deinit(&p->bytes);
    free(p);
}

static void empty(channel *l)
{
    mqrt_timer_cancel(&l->connection->member->sim->timers, &l->timer);
    MQRT_LIST_EACH (p, l->packets, packet, link)
        packet_free(p);
    MQRT_CHECK(!l->packets.first);
}

/* ---- Connections ---------------------------------------------------------------------------- */

static void connection_new(mqrt_member *member, uint64_t core_id, mqrt_str address)
{
    mqrt_network *network = &member->sim->network;
    connection *c = MQRT_NEW(connection);
    *c = (connection){.id = ++network->last_id, .core_id = core_id, .member = member};
    c->address = mqrt_str_dup(address);
    for (mqrt_direction to = MQRT_TO_SERVER; to <= MQRT_TO_MEMBER; to++)
        c->channels[to] = (channel){.connection = c, .direction = to, .reader = mqrt_reader_new()};
    mqrt_list_append(&network->connections, &c->link);
    post(&c->channels[MQRT_TO_SERVER], OPEN, (mqrt_buf){0});
}

static void connection_free(connection *c)
{
    for (size_t i = 0; i < MQRT_COUNT(c->channels); i++) {
        empty(&c->channels[i]);
        mqrt_reader_free(c->channels[i].reader);
    }
    mqrt_list_remove(&c->link);
    free(c->watched_replies.at);
    free(c->address);
    free(c);
}

static connection *find(mqrt_sim *sim, uint64_t id)
{
    MQRT_LIST_EACH (c, sim->network.connections, connection, link) {
        if (c->id == id)
            return c;
    }
    return NULL;
}

/* Closes the end that `l` leads to. The other end is told `why`. This may free the connection. */
static void close_end(channel *l, const char *why)
{
    if (l->closed)
        return;
    channel *back = &l->connection->channels[!l->direction];
    l->closed = true;
    empty(l);
    if (back->closed)
        connection_free(l->connection);
    else
        post_close(back, why);
}

/* ---- Arriving ------------------------------------------------------------------------------- */

static bool is_watched(channel *l, const mqrt_frame *frame)
{
    connection *c = l->connection;
    const mqrt_network *network = &c->member->sim->network;
    if (!(frame->flag & MQRT_FRAME_REPLY)) {
        MQRT_EACH (code, network->watched) {
            if (code == frame->code)
                return true;
        }
        return network->watches_all;
    }
    for (size_t i = 0; l->direction == MQRT_TO_MEMBER && i < c->watched_replies.count; i++) {
        if (c->watched_replies.at[i] == frame->opaque) {
            c->watched_replies.at[i] = c->watched_replies.at[--c->watched_replies.count];
            return true;
        }
    }
    return false;
}

/* The next frame of the packet that is to go on. One that is watched becomes a note instead. */
static mqrt_frame *next_frame(channel *l, const packet *p, mqrt_str *rest)
{
    mqrt_frame *frame = mqrt_reader_feed(l->reader, rest);
    if (!frame || p->injected || !is_watched(l, frame))
        return frame;
    const connection *c = l->connection;
    mqrt_note *note =
        mqrt_note_new(c->member->sim, c->member, MQRT_NOTE_FRAME, mqrt_buf_str(&p->bytes));
    note->connection = c->id;
    note->direction = l->direction;
    note->address = mqrt_strdup(c->address);
    mqrt_frame_free(frame);
    return NULL;
}

static bool is_accepted(const connection *c, mqrt_sandbox *sandbox)
{
    size_t number = c->member->number;
    char peer[32];
    snprintf(peer, sizeof peer, "127.1.%zu.%zu:%d", number >> 8 & 0xFF, number & 0xFF,
             (int)(32768 + c->id % 28000));
    mqrt_node *node = mqrt_sandbox_node_at(sandbox, c->address);
    return node && mqrt_sandbox_accept(node, c->id, peer);
}

static void reach_server(channel *l, const packet *p)
{
    connection *c = l->connection;
    mqrt_sandbox *sandbox = mqrt_sim_sandbox(c->member->sim);
    if (p->kind == OPEN) {
        if (is_accepted(c, sandbox))
            post(&c->channels[MQRT_TO_MEMBER], OPEN, (mqrt_buf){0});
        else
            close_end(l, "connection refused");
        return;
    }
    mqrt_str rest = mqrt_buf_str(&p->bytes);
    for (mqrt_frame *frame; p->kind == DATA && (frame = next_frame(l, p, &rest));)
        mqrt_sandbox_received(sandbox, c->id, frame);
    if (p->kind == CLOSE || mqrt_reader_error(l->reader)) {
        mqrt_sandbox_closed(sandbox, c->id);
        close_end(l, "closed by the peer");
    }
}

static void reach_member(channel *l, packet *p)
{
    connection *c = l->connection;
    mqrt_member *member = c->member;
    mqrt_core *core = mqrt_host_enter(member->host);
    if (p->kind == OPEN)
        mqrt_remoting_opened(mqrt_core_remoting(core), c->core_id);
    mqrt_str rest = mqrt_buf_str(&p->bytes);
    for (mqrt_frame *frame; p->kind == DATA && (frame = next_frame(l, p, &rest));)
        mqrt_remoting_received(mqrt_core_remoting(core), c->core_id, frame);
    const char *why = p->kind == CLOSE ? mqrt_buf_text(&p->bytes) : mqrt_reader_error(l->reader);
    if (why) {
        mqrt_remoting_closed(mqrt_core_remoting(core), c->core_id, why);
        close_end(l, why);
    }
    mqrt_member_serve(member);
    mqrt_host_leave(member->host);
}

static void trace(mqrt_sim *sim, const connection *c, const packet *p)
{
    mqrt_str head = mqrt_buf_str(&p->bytes);
    head.size = MQRT_MIN(head.size, TRACED_BYTES);
    uint64_t state = sim->trace ^ mqrt_str_hash(head) ^ (uint64_t)sim->now_us ^ c->id << 48;
    sim->trace = mqrt_random(&state);
}

static void on_arrival(mqrt_timer *timer)
{
    channel *l = MQRT_OWNER(timer, channel, timer);
    if (is_blocked(l))
        return;
    packet *p = MQRT_LINKED(mqrt_list_shift(&l->packets), packet, link);
    schedule(l);
    trace(l->connection->member->sim, l->connection, p);
    if (l->direction == MQRT_TO_SERVER)
        reach_server(l, p);
    else
        reach_member(l, p);
    packet_free(p);
}

/* ---- Effects -------------------------------------------------------------------------------- */

static size_t frame_size(mqrt_str bytes)
{
    MQRT_CHECK(bytes.size >= 4);
    const unsigned char *at = (const unsigned char *)bytes.at;
    size_t size = 4 + ((size_t)at[0] << 24 | (size_t)at[1] << 16 | (size_t)at[2] << 8 | at[3]);
    MQRT_CHECK(size <= bytes.size);
    return size;
}

static void post_frames(channel *l, mqrt_str rest)
{
    while (rest.size) {
        size_t size = frame_size(rest);
        mqrt_buf frame = {0};
        mqrt_buf_add(&frame, (mqrt_str){rest.at, size});
        post(l, DATA, frame);
        rest = (mqrt_str){rest.at + size, rest.size - size};
    }
}

void mqrt_network_from_member(mqrt_member *member, mqrt_effect *effect)
{
    if (effect->kind == MQRT_EFFECT_OPEN)
        connection_new(member, effect->connection, mqrt_buf_str(&effect->bytes));
    MQRT_LIST_EACH (c, member->sim->network.connections, connection, link) {
        if (c->member != member || c->core_id != effect->connection)
            continue;
        if (effect->kind == MQRT_EFFECT_WRITE)
            post_frames(&c->channels[MQRT_TO_SERVER], mqrt_buf_str(&effect->bytes));
        else if (effect->kind == MQRT_EFFECT_CLOSE)
            close_end(&c->channels[MQRT_TO_MEMBER], "");
        break;
    }
    mqrt_buf_deinit(&effect->bytes);
}

uint64_t mqrt_network_ask(mqrt_sim *sim, const char *address, mqrt_frame *request)
{
    mqrt_sandbox *sandbox = mqrt_sim_sandbox(sim);
    mqrt_node *node = mqrt_sandbox_node_at(sandbox, address);
    uint64_t id = OPERATOR | ++sim->network.last_id;
    if (!node || !mqrt_sandbox_accept(node, id, "127.0.0.1:32767")) {
        mqrt_frame_free(request);
        return 0;
    }
    mqrt_sandbox_received(sandbox, id, request);
    return id;
}

static void answer_operator(mqrt_sim *sim, const mqrt_sandbox_effect *effect)
{
    mqrt_note *note = mqrt_note_new(sim, NULL, MQRT_NOTE_ANSWER, mqrt_buf_str(&effect->bytes));
    note->connection = effect->connection;
    mqrt_sandbox_closed(sim->sandbox, effect->connection);
}

void mqrt_network_from_server(mqrt_sim *sim, mqrt_sandbox_effect *effect)
{
    connection *c = find(sim, effect->connection);
    if (effect->connection & OPERATOR)
        answer_operator(sim, effect);
    else if (c && effect->kind == MQRT_SANDBOX_WRITE)
        post(&c->channels[MQRT_TO_MEMBER], DATA, mqrt_buf_take(&effect->bytes));
    else if (c)
        close_end(&c->channels[MQRT_TO_SERVER], "closed by the peer");
    mqrt_buf_deinit(&effect->bytes);
}

void mqrt_network_abandon(mqrt_member *member)
{
    MQRT_LIST_EACH (c, member->sim->network.connections, connection, link) {
        if (c->member == member)
            close_end(&c->channels[MQRT_TO_MEMBER], "");
    }
}

/* ---- Faults --------------------------------------------------------------------------------- */

void mqrt_network_reset(mqrt_sim *sim, const mqrt_member *member, const char *address)
{
    MQRT_LIST_EACH (c, sim->network.connections, connection, link) {
        for (size_t i = 0; i < MQRT_COUNT(c->channels) && is_between(c, member, address); i++) {
            empty(&c->channels[i]);
            post_close(&c->channels[i], "connection reset by peer");
        }
    }
}

void mqrt_network_cut(mqrt_sim *sim, const mqrt_member *member, const char *address)
{
    MQRT_PUSH(sim->network.cuts, (mqrt_cut){member, address ? mqrt_strdup(address) : NULL});
}

void mqrt_network_heal(mqrt_sim *sim, const mqrt_member *member, const char *address)
{
    mqrt_network *network = &sim->network;
    size_t kept = 0;
    MQRT_EACH (cut, network->cuts) {
        if ((!member || cut.member == member) &&
            (!address || mqrt_str_is(mqrt_str_of(cut.address), address)))
            free(cut.address);
        else
            network->cuts.at[kept++] = cut;
    }
    network->cuts.count = kept;
    mqrt_network_resume(sim);
}

void mqrt_network_resume(mqrt_sim *sim)
{
    MQRT_LIST_EACH (c, sim->network.connections, connection, link) {
        for (size_t i = 0; i < MQRT_COUNT(c->channels); i++) {
            channel *l = &c->channels[i];
            if (!l->packets.first || mqrt_timer_is_set(&l->timer))
                continue;
            MQRT_LINKED(l->packets.first, packet, link)->due_us = sim->now_us + latency_us(sim);
            schedule(l);
        }
    }
}

void mqrt_network_inject(mqrt_sim *sim, uint64_t id, mqrt_direction direction, mqrt_str bytes)
{
    connection *c = find(sim, id);
    if (!c || c->channels[direction].closed)
        return;
    channel *l = &c->channels[direction];
    packet *p = MQRT_NEW(packet);
    *p = (packet){.kind = DATA, .due_us = sim->now_us, .injected = true};
    mqrt_buf_add(&p->bytes, bytes);

    mqrt_link *next = l->packets.first;
    while (next && MQRT_LINKED(next, packet, link)->injected)
        next = next->next;
    mqrt_list_insert(&l->packets, &p->link, next);
    schedule(l);
}

void mqrt_network_watch_reply(mqrt_sim *sim, uint64_t id, int32_t opaque)
{
    connection *c = find(sim, id);
    if (c)
        MQRT_PUSH(c->watched_replies, opaque);
}

void mqrt_network_deinit(mqrt_sim *sim)
{
    MQRT_LIST_EACH (c, sim->network.connections, connection, link)
        connection_free(c);
    mqrt_network_heal(sim, NULL, NULL);
    free(sim->network.cuts.at);
    free(sim->network.watched.at);
}
