/* The tokens of RocketMQ's JSON dialect, for the tree parser and for frame headers, which are read
 * without a tree. Nothing here allocates. Each function first skips white space. */
#ifndef MQRT_SCAN_H
#define MQRT_SCAN_H

#include "remoting/wire/json.h"

typedef struct mqrt_scan {
    const char *at, *end;
    size_t values; /* How many mqrt_scan_value has passed, keys included. */
} mqrt_scan;

typedef struct mqrt_token {
    mqrt_json_type type;
    mqrt_str text; /* As written; a string without its quotes. */
    bool escaped;
} mqrt_token;

/* The next byte, or -1 at the end. */
static inline int mqrt_scan_peek(mqrt_scan *scan)
{
    for (; scan->at < scan->end; scan->at++) {
        int c = (uint8_t)*scan->at;
        if (c > ' ' || (c != ' ' && c != '\n' && c != '\r' && c != '\t'))
            return c;
    }
    return -1;
}

/* Takes `mark` if it comes next. */
static inline bool mqrt_scan_mark(mqrt_scan *scan, char mark)
{
    if (mqrt_scan_peek(scan) != mark)
        return false;
    scan->at++;
    return true;
}

/* Takes a string, number, boolean or null; false if none comes next. */
bool mqrt_scan_scalar(mqrt_scan *scan, mqrt_token *token);

/* Checks and skips a value of at most `depth` levels. */
bool mqrt_scan_value(mqrt_scan *scan, int depth);

/* Writes a token's plain text, which is never longer, and returns its size. `to` may be where the
 * token is. A lone surrogate becomes U+FFFD. */
size_t mqrt_token_unescape(const mqrt_token *token, char *to);

#endif
