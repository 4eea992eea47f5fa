/* SQL92 filters, as a broker reads them. 4.x lacks CONTAINS, STARTSWITH and ENDSWITH. */
#ifndef MQRT_SQL_H
#define MQRT_SQL_H

#include "base/str.h"

/* Whether a broker accepts the expression. It silently stops reading at the first token
 * that cannot continue it: `city LIKE 'O%'` passes as `city`, which matches nothing. `ignored`,
 * unless NULL, is set to the text from there on. */
bool mqrt_sql_check(mqrt_str expression, bool version_4, mqrt_str *ignored);

/* An invalid expression matches nothing. */
bool mqrt_sql_matches(mqrt_str expression, bool version_4, mqrt_str properties);

#endif
