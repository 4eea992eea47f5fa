/* The source that reads by offset. */
#ifndef MQRT_CORE_SOURCE_PULL_H
#define MQRT_CORE_SOURCE_PULL_H

#include "core/queue/source.h"

extern const mqrt_source mqrt_pull_source;

#endif
