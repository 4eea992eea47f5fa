#include "remoting/wire/record.h"
#include "remoting/wire/bytes.h"

#include <zlib.h>

/* In version 2, the topic's length has two bytes. */
#define MAGIC_V1 0xDAA320A7U
#define MAGIC_V2 0xDAA320ABU

enum { V1_TOPIC_MAX_BYTES = 127, IPV4_HOST_BYTES = 8, CHECKSUM_AT = 8, HEAD_BYTES = 48 };

/* The record that starts `rest`, whose size counts itself; absent if it is not all there. */
static mqrt_str take_whole(mqrt_str *rest)
{
    mqrt_str ahead = *rest;
    return mqrt_take(rest, mqrt_take_be(&ahead, 4));
}

static mqrt_str take_host(mqrt_str *rest, bool ipv6)
{
    return mqrt_take(rest, ipv6 ? MQRT_HOST_MAX_BYTES : IPV4_HOST_BYTES);
}

/* The fields up to the first host. Once they are known to be there, they need no check each. */
static uint64_t read_head(mqrt_str head, mqrt_record *record)
{
    mqrt_take(&head, 4);
    uint64_t magic = mqrt_take_be(&head, 4);
    mqrt_take(&head, 4); /* The checksum. */
    record->queue_id = (int32_t)mqrt_take_be(&head, 4);
    record->user_flag = (int32_t)mqrt_take_be(&head, 4);
    record->offset = (int64_t)mqrt_take_be(&head, 8);
    record->log_offset = (int64_t)mqrt_take_be(&head, 8);
    record->sys_flag = (int32_t)mqrt_take_be(&head, 4);
    record->born_ms = (int64_t)mqrt_take_be(&head, 8);
    return magic;
}

bool mqrt_record_read(mqrt_str *rest, mqrt_record *record)
{
    mqrt_str after = *rest, in = take_whole(&after);
    record->bytes = in;
    if (!mqrt_take(&in, HEAD_BYTES).at)
        return false;
    uint64_t magic = read_head((mqrt_str){record->bytes.at, HEAD_BYTES}, record);
    record->born_host = take_host(&in, record->sys_flag & MQRT_RECORD_BORN_IPV6);
    record->stored_ms = (int64_t)mqrt_take_be(&in, 8);
    record->store_host = take_host(&in, record->sys_flag & MQRT_RECORD_STORE_IPV6);
    record->retries = (int32_t)mqrt_take_be(&in, 4);
    mqrt_take(&in, 8); /* The offset of a prepared transaction. */
    record->body = mqrt_take_sized(&in, 4);
    record->topic = mqrt_take_sized(&in, magic == MAGIC_V2 ? 2 : 1);
    record->properties = mqrt_take_sized(&in, 2);
    if (!in.at || (magic != MAGIC_V1 && magic != MAGIC_V2))
        return false;
    *rest = after;
    return true;
}

static uint32_t checksum(mqrt_str body)
{
    return crc32_z(0, (const Bytef *)body.at, body.size) & INT32_MAX;
}

bool mqrt_record_is_intact(const mqrt_record *record)
{
    mqrt_str in = record->bytes;
    mqrt_take(&in, CHECKSUM_AT);
    return mqrt_take_be(&in, 4) == checksum(record->body);
}

static void write_sized(mqrt_buf *out, mqrt_str bytes, size_t length_bytes)
{
    MQRT_CHECK(bytes.size >> (8 * length_bytes) == 0);
    mqrt_buf_add_be(out, bytes.size, length_bytes);
    mqrt_buf_add(out, bytes);
}

/* An absent host is 0.0.0.0:0. */
static void write_host(mqrt_buf *out, mqrt_str host)
{
    MQRT_CHECK(host.size == 0 || host.size == IPV4_HOST_BYTES || host.size == MQRT_HOST_MAX_BYTES);
    if (host.size == 0)
        mqrt_buf_add_be(out, 0, IPV4_HOST_BYTES);
    mqrt_buf_add(out, host);
}

static uint32_t sys_flag_of(const mqrt_record *record)
{
    uint32_t flag =
        (uint32_t)(record->sys_flag & ~(MQRT_RECORD_BORN_IPV6 | MQRT_RECORD_STORE_IPV6));
    if (record->born_host.size == MQRT_HOST_MAX_BYTES)
        flag |= MQRT_RECORD_BORN_IPV6;
    if (record->store_host.size == MQRT_HOST_MAX_BYTES)
        flag |= MQRT_RECORD_STORE_IPV6;
    return flag;
}

void mqrt_record_write(mqrt_buf *out, const mqrt_record *record)
{
    size_t start = out->size;
    bool v2 = record->topic.size > V1_TOPIC_MAX_BYTES;
    mqrt_buf_add_be(out, 0, 4);
    mqrt_buf_add_be(out, v2 ? MAGIC_V2 : MAGIC_V1, 4);
    mqrt_buf_add_be(out, checksum(record->body), 4);
    mqrt_buf_add_be(out, (uint64_t)record->queue_id, 4);
    mqrt_buf_add_be(out, (uint64_t)record->user_flag, 4);
    mqrt_buf_add_be(out, (uint64_t)record->offset, 8);
    mqrt_buf_add_be(out, (uint64_t)record->log_offset, 8);
    mqrt_buf_add_be(out, sys_flag_of(record), 4);
    mqrt_buf_add_be(out, (uint64_t)record->born_ms, 8);
    write_host(out, record->born_host);
    mqrt_buf_add_be(out, (uint64_t)record->stored_ms, 8);
    write_host(out, record->store_host);
    mqrt_buf_add_be(out, (uint64_t)record->retries, 4);
    mqrt_buf_add_be(out, 0, 8);
    write_sized(out, record->body, 4);
    write_sized(out, record->topic, v2 ? 2 : 1);
    write_sized(out, record->properties, 2);
    mqrt_put_be(out->at + start, out->size - start, 4);
}

bool mqrt_batch_read(mqrt_str *rest, mqrt_record *record)
{
    mqrt_str after = *rest, in = take_whole(&after);
    record->bytes = in;
    mqrt_take(&in, 12); /* The size, and an unused magic number and checksum. */
    record->user_flag = (int32_t)mqrt_take_be(&in, 4);
    record->body = mqrt_take_sized(&in, 4);
    record->properties = mqrt_take_sized(&in, 2);
    if (in.at)
        *rest = after;
    return in.at;
}

void mqrt_batch_write(mqrt_buf *out, const mqrt_record *record)
{
    size_t start = out->size;
    mqrt_buf_add_be(out, 0, 4);
    mqrt_buf_add_be(out, 0, 8);
    mqrt_buf_add_be(out, (uint64_t)record->user_flag, 4);
    write_sized(out, record->body, 4);
    write_sized(out, record->properties, 2);
    mqrt_put_be(out->at + start, out->size - start, 4);
}

static void write_hex(mqrt_buf *out, mqrt_str bytes)
{
    static const char digits[] = "0123456789ABCDEF";
    char *to = mqrt_buf_reserve(out, 2 * bytes.size);
    for (size_t i = 0; i < bytes.size; i++) {
        *to++ = digits[(uint8_t)bytes.at[i] >> 4];
        *to++ = digits[bytes.at[i] & 15];
    }
    out->size += 2 * bytes.size;
}

void mqrt_record_offset_id(mqrt_buf *out, const mqrt_record *record)
{
    char offset[8];
    mqrt_put_be(offset, (uint64_t)record->log_offset, sizeof offset);
    write_hex(out, record->store_host);
    write_hex(out, (mqrt_str){offset, sizeof offset});
}

void mqrt_record_id(mqrt_buf *out, const mqrt_record *record)
{
    mqrt_str id = mqrt_properties_get(record->properties, "UNIQ_KEY");
    if (!id.at)
        id = mqrt_properties_get(record->properties, "ORIGIN_MESSAGE_ID");
    if (id.at)
        mqrt_buf_add(out, id);
    else
        mqrt_record_offset_id(out, record);
}
