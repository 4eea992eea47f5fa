/* The input is read as stored records, as a batch, and as properties. What is read must be the same
 * after it is written and read again. */
#include "remoting/wire/record.h"
#include "fuzz.h"

#include <stdlib.h>

static void check_properties(mqrt_str properties)
{
    mqrt_str rest = properties, name, value;
    if (!mqrt_properties_next(&rest, &name, &value))
        return;
    char *first = mqrt_str_dup(name);
    if (strlen(first) == name.size)
        MQRT_CHECK(mqrt_str_equal(mqrt_properties_get(properties, first), value));
    free(first);
    while (mqrt_properties_next(&rest, &name, &value))
        MQRT_CHECK(name.size > 0 && value.size > 0 && !memchr(value.at, 2, value.size));
}

static void check_host(mqrt_str host)
{
    mqrt_buf text = {0};
    char bytes[MQRT_HOST_MAX_BYTES];
    mqrt_host_format(&text, host);
    bool real_port = host.at[host.size - 4] == 0 && host.at[host.size - 3] == 0;
    MQRT_CHECK(mqrt_str_equal(mqrt_host_parse(mqrt_buf_str(&text), bytes), host) == real_port);
    mqrt_buf_deinit(&text);
}

static void check_content(const mqrt_record *a, const mqrt_record *b)
{
    MQRT_CHECK(a->user_flag == b->user_flag && mqrt_str_equal(a->body, b->body));
    MQRT_CHECK(mqrt_str_equal(a->properties, b->properties));
    check_properties(a->properties);
}

static void check_record(const mqrt_record *record)
{
    mqrt_buf out = {0};
    mqrt_record again;
    mqrt_record_write(&out, record);
    mqrt_str rest = mqrt_buf_str(&out);
    MQRT_CHECK(mqrt_record_read(&rest, &again) && rest.size == 0 && mqrt_record_is_intact(&again));
    MQRT_CHECK(again.offset == record->offset && again.sys_flag == record->sys_flag);
    MQRT_CHECK(mqrt_str_equal(again.topic, record->topic));
    check_content(record, &again);
    check_host(record->born_host);
    check_host(record->store_host);
    mqrt_record_id(&out, record);
    mqrt_buf_deinit(&out);
}

static void check_batch_record(const mqrt_record *record)
{
    mqrt_buf out = {0};
    mqrt_record again;
    mqrt_batch_write(&out, record);
    mqrt_str rest = mqrt_buf_str(&out);
    MQRT_CHECK(mqrt_batch_read(&rest, &again) && rest.size == 0);
    check_content(record, &again);
    mqrt_buf_deinit(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    mqrt_record record;
    for (mqrt_str rest = fuzz_input(data, size); mqrt_record_read(&rest, &record);)
        check_record(&record);
    for (mqrt_str rest = fuzz_input(data, size); mqrt_batch_read(&rest, &record);)
        check_batch_record(&record);
    check_properties(fuzz_input(data, size));
    mqrt_host_parse(fuzz_input(data, size), (char[MQRT_HOST_MAX_BYTES]){0});
    return 0;
}
