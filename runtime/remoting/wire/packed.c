#include "remoting/wire/packed.h"

#include "remoting/wire/bytes.h"

enum { SYS_FLAG_AT = 36 };

static bool is_whole_batch(mqrt_str body)
{
    mqrt_record part;
    while (mqrt_batch_read(&body, &part))
        if (body.size == 0)
            return true;
    return false;
}

bool mqrt_record_unpack(mqrt_buf *out, const mqrt_record *record, int64_t from)
{
    if (!(record->sys_flag & MQRT_RECORD_INNER_BATCH) || !is_whole_batch(record->body))
        return false;
    mqrt_record part = *record;
    part.sys_flag &= ~(MQRT_RECORD_INNER_BATCH | MQRT_RECORD_NEEDS_UNPACKING);
    for (mqrt_str rest = record->body; part.offset < INT64_MAX && mqrt_batch_read(&rest, &part);
         part.offset++)
        if (part.offset >= from)
            mqrt_record_write(out, &part);
    return true;
}

/* Every reply is checked, so this reads only the size and the flags of each record. */
static bool has_packed_record(mqrt_str body)
{
    for (;;) {
        mqrt_str ahead = body, record = mqrt_take(&body, mqrt_take_be(&ahead, 4));
        if (!mqrt_take(&record, SYS_FLAG_AT).at)
            return false;
        if (mqrt_take_be(&record, 4) & MQRT_RECORD_INNER_BATCH)
            return true;
    }
}

mqrt_frame *mqrt_frame_unpack(mqrt_frame *reply, int64_t from)
{
    if (!has_packed_record(reply->body))
        return reply;
    mqrt_buf body = {0};
    mqrt_str rest = reply->body;
    for (mqrt_record record; mqrt_record_read(&rest, &record);)
        if (!mqrt_record_unpack(&body, &record, from))
            mqrt_buf_add(&body, record.bytes);
    mqrt_buf_add(&body, rest); /* Damaged bytes stay, for the caller to report. */

    /* The unpacked body may be larger than a frame on the wire can be. */
    reply->body = mqrt_buf_str(&body);
    mqrt_frame *unpacked = mqrt_frame_copy(reply);
    mqrt_buf_deinit(&body);
    mqrt_frame_free(reply);
    return unpacked;
}
