/* A chained hash table. Taking the lock removes the expired entries, so the other functions never
 * see one, and expired entries use none of the limit. */
#include "lualib/shared/store.h"

#include "base/timer.h"
#include "lualib/msgpack/msgpack.h"

#include <pthread.h>
#include <stdatomic.h>

enum { FIRST_BUCKETS = 16 };

typedef struct entry {
    struct entry *next;
    mqrt_shared *store;
    mqrt_timer expiry;
    mqrt_stored value;
    size_t key_size;
    char bytes[]; /* The key, then a packed value. */
} entry;

struct mqrt_shared {
    atomic_size_t references;
    pthread_mutex_t lock;
    entry **buckets;
    size_t bucket_count; /* A power of two. */
    size_t count;
    size_t used_bytes;
    mqrt_timers expiries;
};

static mqrt_str key_of(const entry *held)
{
    return (mqrt_str){held->bytes, held->key_size};
}

static size_t entry_bytes(mqrt_str key, const mqrt_stored *value)
{
    return sizeof(entry) + key.size + (value->kind == MQRT_STORED_PACKED ? value->packed.size : 0);
}

/* The link that points to the entry of `key`, or else the NULL that ends its chain. */
static entry **find(const mqrt_shared *store, mqrt_str key)
{
    entry **link = &store->buckets[mqrt_str_hash(key) & (store->bucket_count - 1)];
    while (*link && !mqrt_str_equal(key_of(*link), key))
        link = &(*link)->next;
    return link;
}

static void rehash(mqrt_shared *store, size_t bucket_count)
{
    entry **old = store->buckets;
    size_t old_count = store->bucket_count;
    store->buckets = mqrt_alloc(bucket_count * sizeof(entry *));
    store->bucket_count = bucket_count;
    for (size_t i = 0; i < old_count; i++) {
        for (entry *moved = old[i], *next; moved; moved = next) {
            next = moved->next;
            moved->next = NULL;
            *find(store, key_of(moved)) = moved;
        }
    }
    free(old);
}

static void drop(mqrt_shared *store, entry **link)
{
    entry *dropped = *link;
    MQRT_CHECK(dropped);
    *link = dropped->next;
    store->count--;
    store->used_bytes -= entry_bytes(key_of(dropped), &dropped->value);
    mqrt_timer_cancel(&store->expiries, &dropped->expiry);
    free(dropped);
}

static void expire(mqrt_timer *timer)
{
    entry *expired = MQRT_OWNER(timer, entry, expiry);
    drop(expired->store, find(expired->store, key_of(expired)));
}

static mqrt_store_status put(mqrt_shared *store, mqrt_str key, const mqrt_stored *value,
                             int64_t expiry)
{
    entry **link = find(store, key);
    size_t freed = *link ? entry_bytes(key, &(*link)->value) : 0;
    size_t needed = value ? entry_bytes(key, value) : 0;
    if (store->used_bytes - freed + needed > MQRT_STORE_MAX_BYTES)
        return MQRT_STORE_FULL;
    if (*link)
        drop(store, link);
    if (!value)
        return MQRT_STORE_OK;

    entry *added = mqrt_alloc(needed);
    *added = (entry){.next = *link, .store = store, .value = *value, .key_size = key.size};
    memcpy(added->bytes, key.at, key.size);
    if (value->kind == MQRT_STORED_PACKED)
        added->value.packed.at =
            memcpy(added->bytes + key.size, value->packed.at, value->packed.size);
    if (expiry != MQRT_NEVER)
        mqrt_timer_set(&store->expiries, &added->expiry, expiry, expire);

    *link = added;
    store->used_bytes += needed;
    if (++store->count > store->bucket_count)
        rehash(store, store->bucket_count * 2);
    return MQRT_STORE_OK;
}

static double real_of(const mqrt_stored *number)
{
    return number->kind == MQRT_STORED_INTEGER ? (double)number->integer : number->real;
}

static mqrt_store_status add(mqrt_stored *total, mqrt_stored *number)
{
    if (total->kind == MQRT_STORED_PACKED)
        return MQRT_STORE_NOT_A_NUMBER;
    if (total->kind == MQRT_STORED_FLOAT || number->kind == MQRT_STORED_FLOAT)
        *number = (mqrt_stored){MQRT_STORED_FLOAT, .real = real_of(total) + real_of(number)};
    else if (__builtin_add_overflow(total->integer, number->integer, &number->integer))
        return MQRT_STORE_OVERFLOW;
    *total = *number;
    return MQRT_STORE_OK;
}

static void pack_value(const entry *held, mqrt_buf *out)
{
    msgpack_packer packer = mqrt_msgpack_packer(out);
    if (!held)
        msgpack_pack_nil(&packer);
    else if (held->value.kind == MQRT_STORED_INTEGER)
        msgpack_pack_int64(&packer, held->value.integer);
    else if (held->value.kind == MQRT_STORED_FLOAT)
        msgpack_pack_double(&packer, held->value.real);
    else
        mqrt_buf_add(out, held->value.packed);
}

static void lock(mqrt_shared *store, int64_t now)
{
    pthread_mutex_lock(&store->lock);
    while (mqrt_timers_fire(&store->expiries, now))
        continue;
}

static void unlock(mqrt_shared *store)
{
    pthread_mutex_unlock(&store->lock);
}

mqrt_shared *mqrt_shared_new(void)
{
    mqrt_shared *store = MQRT_NEW(mqrt_shared);
    atomic_init(&store->references, 1);
    MQRT_CHECK(pthread_mutex_init(&store->lock, NULL) == 0);
    rehash(store, FIRST_BUCKETS);
    return store;
}

void mqrt_store_retain(mqrt_shared *store)
{
    store->references++;
}

void mqrt_shared_free(mqrt_shared *store)
{
    if (!store || --store->references > 0)
        return;
    for (size_t i = 0; i < store->bucket_count; i++)
        while (store->buckets[i])
            drop(store, &store->buckets[i]);
    mqrt_timers_deinit(&store->expiries);
    pthread_mutex_destroy(&store->lock);
    free(store->buckets);
    free(store);
}

void mqrt_store_get(mqrt_shared *store, int64_t now, mqrt_str key, mqrt_buf *out)
{
    lock(store, now);
    pack_value(*find(store, key), out);
    unlock(store);
}

void mqrt_store_dump(mqrt_shared *store, int64_t now, mqrt_buf *out)
{
    msgpack_packer packer = mqrt_msgpack_packer(out);
    lock(store, now);
    msgpack_pack_map(&packer, store->count);
    for (size_t i = 0; i < store->bucket_count; i++) {
        for (const entry *held = store->buckets[i]; held; held = held->next) {
            msgpack_pack_bin_with_body(&packer, held->bytes, held->key_size);
            pack_value(held, out);
        }
    }
    unlock(store);
}

mqrt_store_status mqrt_store_set(mqrt_shared *store, int64_t now, mqrt_str key,
                                 const mqrt_stored *value, int64_t expiry)
{
    lock(store, now);
    mqrt_store_status status = put(store, key, value, expiry);
    unlock(store);
    return status;
}

mqrt_store_status mqrt_store_add(mqrt_shared *store, int64_t now, mqrt_str key, mqrt_stored *number,
                                 int64_t expiry)
{
    lock(store, now);
    entry *held = *find(store, key);
    mqrt_store_status status = held ? add(&held->value, number) : put(store, key, number, expiry);
    unlock(store);
    return status;
}
