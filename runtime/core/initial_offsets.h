/* Finds out whether a group is new to a topic, and if so gives every queue its first offset.
 *
 * A group is new only if every master says that it stores no offset. Then the starts of all queues,
 * ours or not, are computed; the masters are asked again; and if the group is still new, they are
 * all committed. From then on a queue with no offset is known to be younger than the group, so
 * "last" skips history without skipping what is sent to queues that are added later. */
#ifndef MQRT_INITIAL_OFFSETS_H
#define MQRT_INITIAL_OFFSETS_H

#include "core/state.h"

/* Begins one unless one is under way. It ends in mqrt_starter_take_initial_offset for each of the
 * queues. */
void mqrt_initial_offsets_request(mqrt_subscribed_topic *subscription);
void mqrt_initial_offsets_cancel(mqrt_subscribed_topic *subscription);

#endif
