#include "core/dispatch/polled.h"

/* Of one worker in one queue. */
typedef struct polled {
    mqrt_uncommitted first;
    mqrt_link in_worker;
    const mqrt_worker *worker;
    mqrt_pq *pq;
} polled;

static void free_entry(polled *entry)
{
    mqrt_list_remove(&entry->first.in_queue);
    mqrt_list_remove(&entry->in_worker);
    free(entry);
}

void mqrt_polled_add(mqrt_worker *worker, mqrt_pq *pq, int64_t offset)
{
    MQRT_LIST_EACH (entry, pq->gen.uncommitted, polled, first.in_queue) {
        if (entry->worker == worker) {
            entry->first.offset = MQRT_MIN(entry->first.offset, offset);
            return;
        }
    }
    polled *entry = MQRT_NEW(polled);
    *entry = (polled){.first.offset = offset, .worker = worker, .pq = pq};
    mqrt_list_append(&pq->gen.uncommitted, &entry->first.in_queue);
    mqrt_list_append(&worker->polled, &entry->in_worker);
}

void mqrt_polled_commit(mqrt_worker *worker)
{
    MQRT_LIST_EACH (entry, worker->polled, polled, in_worker) {
        mqrt_pq_mark(entry->pq);
        free_entry(entry);
    }
}

void mqrt_polled_roll_back(mqrt_worker *worker)
{
    MQRT_LIST_EACH (entry, worker->polled, polled, in_worker) {
        mqrt_pq_rewind(entry->pq, mqrt_pq_commit_point(entry->pq));
        free_entry(entry);
    }
}

void mqrt_polled_forget(mqrt_pq *pq)
{
    MQRT_LIST_EACH (entry, pq->gen.uncommitted, polled, first.in_queue)
        free_entry(entry);
}

bool mqrt_polled_by_retired_worker(const mqrt_pq *pq)
{
    MQRT_LIST_EACH (entry, pq->gen.uncommitted, polled, first.in_queue)
        if (entry->worker->is_retired)
            return true;
    return false;
}
