#include "core/window.h"

#include "core/group.h"
#include "core/pop.h"
#include "core/process_queue.h"
#include "core/retry.h"
#include "remoting/wire/bytes.h"

/* No record is smaller than its fixed fields. */
enum { SMALLEST_RECORD_BYTES = 91 };

mqrt_batch *mqrt_batch_new(mqrt_pq *pq, mqrt_frame *reply, size_t capacity)
{
    mqrt_batch *batch = mqrt_realloc(NULL, sizeof *batch + capacity * sizeof *batch->slots);
    *batch = (mqrt_batch){
        .pq = pq, .reply = reply, .arrived_ms = pq->group->core->now_ms, .references = 1};
    pq->window.bytes += mqrt_pull_cost(reply);
    pq->group->pulls.buffered_bytes += mqrt_pull_cost(reply);
    return batch;
}

void mqrt_batch_release(mqrt_batch *batch)
{
    if (--batch->references > 0)
        return;
    mqrt_pq *pq = batch->pq;
    pq->window.bytes -= mqrt_pull_cost(batch->reply);
    pq->group->pulls.buffered_bytes -= mqrt_pull_cost(batch->reply);
    mqrt_pull_queue_review(&pq->group->pulls);
    mqrt_frame_free(batch->reply);
    free(batch);
}

size_t mqrt_batch_capacity(mqrt_str body)
{
    size_t count = 0;
    for (; body.at; count++) {
        size_t bytes = mqrt_take_be(&body, 4);
        if (bytes < SMALLEST_RECORD_BYTES || !mqrt_take(&body, bytes - 4).at)
            break;
    }
    return count;
}

mqrt_slot *mqrt_window_add(mqrt_batch *batch, const mqrt_record *record, int64_t place)
{
    mqrt_window *window = &batch->pq->window;
    mqrt_slot *slot = &batch->slots[batch->count++];
    *slot = (mqrt_slot){
        .batch = batch,
        .record = record->bytes,
        .place = place,
        .retries = MQRT_CLAMP(record->retries, 0, INT32_MAX / 2),
        .state = MQRT_SLOT_UNKEYED,
    };
    batch->references++;
    window->counts[slot->state]++;
    mqrt_list_append(&window->slots, &slot->in_window);
    return slot;
}

void mqrt_window_remove(mqrt_slot *slot)
{
    slot->batch->pq->window.counts[slot->state]--;
    mqrt_list_remove(&slot->in_window);
    mqrt_list_remove(&slot->in_ordering);
    if (slot->retry_state)
        mqrt_retry_state_free(slot);
    if (slot->receipt)
        mqrt_receipt_free(slot);
    mqrt_batch_release(slot->batch);
}

void mqrt_slot_set_state(mqrt_slot *slot, mqrt_slot_state state)
{
    size_t *counts = slot->batch->pq->window.counts;
    counts[slot->state]--;
    counts[state]++;
    slot->state = state;
    mqrt_list_remove(&slot->in_ordering);
}

mqrt_record mqrt_slot_record(const mqrt_slot *slot)
{
    mqrt_str bytes = slot->record;
    mqrt_record record;
    bool is_whole = mqrt_record_read(&bytes, &record);
    MQRT_CHECK(is_whole);
    return record;
}

const mqrt_queue *mqrt_slot_queue(const mqrt_slot *slot)
{
    return slot->receipt ? slot->receipt->queue : &slot->batch->pq->name;
}

int64_t mqrt_slot_offset(const mqrt_slot *slot)
{
    return slot->receipt ? slot->receipt->handle.offset : slot->place;
}
