/* A batch-queue topic stores a producer's batch as one packed record, with MQRT_RECORD_INNER_BATCH.
 * Its messages have the offsets that follow from the record's own. */
#ifndef MQRT_PACKED_H
#define MQRT_PACKED_H

#include "remoting/wire/frame.h"
#include "remoting/wire/record.h"

/* Appends the messages of `record`, from offset `from` on, as ordinary records. Returns false, and
 * appends nothing, if the record is not packed or its body is damaged. */
bool mqrt_record_unpack(mqrt_buf *out, const mqrt_record *record, int64_t from);

/* Takes the reply to a pull from offset `from`, and returns it with its records unpacked. */
mqrt_frame *mqrt_frame_unpack(mqrt_frame *reply, int64_t from);

#endif
