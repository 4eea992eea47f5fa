/* RocketMQ's JSON. Text that parses must give the same text after it is written and parsed again.
 * Any bytes can be written as a string. */
#include "fuzz.h"
#include "remoting/wire/queue.h"

static void write_value(mqrt_buf *out, const mqrt_json *value)
{
    MQRT_CHECK(value->text[value->size] == '\0');
    mqrt_queue queue;
    if (mqrt_queue_read(value, &queue))
        MQRT_CHECK(mqrt_queue_compare(&queue, &queue) == 0);
    if (value->type == MQRT_JSON_STRING) {
        mqrt_json_write(out, "%S", (mqrt_str){value->text, value->size});
    } else if (value->type == MQRT_JSON_ARRAY || value->type == MQRT_JSON_OBJECT) {
        bool object = value->type == MQRT_JSON_OBJECT;
        mqrt_json_write(out, object ? "{" : "[");
        MQRT_JSON_EACH (member, value) {
            MQRT_CHECK(object == (member->key != NULL));
            mqrt_json_write(out, "%,");
            if (object) {
                write_value(out, member->key);
                mqrt_json_write(out, ":");
            }
            write_value(out, member);
        }
        mqrt_json_write(out, object ? "}" : "]");
    } else {
        mqrt_buf_add_text(out, value->text);
    }
}

static bool rewrite(mqrt_str text, mqrt_buf *out)
{
    mqrt_json *root = mqrt_json_parse(text);
    if (!root)
        return false;
    write_value(out, root);
    mqrt_json_free(root);
    return true;
}

static void check_as_string(mqrt_str bytes)
{
    mqrt_buf quoted = {0};
    mqrt_json_write(&quoted, "%S", bytes);
    mqrt_json *string = mqrt_json_parse(mqrt_buf_str(&quoted));
    MQRT_CHECK(string && fuzz_is_utf8(mqrt_buf_str(&quoted)));
    MQRT_CHECK(mqrt_str_equal(bytes, (mqrt_str){string->text, string->size}) ==
               fuzz_is_utf8(bytes));
    mqrt_json_free(string);
    mqrt_buf_deinit(&quoted);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    mqrt_buf once = {0}, twice = {0};
    if (rewrite(fuzz_input(data, size), &once)) {
        MQRT_CHECK(rewrite(mqrt_buf_str(&once), &twice));
        MQRT_CHECK(mqrt_str_equal(mqrt_buf_str(&once), mqrt_buf_str(&twice)));
    }
    mqrt_buf_deinit(&once);
    mqrt_buf_deinit(&twice);
    check_as_string(fuzz_input(data, size));
    return 0;
}
