/* Tag expressions: "*", or tags joined by "||". Empty means "*". As on a broker, a star with
 * anything beside it, even a space, is only a tag. */
#ifndef MQRT_TAGS_H
#define MQRT_TAGS_H

#include "base/str.h"

bool mqrt_tags_match_all(mqrt_str expression);

/* Takes the next tag, trimmed, from `rest`; false at the end. Empty parts are skipped. */
bool mqrt_tags_next(mqrt_str *rest, mqrt_str *tag);

/* An absent `tag` matches only "*". */
bool mqrt_tags_match(mqrt_str expression, mqrt_str tag);

/* Java's hash of the tag, which is all that a broker compares. */
int32_t mqrt_tag_code(mqrt_str tag);

#endif
