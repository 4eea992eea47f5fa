#include "core/copy_history.h"

#include "core/group.h"
#include "core/process_queue.h"
#include "core/route.h"
#include "core/session.h"

enum {
    MAX_ENTRIES = 16,
    KEPT_MS = 3600 * 1000,
    /* Where the look-up is refused, a new master is taken to lack this much of the old one's log.
     */
    ASSUMED_LAG_MS = 60000,
    MAX_FAILURES = 3,
    LOG_OFFSET_DIGITS = 16,
};

/* One copy, or several of which it names the last in the log. */
typedef struct entry {
    int64_t place;    /* The lowest offset among the originals. */
    int64_t first_ms; /* When the first of them was copied. */
    int64_t log_offset;
    uint64_t id_hash;
    bool is_dead;
    int64_t copied_ms;
    const mqrt_peer *peer; /* Where it was last seen, and over which connection. */
    uint64_t connection;
} entry;

struct mqrt_copy_history {
    mqrt_pq *pq;
    entry entries[MAX_ENTRIES]; /* Oldest first. */
    size_t count;
    int64_t lost_place; /* The lowest offset whose copy is gone, or MQRT_NEVER. */
    int64_t asked_log_offset;
    int failures;
    mqrt_rpc rpc;
    mqrt_copies_checked_fn *done;
};

static uint64_t hash_id(const mqrt_record *record)
{
    mqrt_buf id = {0};
    mqrt_record_id(&id, record);
    uint64_t hash = mqrt_str_hash(mqrt_buf_str(&id));
    mqrt_buf_deinit(&id);
    return hash;
}

/* ---- Remembering ---- */

static void remove_entry(mqrt_copy_history *history, size_t index)
{
    entry *at = &history->entries[index];
    memmove(at, at + 1, (--history->count - index) * sizeof *at);
}

/* Merges the two neighbours that are closest for their age, so that recent entries stay exact. */
static void make_room(mqrt_copy_history *history, int64_t now_ms)
{
    entry *entries = history->entries;
    size_t best = 0;
    double least = -1;
    for (size_t i = 0; i + 1 < history->count; i++) {
        double cost = (double)(entries[i + 1].copied_ms - entries[i].first_ms) /
                      (double)(now_ms - entries[i + 1].copied_ms + 1);
        if (entries[i].connection == entries[i + 1].connection && (least < 0 || cost < least)) {
            best = i;
            least = cost;
        }
    }
    entry *older = &entries[best], *newer = older + 1;
    newer->place = MQRT_MIN(newer->place, older->place);
    newer->first_ms = older->first_ms;
    if (older->log_offset > newer->log_offset) {
        newer->log_offset = older->log_offset;
        newer->id_hash = older->id_hash;
        newer->is_dead = older->is_dead;
    }
    remove_entry(history, best);
}

/* A broker's id of a message ends with its log offset, in hex. */
static int64_t log_offset_in(mqrt_str id)
{
    if (id.size < LOG_OFFSET_DIGITS)
        return -1;
    char digits[LOG_OFFSET_DIGITS + 1] = {0};
    memcpy(digits, id.at + id.size - LOG_OFFSET_DIGITS, LOG_OFFSET_DIGITS);
    return strtoll(digits, NULL, 16);
}

void mqrt_copy_history_add(const mqrt_slot *slot, const mqrt_record *record, bool is_dead,
                           const mqrt_reply *reply)
{
    mqrt_pq *pq = slot->batch->pq;
    int64_t log_offset = log_offset_in(mqrt_frame_get(reply->frame, "msgId"));
    if (pq->popped || log_offset < 0)
        return;
    if (!pq->log_check.copies) {
        pq->log_check.copies = MQRT_NEW(mqrt_copy_history);
        pq->log_check.copies->pq = pq;
        pq->log_check.copies->lost_place = MQRT_NEVER;
    }
    mqrt_copy_history *history = pq->log_check.copies;
    int64_t now_ms = pq->group->core->now_ms;
    if (history->count == MAX_ENTRIES)
        make_room(history, now_ms);
    history->entries[history->count++] = (entry){
        .place = slot->place,
        .first_ms = now_ms,
        .log_offset = log_offset,
        .id_hash = hash_id(record),
        .is_dead = is_dead,
        .copied_ms = now_ms,
        .peer = reply->peer,
        .connection = reply->peer->connection,
    };
}

void mqrt_copy_history_cancel(mqrt_copy_history *history)
{
    if (history)
        mqrt_rpc_cancel(&history->rpc);
}

void mqrt_copy_history_forget_lost(mqrt_copy_history *history)
{
    if (history)
        history->lost_place = MQRT_NEVER;
}

void mqrt_copy_history_free(mqrt_copy_history *history)
{
    mqrt_copy_history_cancel(history);
    free(history);
}

/* ---- Checking ---- */

static entry *find_unchecked(mqrt_copy_history *history)
{
    uint64_t connection = history->pq->session->broker->peer->connection;
    for (size_t i = 0; i < history->count; i++)
        if (history->entries[i].connection != connection)
            return &history->entries[i];
    return NULL;
}

static bool has_survived(const entry *copy, const mqrt_reply *reply)
{
    /* 5.5 uses ACL's code also when it finds a message of another topic there. */
    bool is_forbidden =
        mqrt_reply_is_refusal(reply) && !mqrt_str_has(reply->frame->remark, "does not match");
    if (is_forbidden || reply->code == MQRT_UNSUPPORTED)
        return copy->peer == reply->peer || copy->peer->heard_ms - copy->copied_ms > ASSUMED_LAG_MS;
    mqrt_record record;
    return reply->code == MQRT_SUCCESS && mqrt_record_read(&reply->frame->body, &record) &&
           hash_id(&record) == copy->id_hash;
}

static void on_looked_up(mqrt_rpc *rpc, mqrt_reply *reply)
{
    mqrt_copy_history *history = MQRT_OWNER(rpc, mqrt_copy_history, rpc);
    entry *copy = find_unchecked(history);
    bool is_answer = (reply->code != MQRT_NO_REPLY && reply->code != MQRT_BUSY) ||
                     ++history->failures >= MAX_FAILURES;
    if (is_answer && copy && copy->log_offset == history->asked_log_offset) {
        history->failures = 0;
        if (has_survived(copy, reply)) {
            copy->peer = reply->peer;
            copy->connection = reply->peer->connection;
        } else {
            history->lost_place = MQRT_MIN(history->lost_place, copy->place);
            remove_entry(history, (size_t)(copy - history->entries));
        }
    }
    /* Another check follows the next connection. */
    if (reply->peer->connection)
        mqrt_copy_history_check(history, history->done);
    else
        mqrt_pq_step(history->pq);
}

void mqrt_copy_history_check(mqrt_copy_history *history, mqrt_copies_checked_fn *done)
{
    mqrt_pq *pq = history->pq;
    history->done = done;
    while (history->count && pq->group->core->now_ms - history->entries[0].copied_ms > KEPT_MS)
        remove_entry(history, 0);
    const entry *copy = find_unchecked(history);
    if (!copy) {
        done(pq, history->lost_place);
        return;
    }
    mqrt_frame request = {.code = MQRT_REQ_VIEW_MESSAGE};
    char *topic =
        mqrt_format("%s%s", copy->is_dead ? MQRT_DLQ_PREFIX : MQRT_RETRY_PREFIX, pq->group->name);
    mqrt_frame_set(&request, "topic", topic);
    mqrt_frame_set_int(&request, "offset", copy->log_offset);
    history->asked_log_offset = copy->log_offset;
    mqrt_rpc_send(&history->rpc, pq->session->broker->peer, &request, MQRT_RPC_TIMEOUT_MS,
                  on_looked_up);
    free(topic);
}
