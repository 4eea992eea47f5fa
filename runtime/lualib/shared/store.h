/* The inside of a mqrt_shared: a bounded table of values that expire. It calls no Lua, so nothing
 * can raise while its lock is held. Times are steady microseconds. */
#ifndef MQRT_LIB_STORE_H
#define MQRT_LIB_STORE_H

#include "base/buf.h"
#include "lualib/shared/shared.h"

/* Counts keys, values and the bookkeeping of each entry. */
enum { MQRT_STORE_MAX_BYTES = 64 << 20 };

/* Numbers are kept as they are, so that they can be added to. Anything else is msgpack. */
typedef struct mqrt_stored {
    enum { MQRT_STORED_INTEGER, MQRT_STORED_FLOAT, MQRT_STORED_PACKED } kind;
    union {
        int64_t integer;
        double real;
        mqrt_str packed;
    };
} mqrt_stored;

/* After a failure the store is as it was. */
typedef enum mqrt_store_status {
    MQRT_STORE_OK,
    MQRT_STORE_FULL,
    MQRT_STORE_NOT_A_NUMBER,
    MQRT_STORE_OVERFLOW,
} mqrt_store_status;

/* Takes one more reference, for mqrt_shared_free to release. */
void mqrt_store_retain(mqrt_shared *store);

/* Append msgpack: the value of `key` or nil, and a map of everything. */
void mqrt_store_get(mqrt_shared *store, int64_t now, mqrt_str key, mqrt_buf *out);
void mqrt_store_dump(mqrt_shared *store, int64_t now, mqrt_buf *out);

/* Copies `value`, to be kept until `expiry`, which may be MQRT_NEVER. NULL removes the key. */
mqrt_store_status mqrt_store_set(mqrt_shared *store, int64_t now, mqrt_str key,
                                 const mqrt_stored *value, int64_t expiry);

/* Adds `number` to the value of `key`, and sets `number` to the sum. `expiry` applies only to a new
 * key. */
mqrt_store_status mqrt_store_add(mqrt_shared *store, int64_t now, mqrt_str key, mqrt_stored *number,
                                 int64_t expiry);

#endif
