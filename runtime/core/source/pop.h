/* The source for POP, on 5.x. The broker keeps the queue's offset.
 *
 * A failed message is copied to the retry topic like a pulled one, and then acknowledged. So
 * retries and dead letters work as they do when pulling, and none is left behind if the group goes
 * back to pulling. */
#ifndef MQRT_CORE_SOURCE_POP_H
#define MQRT_CORE_SOURCE_POP_H

#include "core/queue/source.h"

extern const mqrt_source mqrt_pop_source;

#endif
