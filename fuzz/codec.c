/* The input is two bytes of sysFlag, then a stored body. Decompression must stay within the limit
 * or leave the buffer unchanged. Used as a plain body, it must be the same after compression and
 * decompression. */
#include "remoting/wire/codec.h"
#include "fuzz.h"
#include "remoting/wire/bytes.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    mqrt_str body = fuzz_input(data, size);
    int32_t flag = (int32_t)mqrt_take_be(&body, 2);
    mqrt_buf plain = {0}, stored = {0};
    mqrt_buf_add_char(&plain, '>');
    const char *error = mqrt_codec_decompress(flag, body, &plain);
    MQRT_CHECK(plain.at[0] == '>' && plain.size <= (error ? 1 : 1 + MQRT_INFLATED_MAX_BYTES));

    if (flag == MQRT_CODEC_ZLIB || flag == MQRT_CODEC_LZ4 || flag == MQRT_CODEC_ZSTD) {
        plain.size = 0;
        mqrt_codec_compress((mqrt_codec)flag, body, &stored);
        MQRT_CHECK(!mqrt_codec_decompress(flag, mqrt_buf_str(&stored), &plain));
        MQRT_CHECK(mqrt_str_equal(mqrt_buf_str(&plain), body));
    }
    mqrt_buf_deinit(&plain);
    mqrt_buf_deinit(&stored);
    return 0;
}
