/* Each frame is one block: the struct, then its bytes. Small frames arrive many to a read, in a
 * staging area, and are copied out. A large one is read in place, along with the next frame's
 * length, so that a run of large frames costs one read each and no copy. */
#include "remoting/wire/reader.h"
#include "remoting/wire/bytes.h"
#include "remoting/wire/header.h"

#include <stdlib.h>

enum { LENGTH_BYTES = 4, STAGING_BYTES = 8 << 10 };

struct mqrt_reader {
    char length[LENGTH_BYTES];
    mqrt_frame *frame; /* NULL until its length is known. */
    size_t size;       /* Of its bytes. */
    size_t filled;     /* Of `length`, and then of the frame. */
    char *staging;     /* Made when first needed. */
    mqrt_str staged;   /* The bytes there that have not been read. */
    const char *error;
};

mqrt_reader *mqrt_reader_new(void)
{
    return MQRT_NEW(mqrt_reader);
}

void mqrt_reader_free(mqrt_reader *reader)
{
    if (!reader)
        return;
    free(reader->frame);
    free(reader->staging);
    free(reader);
}

static char *bytes_of(mqrt_frame *frame)
{
    return (char *)(frame + 1);
}

static bool reads_in_place(const mqrt_reader *reader)
{
    return reader->frame && reader->size - reader->filled >= STAGING_BYTES;
}

char *mqrt_reader_space(mqrt_reader *reader, size_t *bytes)
{
    MQRT_CHECK(reader->staged.size == 0 || reader->error);
    if (!reader->staging)
        reader->staging = mqrt_realloc(NULL, STAGING_BYTES);
    if (!reads_in_place(reader)) {
        *bytes = STAGING_BYTES;
        return reader->staging;
    }
    *bytes = reader->size - reader->filled + LENGTH_BYTES;
    return bytes_of(reader->frame) + reader->filled;
}

void mqrt_reader_filled(mqrt_reader *reader, size_t bytes)
{
    if (reads_in_place(reader)) {
        size_t own = MQRT_MIN(bytes, reader->size - reader->filled);
        reader->filled += own;
        bytes -= own;
        memcpy(reader->staging, bytes_of(reader->frame) + reader->filled, bytes);
    }
    reader->staged = (mqrt_str){reader->staging, bytes};
}

/* Copies from `rest` towards `size` bytes at `to`, and says whether they are all there. */
static bool fill(mqrt_reader *reader, char *to, size_t size, mqrt_str *rest)
{
    size_t bytes = MQRT_MIN(size - reader->filled, rest->size);
    if (bytes > 0) {
        memcpy(to + reader->filled, rest->at, bytes);
        mqrt_take(rest, bytes);
    }
    reader->filled += bytes;
    if (reader->filled < size)
        return false;
    reader->filled = 0;
    return true;
}

static void start_frame(mqrt_reader *reader)
{
    reader->size = mqrt_take_be(&(mqrt_str){reader->length, LENGTH_BYTES}, LENGTH_BYTES);
    if (reader->size > MQRT_FRAME_MAX_BYTES)
        reader->error = "a frame is over the limit of 16 MiB, or this is not RocketMQ's protocol";
    else if (reader->size < 4)
        reader->error = "a frame is too short to have a header";
    else
        reader->frame = mqrt_realloc(NULL, sizeof(mqrt_frame) + reader->size + LENGTH_BYTES);
}

static mqrt_frame *finish_frame(mqrt_reader *reader)
{
    mqrt_frame *frame = reader->frame;
    reader->frame = NULL;
    reader->error = mqrt_header_read(frame, bytes_of(frame), reader->size);
    if (!reader->error)
        return frame;
    free(frame);
    return NULL;
}

mqrt_frame *mqrt_reader_feed(mqrt_reader *reader, mqrt_str *rest)
{
    mqrt_frame *frame = NULL;
    if (!reader->error && !reader->frame && fill(reader, reader->length, LENGTH_BYTES, rest))
        start_frame(reader);
    if (reader->frame && fill(reader, bytes_of(reader->frame), reader->size, rest))
        frame = finish_frame(reader);
    if (reader->error)
        mqrt_take(rest, rest->size);
    return frame;
}

mqrt_frame *mqrt_reader_next(mqrt_reader *reader)
{
    return mqrt_reader_feed(reader, &reader->staged);
}

const char *mqrt_reader_error(const mqrt_reader *reader)
{
    return reader->error;
}

mqrt_frame *mqrt_frame_decode(mqrt_str bytes, const char **error)
{
    mqrt_reader reader = {0};
    mqrt_frame *frame = mqrt_reader_feed(&reader, &bytes);
    if (frame && bytes.size == 0)
        return frame;
    if (!reader.error)
        reader.error = frame ? "other bytes follow the frame" : "the frame is cut short";
    if (error)
        *error = reader.error;
    free(frame);
    free(reader.frame);
    return NULL;
}
