/* How a queue gets its messages. source/ has the two implementations, pull and POP. */
#ifndef MQRT_CORE_QUEUE_SOURCE_H
#define MQRT_CORE_QUEUE_SOURCE_H

#include "core/member/member.h"
#include "core/rules/window.h"

struct mqrt_fetch;

typedef struct mqrt_source {
    /* True if this member tracks the offset: it locks the queue, commits, and can seek. Otherwise
     * the broker does, and each fetched message belongs to this member until its time is up. */
    bool has_offsets;
    /* A queue fetches when fewer messages than this are waiting to start. */
    size_t low_water;

    /* The queue's ownership begins, and ends. */
    void (*open)(mqrt_pq *pq);
    void (*close)(mqrt_pq *pq);
    /* Its window has been given the offset to start from. May be NULL. */
    void (*start)(mqrt_pq *pq);
    /* Its window has been emptied, and a new generation begins. */
    void (*restart)(mqrt_pq *pq);
    /* The broker has answered that it lacks the topic. */
    void (*topic_missing)(mqrt_pq *pq);
    /* Its hand-over begins. */
    void (*stop)(mqrt_pq *pq);

    /* Begins what must be done before the next fetch, and marks the queue when that is done. */
    void (*prepare)(mqrt_pq *pq);
    bool (*is_prepared)(const mqrt_pq *pq);
    void (*send)(struct mqrt_fetch *fetch);

    /* The message is done with. This finishes its slot, at once or when the broker has confirmed.
     */
    void (*acknowledge)(mqrt_slot *slot);
    /* The message is dropped unfinished. May be NULL. */
    void (*forget)(mqrt_slot *slot);
} mqrt_source;

#endif
