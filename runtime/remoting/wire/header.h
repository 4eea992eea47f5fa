/* What the reader and the encoder share. */
#ifndef MQRT_HEADER_H
#define MQRT_HEADER_H

#include "remoting/wire/frame.h"

enum { MQRT_HEADER_JSON = 0, MQRT_HEADER_BINARY = 1 };

/* Fills in `frame` from the `size` bytes that follow a frame's length. It borrows from them, and
 * unescapes them in place. Returns NULL, or a static sentence. */
const char *mqrt_header_read(mqrt_frame *frame, char *bytes, size_t size);

#endif
