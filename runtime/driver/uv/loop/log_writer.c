/* One thread at a time writes all the lines that wait, without the lock. A script does that itself,
 * which saves a thread switch. Every other caller leaves it to the writer's thread. */
#include "driver/uv/loop/log_writer.h"

#include "host/log.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

enum { WAITING_MAX_BYTES = 1 << 20, SHORT_WAIT_MS = 100, FLUSH_MS = 2000 };

struct mqrt_log_writer {
    mqrt_host *host;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t has_work, has_written;
    mqrt_buf waiting;
    uint64_t begun, ended; /* Writes. They differ during a write. */
    size_t dropped;
    bool behind; /* A short wait timed out, so there are no more until all lines are written. */
    bool closing;
};

/* Not through stdio, whose lock a script may be holding. A failed write cannot be logged. */
static void write_whole(mqrt_str bytes)
{
    while (bytes.size) {
        ssize_t written = write(STDERR_FILENO, bytes.at, bytes.size);
        if (written > 0)
            bytes = (mqrt_str){bytes.at + written, bytes.size - (size_t)written};
        else if (written < 0 && errno == EAGAIN)
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        else if (written == 0 || errno != EINTR)
            return;
    }
}

static bool is_writing(const mqrt_log_writer *writer)
{
    return writer->begun != writer->ended;
}

/* Called with the lock, which it releases during the write. */
static void write_waiting(mqrt_log_writer *writer)
{
    mqrt_buf lines = mqrt_buf_take(&writer->waiting);
    writer->begun++;
    pthread_mutex_unlock(&writer->lock);
    write_whole(mqrt_buf_str(&lines));
    mqrt_buf_deinit(&lines);
    pthread_mutex_lock(&writer->lock);
    writer->ended++;
    pthread_cond_broadcast(&writer->has_written);
    if (writer->waiting.size || writer->dropped)
        pthread_cond_signal(&writer->has_work);
    else
        writer->behind = false;
}

/* Called with the lock, which it releases during the write. */
static void report_dropped(mqrt_log_writer *writer)
{
    size_t count = writer->dropped;
    pthread_mutex_unlock(&writer->lock);
    char *text = mqrt_format("%zu lines of the log were dropped, because standard error was not "
                             "being read and the limit of 1 MiB was waiting",
                             count);
    mqrt_host_log(writer->host, MQRT_ERROR, mqrt_str_of(text));
    free(text);
    pthread_mutex_lock(&writer->lock);
    writer->dropped -= count;
}

static void *run_thread(void *argument)
{
    mqrt_log_writer *writer = argument;
    pthread_mutex_lock(&writer->lock);
    while (!writer->closing) {
        if (writer->waiting.size && !is_writing(writer))
            write_waiting(writer);
        else if (writer->dropped && !writer->waiting.size)
            report_dropped(writer);
        else
            pthread_cond_wait(&writer->has_work, &writer->lock);
    }
    pthread_mutex_unlock(&writer->lock);
    return NULL;
}

mqrt_log_writer *mqrt_log_writer_new(mqrt_host *host, const char **error)
{
    mqrt_log_writer *writer = MQRT_NEW(mqrt_log_writer);
    writer->host = host;
    pthread_condattr_t steady;
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(&writer->has_written, &steady);
    pthread_condattr_destroy(&steady);
    pthread_cond_init(&writer->has_work, NULL);
    pthread_mutex_init(&writer->lock, NULL);
    int status = pthread_create(&writer->thread, NULL, run_thread, writer);
    if (status == 0)
        return writer;
    *error = strerror(status);
    free(writer);
    return NULL;
}

/* Locked. Waits for the lines that there are now; false if the time ran out. */
static bool await_written(mqrt_log_writer *writer, int64_t wait_ms)
{
    int64_t until_us = writer->host->driver->clock(writer->host).steady_us + wait_ms * 1000;
    const struct timespec until = {until_us / 1000000, until_us % 1000000 * 1000};
    uint64_t last = writer->begun + (writer->waiting.size > 0);
    int status = 0;
    while (writer->ended < last && status == 0)
        status = pthread_cond_timedwait(&writer->has_written, &writer->lock, &until);
    return writer->ended >= last;
}

void mqrt_log_writer_write(mqrt_log_writer *writer, mqrt_str line, mqrt_log_wait wait)
{
    pthread_mutex_lock(&writer->lock);
    if (wait == MQRT_FULL_WAIT) {
        while (is_writing(writer))
            pthread_cond_wait(&writer->has_written, &writer->lock);
        mqrt_buf_add(&writer->waiting, line);
        write_waiting(writer);
    } else if (writer->waiting.size >= WAITING_MAX_BYTES) {
        writer->dropped++;
    } else {
        mqrt_buf_add(&writer->waiting, line);
        pthread_cond_signal(&writer->has_work);
        if (wait == MQRT_SHORT_WAIT && !writer->behind)
            writer->behind = !await_written(writer, SHORT_WAIT_MS);
    }
    pthread_mutex_unlock(&writer->lock);
}

bool mqrt_log_writer_flush(mqrt_log_writer *writer)
{
    pthread_mutex_lock(&writer->lock);
    bool written = await_written(writer, FLUSH_MS);
    pthread_mutex_unlock(&writer->lock);
    return written;
}

void mqrt_log_writer_free(mqrt_log_writer *writer)
{
    pthread_mutex_lock(&writer->lock);
    writer->closing = true;
    pthread_cond_signal(&writer->has_work);
    pthread_mutex_unlock(&writer->lock);
    pthread_join(writer->thread, NULL);
    pthread_cond_destroy(&writer->has_work);
    pthread_cond_destroy(&writer->has_written);
    pthread_mutex_destroy(&writer->lock);
    mqrt_buf_deinit(&writer->waiting);
    free(writer);
}
