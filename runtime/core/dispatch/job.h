/* A claimed job: its deadline, and what follows from its result. */
#ifndef MQRT_CORE_DISPATCH_JOB_H
#define MQRT_CORE_DISPATCH_JOB_H

#include "core/dispatch/worker.h"

/* One of the worker's spare claims. It stays spare until it is started. */
mqrt_claim *mqrt_claim_spare(mqrt_worker *worker);
void mqrt_claim_start(mqrt_claim *claim);

/* Each of these two makes the claim spare again. */
void mqrt_claim_finish(mqrt_claim *claim);
void mqrt_claim_fail(mqrt_claim *claim, const char *why);

void mqrt_claim_free(mqrt_claim *claim);

/* The job whose result is awaited for a running slot, or NULL. */
mqrt_claim *mqrt_claim_of(const mqrt_slot *slot);

/* Dead-letters a window's head, even while it runs. False if that is not possible now. */
bool mqrt_dispatch_skip(mqrt_slot *head);

#endif
