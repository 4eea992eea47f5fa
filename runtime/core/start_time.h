/* When the group's first member started to consume a topic. `from = "last"` skips what was stored
 * until then, and nothing that was stored later.
 *
 * Members tell each other through the brokers, which store any number as an offset of a queue that
 * does not exist. docs/starting.md describes that record. A member that waits for a missing topic
 * has no broker, so it joins one only to leave the record there. */
#ifndef MQRT_START_TIME_H
#define MQRT_START_TIME_H

#include "core/route.h"

/* Remove `link` to stop waiting. */
typedef struct mqrt_start_time_waiter {
    mqrt_link link;
    void (*done)(struct mqrt_start_time_waiter *waiter);
} mqrt_start_time_waiter;

typedef struct mqrt_start_time {
    int64_t epoch_ms; /* The earliest that is known; at first this member's own. */
    /* The group was found to have no offsets after that time. Otherwise it may be much older. */
    bool is_confirmed;
    /* Brokers that were up and lacked the topic. All that they store was sent after the start. */
    MQRT_VEC(const mqrt_broker *) later_brokers;
    bool has_listed_brokers;
    mqrt_frame cluster_request;
    mqrt_lookup lookup;

    /* One exchange reads and, if need be, writes the record at each broker in turn. */
    bool is_exchanging, exchange_again;
    size_t next_session;
    mqrt_route_waiter route_waiter;
    mqrt_rpc rpc;
    mqrt_timer timer;
    int64_t backoff_ms;
    mqrt_list waiters;
} mqrt_start_time;

void mqrt_start_time_cancel(mqrt_subscribed_topic *subscription);
void mqrt_start_time_deinit(mqrt_subscribed_topic *subscription);

/* Takes in what another member, or an earlier run, knew. */
void mqrt_start_time_merge(mqrt_subscribed_topic *subscription, int64_t epoch_ms,
                           bool is_confirmed);

/* The group has been found to have no offsets in the topic. */
void mqrt_start_time_confirm(mqrt_subscribed_topic *subscription);

/* The name servers do not have the topic. */
void mqrt_start_time_await_topic(mqrt_subscribed_topic *subscription);

/* Brings the brokers' records up to date, when a topic is subscribed to or a broker is joined. */
void mqrt_start_time_share(mqrt_subscribed_topic *subscription);

/* Calls `done` once the brokers have been asked, and never before returning. */
void mqrt_start_time_await(mqrt_subscribed_topic *subscription, mqrt_start_time_waiter *waiter);

/* Where "last" starts a queue that has no offset, or MQRT_AT_NOTHING if the time is not known. */
mqrt_position mqrt_start_time_position(const mqrt_pq *pq);

/* Whether a member that started now could miss what this one knows. */
bool mqrt_start_time_is_unsaved(const mqrt_subscribed_topic *subscription);

#endif
