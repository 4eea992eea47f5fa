/* The command. It finds where it was installed, and leaves the command line to Lua. */
#include "driver/uv/process.h"

#include <fcntl.h>
#include <limits.h>
#include <malloc.h>
#include <stdio.h>
#include <unistd.h>
#include <uv.h>

/* Paths are relative to a folder `levels` above the executable's own. */
typedef struct layout {
    int levels;
    const char *modules;
    bool is_checkout; /* strategies.lua is at the top, and C modules are by the executable. */
} layout;

static const layout LAYOUTS[] = {
    {1, "lua", true},            /* build/mqrt */
    {1, "share/lua/5.4", false}, /* PREFIX/bin/mqrt */
    {2, "lua", true},            /* build/address/mqrt */
};

static void cut_last_part(char *path)
{
    char *slash = strrchr(path, '/');
    if (slash)
        *slash = '\0';
}

static bool try_layout(const layout *place, const char *folder, mqrt_library *library)
{
    char *top = mqrt_strdup(folder);
    for (int i = 0; i < place->levels; i++)
        cut_last_part(top);
    char *probe = mqrt_format("%s/%s/mqrt.lua", top, place->modules);
    bool found = access(probe, R_OK) == 0;
    if (found && place->is_checkout) {
        library->lua_path = mqrt_format("%s/%s/?.lua;%s/?.lua", top, place->modules, top);
        library->c_path = mqrt_format("%s/lib/?.so", folder);
    } else if (found) {
        library->lua_path = mqrt_format("%s/%s/?.lua", top, place->modules);
        library->c_path = mqrt_format("%s/lib/lua/5.4/?.so", top);
    }
    free(probe);
    free(top);
    return found;
}

static bool find_library(mqrt_library *library)
{
    char folder[PATH_MAX] = "";
    size_t size = sizeof folder;
    uv_exepath(folder, &size);
    cut_last_part(folder);
    for (size_t i = 0; i < MQRT_COUNT(LAYOUTS); i++) {
        if (try_layout(&LAYOUTS[i], folder, library))
            return true;
    }
    (void)fprintf(stderr, "mqrt: its Lua library is in neither %s/../share/lua/5.4 nor %s/../lua\n",
                  folder, folder);
    return false;
}

/* Otherwise a socket could take the number of a closed stream, and be sent a script's output. The
 * replacement is read-only, so writing to a closed stdout still fails. */
static void reserve_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0)
            MQRT_CHECK(open("/dev/null", O_RDONLY) == fd);
    }
}

/* Some parents pass a non-blocking pipe, and stdio treats a full one as a failure. */
static void make_output_block(void)
{
    int flags = fcntl(STDOUT_FILENO, F_GETFL);
    if (flags >= 0 && flags & O_NONBLOCK)
        fcntl(STDOUT_FILENO, F_SETFL, flags & ~O_NONBLOCK);
}

/* Megabytes of replies and bodies are allocated and freed. By default, malloc gives their pages to
 * the kernel and faults them in again, which doubles the cost of reading them. */
static void keep_freed_memory(void)
{
    mallopt(M_MMAP_THRESHOLD, 8 << 20);
    mallopt(M_TRIM_THRESHOLD, 16 << 20);
}

int main(int count, char **arguments)
{
    reserve_standard_descriptors();
    make_output_block();
    keep_freed_memory();
    mqrt_library library;
    if (!find_library(&library))
        return 1;
    int code = mqrt_process_run(library, arguments + (count > 0));
    free(library.lua_path);
    free(library.c_path);
    return code;
}
