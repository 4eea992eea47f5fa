/* Compressed bodies. */
#ifndef MQRT_CODEC_H
#define MQRT_CODEC_H

#include "base/buf.h"

/* The values are the codec bits of a record's sysFlag, the compressed bit included. */
typedef enum mqrt_codec {
    MQRT_CODEC_NONE = 0,
    MQRT_CODEC_LZ4 = 0x101,
    MQRT_CODEC_ZSTD = 0x201,
    MQRT_CODEC_ZLIB = 0x301,
} mqrt_codec;

enum { MQRT_INFLATED_MAX_BYTES = 64 << 20 };

/* Appends `plain`, compressed. */
void mqrt_codec_compress(mqrt_codec codec, mqrt_str plain, mqrt_buf *out);

/* Appends the plain form of a body stored under `sys_flag`. Returns NULL, or a static sentence
 * that names the cause: an unknown codec, damage, or the limit above. */
const char *mqrt_codec_decompress(int32_t sys_flag, mqrt_str stored, mqrt_buf *out);

/* The content codings of HTTP that can be decoded. */
typedef enum mqrt_coding { MQRT_CODING_GZIP, MQRT_CODING_DEFLATE, MQRT_CODING_ZSTD } mqrt_coding;

/* Appends the plain form of an HTTP body, but stops one byte past `max_bytes`. Returns NULL, or a
 * static sentence as above. */
const char *mqrt_codec_decode(mqrt_coding coding, mqrt_str body, size_t max_bytes, mqrt_buf *out);

#endif
