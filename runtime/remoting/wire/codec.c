/* Java's frames do not state the plain size, so each codec is run as a stream, into a buffer that
 * grows up to the limit. */
#include "remoting/wire/codec.h"
#include "remoting/wire/bytes.h"
#include "remoting/wire/record.h"

#include <lz4frame.h>
#include <zstd.h>
#include <zstd_errors.h>
#define ZLIB_CONST
#include <zlib.h>

enum { ZLIB_LEVEL = 5 /* As Java. */, FIRST_ROOM_BYTES = 4 << 10 };

/* A lack of memory must not be reported as damage, or a valid message would become a dead letter.
 */
static void check_memory(bool enough)
{
    if (!enough)
        mqrt_out_of_memory();
}

static void compress_zlib(mqrt_str plain, mqrt_buf *out)
{
    uLongf size = compressBound(plain.size);
    Bytef *to = (Bytef *)mqrt_buf_reserve(out, size);
    check_memory(compress2(to, &size, (const Bytef *)plain.at, plain.size, ZLIB_LEVEL) == Z_OK);
    out->size += size;
}

static void compress_lz4(mqrt_str plain, mqrt_buf *out)
{
    /* Java's decoder refuses linked blocks, which are the default. */
    LZ4F_preferences_t options = {.frameInfo.blockMode = LZ4F_blockIndependent};
    size_t room = LZ4F_compressFrameBound(plain.size, &options);
    size_t size =
        LZ4F_compressFrame(mqrt_buf_reserve(out, room), room, plain.at, plain.size, &options);
    check_memory(!LZ4F_isError(size));
    out->size += size;
}

static void compress_zstd(mqrt_str plain, mqrt_buf *out)
{
    size_t room = ZSTD_compressBound(plain.size);
    size_t size =
        ZSTD_compress(mqrt_buf_reserve(out, room), room, plain.at, plain.size, ZSTD_CLEVEL_DEFAULT);
    check_memory(!ZSTD_isError(size));
    out->size += size;
}

void mqrt_codec_compress(mqrt_codec codec, mqrt_str plain, mqrt_buf *out)
{
    if (!plain.at)
        plain = mqrt_str_of("");
    switch (codec) {
    case MQRT_CODEC_NONE:
        mqrt_buf_add(out, plain);
        break;
    case MQRT_CODEC_LZ4:
        compress_lz4(plain, out);
        break;
    case MQRT_CODEC_ZSTD:
        compress_zstd(plain, out);
        break;
    case MQRT_CODEC_ZLIB:
        compress_zlib(plain, out);
        break;
    }
}

typedef enum progress { GOING, ENDED, DAMAGED, NEEDS_DICTIONARY, WINDOW_TOO_LARGE } progress;

/* Takes from `in` and writes at `to`. `bytes` is the room there, and then how much was written. */
typedef progress step_fn(void *stream, mqrt_str *in, char *to, size_t *bytes);

static progress step_zlib(void *stream, mqrt_str *in, char *to, size_t *bytes)
{
    z_stream *z = stream;
    z->next_in = (const Bytef *)in->at;
    z->avail_in = (uInt)in->size;
    z->next_out = (Bytef *)to;
    z->avail_out = (uInt)*bytes;
    int status = inflate(z, Z_NO_FLUSH);
    check_memory(status != Z_MEM_ERROR);
    mqrt_take(in, in->size - z->avail_in);
    *bytes -= z->avail_out;
    if (status == Z_NEED_DICT)
        return NEEDS_DICTIONARY;
    return status == Z_STREAM_END ? ENDED : status == Z_OK ? GOING : DAMAGED;
}

/* A gzip body may be several members in a row. Other bytes after a member are padding. */
static progress step_gzip(void *stream, mqrt_str *in, char *to, size_t *bytes)
{
    progress state = step_zlib(stream, in, to, bytes);
    if (state != ENDED || !mqrt_str_starts(*in, "\x1f"))
        return state;
    inflateReset(stream);
    return GOING;
}

/* An LZ4 or Zstandard body may be several frames in a row. */
static progress step_lz4(void *stream, mqrt_str *in, char *to, size_t *bytes)
{
    size_t taken = in->size;
    size_t wanted = LZ4F_decompress(stream, to, bytes, in->at, &taken, NULL);
    check_memory(strcmp(LZ4F_getErrorName(wanted), "ERROR_allocation_failed") != 0);
    mqrt_take(in, taken);
    return LZ4F_isError(wanted) ? DAMAGED : wanted == 0 && in->size == 0 ? ENDED : GOING;
}

static progress step_zstd(void *stream, mqrt_str *in, char *to, size_t *bytes)
{
    ZSTD_inBuffer input = {in->at, in->size, 0};
    ZSTD_outBuffer output = {to, *bytes, 0};
    size_t wanted = ZSTD_decompressStream(stream, &output, &input);
    check_memory(ZSTD_getErrorCode(wanted) != ZSTD_error_memory_allocation);
    mqrt_take(in, input.pos);
    *bytes = output.pos;
    if (ZSTD_getErrorCode(wanted) == ZSTD_error_frameParameter_windowTooLarge)
        return WINDOW_TOO_LARGE;
    if (ZSTD_getErrorCode(wanted) == ZSTD_error_dictionary_wrong)
        return NEEDS_DICTIONARY;
    return ZSTD_isError(wanted) ? DAMAGED : wanted == 0 && in->size == 0 ? ENDED : GOING;
}

/* One body to decompress. */
typedef struct job {
    mqrt_str in;
    size_t max_bytes;
    mqrt_buf *out;
} job;

/* Stops one byte past the limit, to detect a body that is over the limit. */
static const char *run(step_fn *step, void *stream, job body, const char *damage)
{
    mqrt_buf *out = body.out;
    size_t end = out->size + body.max_bytes + 1;
    mqrt_buf_reserve(out, MQRT_MIN(4 * body.in.size + FIRST_ROOM_BYTES, body.max_bytes));
    for (;;) {
        char *to = mqrt_buf_reserve(out, 1);
        size_t bytes = MQRT_MIN(out->capacity, end) - out->size, unread = body.in.size;
        progress state = step(stream, &body.in, to, &bytes);
        if (state == WINDOW_TOO_LARGE)
            return "the Zstandard body needs a window of more than the limit of 128 MiB";
        if (state == NEEDS_DICTIONARY)
            return "the body is compressed with a dictionary, which mqrt does not have";
        if (state == DAMAGED || (state == GOING && bytes == 0 && body.in.size == unread))
            return damage;
        out->size += bytes;
        if (state == ENDED || out->size == end)
            return NULL;
    }
}

/* zlib's "window bits" also say which header the data has. */
enum { ZLIB_HEADER = MAX_WBITS, NO_HEADER = -MAX_WBITS, GZIP_OR_ZLIB_HEADER = MAX_WBITS + 32 };

static const char *run_zlib(step_fn *step, int header, job body, const char *damage)
{
    z_stream stream = {0};
    check_memory(inflateInit2(&stream, header) == Z_OK);
    const char *error = run(step, &stream, body, damage);
    inflateEnd(&stream);
    return error;
}

static const char *run_lz4(job body)
{
    LZ4F_dctx *stream;
    check_memory(!LZ4F_isError(LZ4F_createDecompressionContext(&stream, LZ4F_VERSION)));
    const char *error = run(step_lz4, stream, body, "the LZ4 body is damaged");
    LZ4F_freeDecompressionContext(stream);
    return error;
}

static const char *run_zstd(job body)
{
    ZSTD_DCtx *stream = ZSTD_createDCtx();
    check_memory(stream);
    const char *error = run(step_zstd, stream, body, "the Zstandard body is damaged");
    ZSTD_freeDCtx(stream);
    return error;
}

static const char *decompress(int32_t sys_flag, job body)
{
    switch (sys_flag & (MQRT_RECORD_CODEC | MQRT_RECORD_COMPRESSED)) {
    case MQRT_RECORD_COMPRESSED: /* Old producers set no codec. */
    case MQRT_CODEC_ZLIB:
        return run_zlib(step_zlib, ZLIB_HEADER, body, "the zlib body is damaged");
    case MQRT_CODEC_LZ4:
        return run_lz4(body);
    case MQRT_CODEC_ZSTD:
        return run_zstd(body);
    default:
        return "the body is compressed with an unknown codec";
    }
}

const char *mqrt_codec_decompress(int32_t sys_flag, mqrt_str stored, mqrt_buf *out)
{
    if (!(sys_flag & MQRT_RECORD_COMPRESSED)) {
        mqrt_buf_add(out, stored);
        return NULL;
    }
    size_t start = out->size;
    const char *error = decompress(
        sys_flag, (job){stored.at ? stored : mqrt_str_of(""), MQRT_INFLATED_MAX_BYTES, out});
    if (out->size - start > MQRT_INFLATED_MAX_BYTES)
        error = "the body inflates to more than the limit of 64 MiB";
    if (error)
        out->size = start;
    return error;
}

/* RFC 1950: the method is 8, and the first two bytes are a multiple of 31. */
static bool has_zlib_header(mqrt_str bytes)
{
    const uint8_t *at = (const uint8_t *)bytes.at;
    return bytes.size >= 2 && (at[0] & 0x0f) == Z_DEFLATED && (at[0] << 8 | at[1]) % 31 == 0;
}

const char *mqrt_codec_decode(mqrt_coding coding, mqrt_str body, size_t max_bytes, mqrt_buf *out)
{
    job decoding = {body, max_bytes, out};
    if (coding == MQRT_CODING_ZSTD)
        return run_zstd(decoding);
    if (coding == MQRT_CODING_GZIP)
        return run_zlib(step_gzip, GZIP_OR_ZLIB_HEADER, decoding,
                        "the gzip body is damaged or cut short");
    /* Some servers leave out the header that "deflate" should have. */
    return run_zlib(step_zlib, has_zlib_header(body) ? ZLIB_HEADER : NO_HEADER, decoding,
                    "the deflate body is damaged or cut short");
}
