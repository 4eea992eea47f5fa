/* Cuts a stream of bytes into frames. The tail of a large frame is read straight into the block
 * that holds it for the rest of its life. */
#ifndef MQRT_READER_H
#define MQRT_READER_H

#include "remoting/wire/frame.h"

typedef struct mqrt_reader mqrt_reader;

mqrt_reader *mqrt_reader_new(void);
void mqrt_reader_free(mqrt_reader *reader);

/* Where the next bytes go, and how many fit (at least one). Then say how many came, and take every
 * frame before asking for space again. */
char *mqrt_reader_space(mqrt_reader *reader, size_t *bytes);
void mqrt_reader_filled(mqrt_reader *reader, size_t bytes);

/* The next whole frame, for the caller to free, or NULL. */
mqrt_frame *mqrt_reader_next(mqrt_reader *reader);

/* For bytes that are already in memory: copies from `rest` until a frame is whole, and returns it,
 * or returns NULL with `rest` used up. */
mqrt_frame *mqrt_reader_feed(mqrt_reader *reader, mqrt_str *rest);

/* NULL, or a static sentence on how the stream is damaged. A damaged stream gives no more frames.
 */
const char *mqrt_reader_error(const mqrt_reader *reader);

#endif
