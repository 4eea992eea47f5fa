/* A broker copies what a group has popped and never acknowledged to a POP retry topic, which
 * belongs to that group and topic. It reads that topic only to answer pops, so after a switch back
 * to pulling nobody would get those messages. A member that pulls therefore pops the POP retry
 * topic by its name, if it exists. */
#ifndef MQRT_CORE_REBALANCE_POP_RETRY_H
#define MQRT_CORE_REBALANCE_POP_RETRY_H

#include "core/queue/process_queue.h"

/* Assigns the POP retry queue of each broker from which this member pulls the topic, and no other.
 */
void mqrt_pop_retry_assign(mqrt_member *member);

/* Frees `pq->pop_retry`. */
void mqrt_pop_retry_free(mqrt_pq *pq);

#endif
