#include "driver/uv/modules/watch.h"

#include "base/str.h"
#include "base/vec.h"

#include <limits.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    WRITE_BEGAN = IN_CREATE | IN_MODIFY,
    WRITE_ENDED = IN_CLOSE_WRITE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO,
    EVENTS = WRITE_BEGAN | WRITE_ENDED | IN_ATTRIB | IN_DELETE_SELF | IN_MOVE_SELF | IN_EXCL_UNLINK,
    EVENTS_BYTES = 64 << 10,
};

typedef struct unclosed_file {
    int folder; /* Its watch descriptor. */
    char name[NAME_MAX + 1];
    bool modified; /* Otherwise it has only been created. */
} unclosed_file;

struct mqrt_watch {
    uv_poll_t poll; /* Its close frees the watch. */
    int fd;
    mqrt_watch_fn *changed;
    void *context;
    MQRT_VEC(int) folders;
    MQRT_VEC(unclosed_file) unclosed;
};

static unclosed_file *find(const mqrt_watch *watch, int folder, const char *name)
{
    for (size_t i = 0; i < watch->unclosed.count; i++) {
        unclosed_file *file = &watch->unclosed.at[i];
        if (file->folder == folder && strcmp(file->name, name) == 0)
            return file;
    }
    return NULL;
}

/* The last file takes its place. */
static void forget(mqrt_watch *watch, unclosed_file *file)
{
    *file = watch->unclosed.at[--watch->unclosed.count];
}

static void note_file_event(mqrt_watch *watch, const struct inotify_event *event)
{
    unclosed_file *earlier = find(watch, event->wd, event->name);
    if (earlier && event->mask & (WRITE_BEGAN | WRITE_ENDED))
        forget(watch, earlier);
    if (event->mask & WRITE_BEGAN) {
        unclosed_file file = {.folder = event->wd, .modified = event->mask & IN_MODIFY};
        snprintf(file.name, sizeof file.name, "%s", event->name);
        MQRT_PUSH(watch->unclosed, file);
    }
}

/* The folder is no longer watched, or events were dropped: a close may never be reported. */
static void note_lost_events(mqrt_watch *watch, const struct inotify_event *event)
{
    for (size_t i = watch->unclosed.count; i-- > 0;) {
        if (event->mask & IN_Q_OVERFLOW || watch->unclosed.at[i].folder == event->wd)
            forget(watch, &watch->unclosed.at[i]);
    }
}

/* Reads one buffer of events, so that a busy folder cannot hold the loop. */
static void read_events(mqrt_watch *watch)
{
    _Alignas(struct inotify_event) char events[EVENTS_BYTES];
    ssize_t size = read(watch->fd, events, sizeof events);
    for (ssize_t at = 0; at < size;) {
        const struct inotify_event *event = (const void *)(events + at);
        if (event->mask & (IN_IGNORED | IN_Q_OVERFLOW))
            note_lost_events(watch, event);
        else if (event->len && !(event->mask & IN_ISDIR))
            note_file_event(watch, event);
        at += (ssize_t)(sizeof *event + event->len);
    }
    if (size > 0)
        watch->changed(watch->context);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    read_events(MQRT_OWNER(poll, mqrt_watch, poll));
}

mqrt_watch *mqrt_watch_new(uv_loop_t *loop, mqrt_watch_fn *changed, void *context)
{
    int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (fd < 0)
        return NULL;
    mqrt_watch *watch = MQRT_NEW(mqrt_watch);
    *watch = (mqrt_watch){.fd = fd, .changed = changed, .context = context};
    MQRT_CHECK(uv_poll_init(loop, &watch->poll, fd) == 0);
    uv_poll_start(&watch->poll, UV_READABLE, on_readable);
    return watch;
}

/* A folder that is already watched keeps its descriptor. */
static int add_folder(mqrt_watch *watch, const char *path)
{
    int added = inotify_add_watch(watch->fd, path, EVENTS);
    MQRT_EACH (folder, watch->folders) {
        if (folder == added)
            return added;
    }
    if (added >= 0)
        MQRT_PUSH(watch->folders, added);
    return added;
}

void mqrt_watch_set(mqrt_watch *watch, const char *const *folders, size_t count)
{
    __typeof__(watch->folders) earlier = watch->folders;
    watch->folders = (__typeof__(earlier)){0};
    for (size_t i = 0; i < count; i++)
        add_folder(watch, folders[i]);
    MQRT_EACH (old, earlier) {
        bool is_kept = false;
        MQRT_EACH (folder, watch->folders)
            is_kept |= folder == old;
        if (!is_kept)
            inotify_rm_watch(watch->fd, old);
    }
    free(earlier.at);
}

bool mqrt_watch_is_being_written(mqrt_watch *watch, const char *path)
{
    char real[PATH_MAX];
    struct stat status;
    if (!realpath(path, real) || stat(real, &status) != 0)
        return false;
    char *slash = strrchr(real, '/');
    *slash = '\0';
    int folder = add_folder(watch, slash == real ? "/" : real);
    read_events(watch);
    const unclosed_file *file = find(watch, folder, slash + 1);
    /* A file that was created with content is a new link, which nobody will close. */
    return file && (file->modified || status.st_size == 0);
}

static void on_closed(uv_handle_t *poll)
{
    mqrt_watch *watch = MQRT_OWNER(poll, mqrt_watch, poll);
    close(watch->fd);
    free(watch->unclosed.at);
    free(watch->folders.at);
    free(watch);
}

void mqrt_watch_close(mqrt_watch *watch)
{
    uv_close((uv_handle_t *)&watch->poll, on_closed);
}
