#include "core/offsets/committer.h"
#include "core/offsets/offset_store.h"

static void load(mqrt_offset_load *request)
{
    request->done(request, request->pq->stored_offset);
}

static void save(mqrt_pq *pq)
{
    mqrt_commit_begin(pq);
    mqrt_commit_end(pq, true);
    mqrt_process_announce(pq->member->process, MQRT_NEWS_OFFSETS);
}

const mqrt_offset_store mqrt_local_offset_store = {.load = load, .save = save};
const mqrt_offset_store mqrt_no_offset_store = {.load = load};
