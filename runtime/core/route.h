/* Which brokers hold a topic's queues, and where those brokers are. A look-up that fails changes
 * nothing, and neither does one that finds no topic: that is also how dead brokers look. */
#ifndef MQRT_ROUTE_H
#define MQRT_ROUTE_H

#include "core/namesrv.h"
#include "remoting/wire/delay.h"

/* A master and its replicas, under their common name. */
struct mqrt_broker {
    char *name;
    mqrt_peer
        *peer; /* The master, or a replica while there is none. NULL until a route names it. */
    bool is_master;
    mqrt_peer *replica;               /* The one that would serve without the master, or NULL. */
    size_t sends;                     /* In flight. */
    int64_t avoided_until_ms;         /* By sends, for being slow or failing. */
    mqrt_delay_table delay_levels;    /* Of a 4.x broker. */
    uint64_t delay_levels_connection; /* Over which they were read; 0 if they never were. */
};

typedef struct mqrt_route_entry {
    mqrt_broker *broker;
    int32_t readable, writable; /* Numbers of queues. */
    int32_t permission;
} mqrt_route_entry;

typedef MQRT_VEC(mqrt_route_entry) mqrt_route_entries;

/* Waits for the end of one look-up. Remove `link` to stop waiting. */
typedef struct mqrt_route_waiter {
    mqrt_link link;
    void (*done)(struct mqrt_route_waiter *waiter, const mqrt_reply *reply);
} mqrt_route_waiter;

struct mqrt_route {
    mqrt_core *core;
    char *topic;
    mqrt_route_entries entries; /* By broker name. */
    bool tried;                 /* A look-up has ended. */
    bool answered;              /* A name server has said something of the topic. */
    bool missing;               /* What it last said is that there is none. */
    bool is_static;             /* Its queues are mapped to brokers by a table. */
    int64_t refreshed_ms;
    uint64_t sends; /* Takes turns among the queues. */

    bool is_permanent;
    size_t borrowers;
    mqrt_link unused; /* In the core's list, while it is neither permanent nor borrowed. */

    mqrt_lookup lookup;
    mqrt_frame request;
    bool stale; /* The look-up in flight left too early to be believed. */
    mqrt_timer timer;
    int64_t backoff_ms;
    mqrt_list waiters;
};

mqrt_broker *mqrt_broker_named(mqrt_core *core, const char *name);

/* Takes in a name server's description of a broker. NULL if it has no name or no address. */
mqrt_broker *mqrt_broker_read(mqrt_core *core, const mqrt_json *data);

/* The route lives as long as the core. */
mqrt_route *mqrt_route_of(mqrt_core *core, const char *topic);

/* The route lives until it is returned. Only the most recently returned ones are kept after that.
 * Do not borrow inside a route waiter's callback. */
mqrt_route *mqrt_route_borrow(mqrt_core *core, const char *topic);
void mqrt_route_return(mqrt_route *route);

/* NULL if the route does not have that broker. */
const mqrt_route_entry *mqrt_route_find(const mqrt_route *route, const mqrt_broker *broker);

/* Whether it has queues, and was looked up a moment ago. */
bool mqrt_route_is_fresh(const mqrt_route *route);

/* Looks the topic up now. The groups hear of the result. */
void mqrt_route_refresh(mqrt_route *route);

/* The same after a pause, for something that is wrong with the route and may stay so. */
void mqrt_route_refresh_later(mqrt_route *route);

void mqrt_route_await(mqrt_route *route, mqrt_route_waiter *waiter);
void mqrt_routes_free(mqrt_core *core);

#endif
