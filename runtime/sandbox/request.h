/* A request, from its arrival to its reply. A handler fills in `reply` and returns its code, or
 * holds the request, to be served again later. */
#ifndef MQRT_SANDBOX_REQUEST_H
#define MQRT_SANDBOX_REQUEST_H

#include "sandbox/state.h"

typedef struct sb_request sb_request;
typedef int sb_handler(sb_request *request);

enum { SB_HELD = INT32_MIN /* No reply yet. */ };

struct sb_request {
    mqrt_link link; /* In its connection. */
    sb_connection *connection;
    mqrt_node *node;
    sb_reply *reply;
    mqrt_frame *frame;
    mqrt_json *json; /* The body, of those requests that have one in JSON. */
    uint64_t serial;
    /* What serves it next, and when. */
    sb_handler *handler;
    mqrt_timer timer;
    bool was_held;
    mqrt_link waiting; /* In the list of what it waits for. */
    sb_filter filter;  /* Of a pull or a pop. */
    struct {
        int32_t opaque;
        uint64_t connection;
        const mqrt_frame *answer; /* NULL if none came in time. */
        mqrt_buf gathered;
    } forward;
};

/* Takes `frame`. */
void sb_request_start(sb_connection *connection, mqrt_frame *frame);
/* Runs its handler now. Unless that holds it, the request is gone afterwards. */
void sb_request_serve(sb_request *request);
void sb_request_free(sb_request *request);

/* Puts it in `list` until `due_us`, when `handler` serves it. Returns SB_HELD. */
int sb_request_hold(sb_request *request, mqrt_list *list, int64_t due_us, sb_handler *handler);
/* Brings that time forward. */
void sb_request_wake(sb_request *request, int64_t due_us);

/* Sets the reply's remark, and returns `code`. */
int sb_refuse(sb_request *request, int code, const char *format, ...) MQRT_PRINTF(3, 4);
int sb_refuse_topic(sb_request *request, mqrt_str topic);
int sb_refuse_group(sb_request *request, mqrt_str group);

/* 4.x has no code of its own for this. */
static inline int sb_bad_parameter(const sb_request *request)
{
    return sb_is_4(request->node) ? MQRT_SYSTEM_ERROR : MQRT_BAD_PARAMETER;
}

static inline mqrt_str sb_field(const sb_request *request, const char *name)
{
    return mqrt_frame_get(request->frame, name);
}

static inline int64_t sb_number(const sb_request *request, const char *name, int64_t otherwise)
{
    return mqrt_frame_get_int(request->frame, name, otherwise);
}

/* A string in a JSON object; absent if there is none, and otherwise terminated. */
static inline mqrt_str sb_text(const mqrt_json *object, const char *name)
{
    return mqrt_str_of(mqrt_json_text(mqrt_json_get(object, name)));
}

static inline sb_topic *sb_request_topic(const sb_request *request)
{
    return sb_map_get(&request->node->store->topics, sb_field(request, "topic"));
}

static inline sb_queue *sb_request_queue(const sb_request *request)
{
    return sb_queue_of(sb_request_topic(request), sb_number(request, "queueId", -1));
}

/* Appends a queue's name as the key of an object's next member. */
void sb_write_queue_key(mqrt_buf *out, const sb_store *store, const sb_topic *topic, int32_t id);

/* ---- What pulls and pops share (pull.c) ----------------------------------------------------- */

typedef struct sb_source {
    sb_group *group;
    sb_topic *topic;
} sb_source;

/* Finds the request's group and topic, and returns 0, or refuses it. */
int sb_source_find(sb_request *request, sb_source *source);

/* A reading of one queue. */
typedef struct sb_reading {
    const sb_queue *queue;
    int64_t offset; /* The next to look at. */
    int64_t end;    /* Where to give up looking. */
    int64_t count, max_count;
    size_t bytes;
} sb_reading;

sb_reading sb_reading_start(const sb_request *request, const sb_queue *queue, int64_t offset,
                            int64_t max_count);
/* The next message that passes `filter`, or NULL at a broker's caps. It is at `offset` - 1. */
const sb_entry *sb_reading_next(sb_reading *reading, const sb_filter *filter);

/* Tell held requests that there may be new messages. */
void sb_pulls_wake(sb_queue *queue);
void sb_pops_wake(sb_topic *topic);

/* ---- Others --------------------------------------------------------------------------------- */

/* Stores an offset for a request 15 or a pull. */
void sb_offset_commit(const sb_request *request, sb_group *group, int64_t offset);

/* A member's reply to a request that the broker forwarded. */
void sb_forward_answered(sb_connection *connection, const mqrt_frame *answer);

sb_handler sb_serve_route, sb_serve_cluster, sb_serve_topics;                       /* namesrv.c */
sb_handler sb_serve_delete_route;                                                   /* namesrv.c */
sb_handler sb_serve_heartbeat, sb_serve_unregister, sb_serve_members;               /* members.c */
sb_handler sb_serve_check_filter, sb_serve_connections;                             /* members.c */
sb_handler sb_serve_group_config, sb_serve_group_readable;                          /* group.c */
sb_handler sb_serve_update_group, sb_serve_delete_group, sb_serve_all_groups;       /* group.c */
sb_handler sb_serve_pull;                                                           /* pull.c */
sb_handler sb_serve_query_offset, sb_serve_commit, sb_serve_all_offsets;            /* offsets.c */
sb_handler sb_serve_min_offset, sb_serve_max_offset, sb_serve_offset_by_time;       /* offsets.c */
sb_handler sb_serve_lock, sb_serve_unlock;                                          /* locks.c */
sb_handler sb_serve_send, sb_serve_send_back;                                       /* send.c */
sb_handler sb_serve_assignment, sb_serve_set_mode;                                  /* assign.c */
sb_handler sb_serve_pop, sb_serve_ack, sb_serve_change_invisible;                   /* pop.c */
sb_handler sb_serve_update_topic, sb_serve_topic_stats, sb_serve_consume_stats;     /* admin.c */
sb_handler sb_serve_topic_groups, sb_serve_view_message;                            /* admin.c */
sb_handler sb_serve_delete_topic, sb_serve_topic_config;                            /* admin.c */
sb_handler sb_serve_reset;                                                          /* reset.c */
sb_handler sb_serve_running_info, sb_serve_consume_directly, sb_serve_group_status; /* forward.c */

#endif
