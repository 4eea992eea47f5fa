#include "driver/uv/net/dial.h"

#include <stdio.h>
#include <stdlib.h>

/* A silent address gets this long while others remain, so that they have their turn before the
 * core gives up on the connection. */
enum { PATIENCE_MS = 1000, HISTORY_MAX = 256 };

struct mqrt_dial {
    uv_timer_t timer; /* Moves on to the next address. Its close frees the dial. */
    mqrt_address address;
    mqrt_dial_fn *done;
    void *owner;
    uv_getaddrinfo_t *lookup; /* It may outlive the dial, so its `data` is cleared. */
    struct addrinfo *found;
    size_t tried; /* How many of them. */
    mqrt_dial_history *history;
    mqrt_stream *stream;
    char why[384];
};

/* ---- Choosing an address -------------------------------------------------------------------- */

void mqrt_dial_history_deinit(mqrt_dial_history *history)
{
    MQRT_EACH (address, *history)
        free(address);
    free((void *)history->at);
}

/* From 1, for the address that was tried longest ago; 0 if it is not in the history. */
static size_t recency(const mqrt_dial_history *history, const struct sockaddr *address)
{
    char *text = mqrt_address_format(address);
    size_t place = history->count;
    while (place > 0 && strcmp(history->at[place - 1], text) != 0)
        place--;
    free(text);
    return place;
}

static void remove_at(mqrt_dial_history *history, size_t place)
{
    if (!place)
        return;
    free(history->at[place - 1]);
    memmove((void *)&history->at[place - 1], (void *)&history->at[place],
            (history->count - place) * sizeof *history->at);
    history->count--;
}

static void remember(mqrt_dial_history *history, const struct sockaddr *address)
{
    remove_at(history, recency(history, address));
    if (history->count == HISTORY_MAX)
        remove_at(history, 1);
    MQRT_PUSH(*history, mqrt_address_format(address));
}

void mqrt_dial_history_forget(mqrt_dial_history *history, const mqrt_stream *stream)
{
    struct sockaddr_storage peer;
    int size = sizeof peer;
    if (uv_tcp_getpeername(&stream->tcp, (struct sockaddr *)&peer, &size) == 0)
        remove_at(history, recency(history, (struct sockaddr *)&peer));
}

static size_t count_untried(const mqrt_dial *dial)
{
    size_t count = 0;
    for (const struct addrinfo *each = dial->found; each; each = each->ai_next)
        count++;
    return count - dial->tried;
}

static const struct addrinfo *take_address(mqrt_dial *dial)
{
    const struct addrinfo *oldest = dial->found;
    for (const struct addrinfo *each = oldest->ai_next; each; each = each->ai_next) {
        if (recency(dial->history, each->ai_addr) < recency(dial->history, oldest->ai_addr))
            oldest = each;
    }
    if (dial->found->ai_next)
        remember(dial->history, oldest->ai_addr);
    dial->tried++;
    return oldest;
}

/* ---- Connecting ----------------------------------------------------------------------------- */

static void try_next(uv_timer_t *timer);

static void on_closed(uv_handle_t *timer)
{
    free(MQRT_OWNER(timer, mqrt_dial, timer));
}

void mqrt_dial_cancel(mqrt_dial *dial)
{
    if (!dial)
        return;
    if (dial->lookup) {
        dial->lookup->data = NULL;
        uv_cancel((uv_req_t *)dial->lookup);
    }
    uv_freeaddrinfo(dial->found);
    mqrt_stream_close(dial->stream);
    uv_close((uv_handle_t *)&dial->timer, on_closed);
}

static void finish(mqrt_dial *dial, mqrt_stream *stream)
{
    mqrt_dial_cancel(dial); /* Its memory lasts until the loop next turns. */
    dial->done(dial->owner, stream, stream ? NULL : dial->why);
}

static void move_on(mqrt_dial *dial, uint64_t after_ms)
{
    uv_timer_start(&dial->timer, try_next, after_ms, 0);
}

static void attempt_failed(mqrt_dial *dial, int status)
{
    snprintf(dial->why, sizeof dial->why, "%s", uv_strerror(status));
    move_on(dial, 0);
}

static void on_connected(uv_connect_t *request, int status)
{
    mqrt_stream *stream = (mqrt_stream *)request->handle;
    mqrt_dial *dial = stream->owner;
    free(request);
    if (!dial)
        return;
    if (status < 0) {
        attempt_failed(dial, status);
        return;
    }
    dial->stream = NULL;
    finish(dial, stream);
}

static void try_next(uv_timer_t *timer)
{
    mqrt_dial *dial = MQRT_OWNER(timer, mqrt_dial, timer);
    if (!count_untried(dial)) {
        finish(dial, NULL);
        return;
    }
    const struct addrinfo *target = take_address(dial);
    mqrt_stream_close(dial->stream);
    dial->stream = mqrt_stream_new(timer->loop, UV_TCP, dial, NULL);

    uv_connect_t *request = MQRT_NEW(uv_connect_t);
    int status = uv_tcp_connect(request, &dial->stream->tcp, target->ai_addr, on_connected);
    if (status < 0) {
        free(request);
        attempt_failed(dial, status);
    } else if (count_untried(dial)) {
        move_on(dial, PATIENCE_MS);
    }
}

static void on_resolved(uv_getaddrinfo_t *lookup, int status, struct addrinfo *found)
{
    mqrt_dial *dial = lookup->data;
    free(lookup);
    if (!dial) {
        uv_freeaddrinfo(found);
        return;
    }
    dial->lookup = NULL;
    dial->found = found;
    if (status < 0)
        snprintf(dial->why, sizeof dial->why, "cannot resolve %s: %s", dial->address.host,
                 uv_strerror(status));
    move_on(dial, 0);
}

static void resolve(mqrt_dial *dial)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    dial->lookup = MQRT_NEW(uv_getaddrinfo_t);
    dial->lookup->data = dial;
    int status = uv_getaddrinfo(dial->timer.loop, dial->lookup, on_resolved, dial->address.host,
                                dial->address.port, &hints);
    if (status < 0)
        on_resolved(dial->lookup, status, NULL);
}

mqrt_dial *mqrt_dial_new(uv_loop_t *loop, const mqrt_address *address, mqrt_dial_history *history,
                         mqrt_dial_fn *done, void *owner)
{
    mqrt_dial *dial = MQRT_NEW(mqrt_dial);
    *dial = (mqrt_dial){.address = *address, .history = history, .done = done, .owner = owner};
    uv_timer_init(loop, &dial->timer);

    /* A numeric host cannot block, and so needs none of the threads that libuv resolves on. */
    const struct addrinfo numeric = {.ai_socktype = SOCK_STREAM,
                                     .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV};
    if (getaddrinfo(address->host, address->port, &numeric, &dial->found) == 0) {
        move_on(dial, 0);
    } else {
        resolve(dial);
    }
    return dial;
}
