/* Log levels. The driver writes the lines. */
#ifndef MQRT_LOG_H
#define MQRT_LOG_H

typedef enum mqrt_level { MQRT_DEBUG, MQRT_INFO, MQRT_WARN, MQRT_ERROR } mqrt_level;

#endif
