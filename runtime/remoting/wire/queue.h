/* A queue's name, and the order in which every client of a group must sort names. */
#ifndef MQRT_QUEUE_H
#define MQRT_QUEUE_H

#include "base/vec.h"
#include "remoting/wire/json.h"

/* Borrows its strings. */
typedef struct mqrt_queue {
    const char *topic;
    const char *broker;
    int32_t id;
} mqrt_queue;

typedef MQRT_VEC(mqrt_queue) mqrt_queues;

/* Orders UTF-8 text as Java orders strings: by UTF-16 unit. */
int mqrt_name_compare(const char *a, const char *b);

/* By topic, broker and id, as Java's MessageQueue. */
int mqrt_queue_compare(const mqrt_queue *a, const mqrt_queue *b);

/* Reads {"topic":…,"brokerName":…,"queueId":…}, borrowing from `json`, which may be NULL. */
bool mqrt_queue_read(const mqrt_json *json, mqrt_queue *queue);
void mqrt_queue_write(mqrt_buf *out, const mqrt_queue *queue);

#endif
