/* Watches folders with inotify, and knows which files in them a writer has changed and not yet
 * closed. libuv's watcher does not report a close. Everything here belongs to the loop's thread. */
#ifndef MQRT_WATCH_H
#define MQRT_WATCH_H

#include <stdbool.h>
#include <uv.h>

typedef struct mqrt_watch mqrt_watch;
typedef void mqrt_watch_fn(void *context);

/* `changed` is called after any change in a folder. NULL if the system has no free inotify
 * instance. */
mqrt_watch *mqrt_watch_new(uv_loop_t *loop, mqrt_watch_fn *changed, void *context);

/* Watches these folders in place of any others. One that cannot be watched is skipped. */
void mqrt_watch_set(mqrt_watch *watch, const char *const *folders, size_t count);

/* Whether the file has been written to, while its folder was watched, and not closed since. */
bool mqrt_watch_is_being_written(mqrt_watch *watch, const char *path);

void mqrt_watch_close(mqrt_watch *watch);

#endif
