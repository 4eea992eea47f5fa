/* A group's membership at one broker. The broker ties it to the connection, so it is renewed after
 * every reconnect. Pulls, commits and locks wait until the seat is joined. */
#ifndef MQRT_SEAT_H
#define MQRT_SEAT_H

#include "core/access.h"
#include "core/admission.h"
#include "core/commit.h"
#include "core/fence.h"

typedef enum mqrt_seat_state {
    MQRT_SEAT_EMPTY,
    MQRT_SEAT_JOINING,
    MQRT_SEAT_JOINED,
    MQRT_SEAT_LEAVING,
} mqrt_seat_state;

struct mqrt_seat {
    mqrt_group *group;
    mqrt_broker *broker;
    mqrt_peer *peer; /* Where the last heartbeat went. */
    mqrt_seat_state state;
    bool tried;     /* A first attempt to join has ended, well or not. */
    bool rejoining; /* It was joined, and lost its connection. */
    int64_t joined_ms;
    int64_t away_since_ms;      /* While joining. */
    int64_t announced_epoch_ms; /* The subscriptions that the last heartbeat carried. */
    size_t filters_checked;     /* Feeds, from the first, that this broker has no quarrel with. */

    mqrt_rpc rpc;
    mqrt_timer timer;
    int64_t backoff_ms;

    mqrt_list held; /* The group's process queues on this broker that are not idle. */
    mqrt_admission admission;
    MQRT_VEC(mqrt_access *) accesses;
    mqrt_fence fence;
    MQRT_VEC(mqrt_primer) primers;
};

mqrt_seat *mqrt_seat_at(mqrt_group *group, mqrt_broker *broker);
void mqrt_seat_free(mqrt_seat *seat);

/* Joins, if it has not begun to, and stays joined. */
void mqrt_seat_join(mqrt_seat *seat);
void mqrt_seat_leave(mqrt_seat *seat);

/* Whether `feed` may be pulled: the seat is joined, its filter has passed the checks, and the
 * broker lets the group read it. */
bool mqrt_seat_serves(mqrt_seat *seat, const mqrt_feed *feed);

/* The broker seems not to know us: sends a heartbeat soon. */
void mqrt_seat_remind(mqrt_seat *seat);
void mqrt_seat_resubscribe(mqrt_seat *seat);
void mqrt_seat_disconnected(mqrt_seat *seat, const char *why);

/* For admission.c, whose checks are steps of joining: takes the next step after a pause; ends the
 * last step; logs a step's failure, and tries again. */
void mqrt_seat_continue(mqrt_seat *seat, int64_t delay_ms);
void mqrt_seat_succeed(mqrt_seat *seat);
void mqrt_seat_fail(mqrt_seat *seat, const mqrt_reply *reply);

static inline bool mqrt_seat_is_joined(const mqrt_seat *seat)
{
    return seat->state == MQRT_SEAT_JOINED;
}

/* Whether the broker is out of reach, and still expected back. */
static inline bool mqrt_seat_is_away(const mqrt_seat *seat)
{
    return seat->state == MQRT_SEAT_JOINING;
}

/* Append parts of a heartbeat, as JSON. */
void mqrt_seat_write_subscriptions(mqrt_buf *json, const mqrt_group *group);
const char *mqrt_seat_consume_type(const mqrt_group *group);

#endif
