/* One thread at a time writes all the lines that wait, without the lock. A script does that itself,
 * which spares it a switch of threads; everybody else leaves it to the scribe. */
#include "driver/uv/journal.h"

#include "host/log.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

enum { WAITING_MAX_BYTES = 1 << 20, SHORT_WAIT_MS = 100, FLUSH_MS = 2000 };

struct mqrt_journal {
    mqrt_host *host;
    pthread_t scribe;
    pthread_mutex_t lock;
    pthread_cond_t has_work, has_written;
    mqrt_buf waiting;
    uint64_t begun, ended; /* Writes. They differ while one is under way. */
    size_t dropped;
    bool behind; /* A short wait was in vain, so nobody tries another until all is written. */
    bool closing;
};

/* Not through stdio, whose lock a script may be holding. A log that fails has nowhere to say so. */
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

static bool is_writing(const mqrt_journal *journal)
{
    return journal->begun != journal->ended;
}

/* Locked, and lets go meanwhile. */
static void write_waiting(mqrt_journal *journal)
{
    mqrt_buf lines = mqrt_buf_take(&journal->waiting);
    journal->begun++;
    pthread_mutex_unlock(&journal->lock);
    write_whole(mqrt_buf_str(&lines));
    mqrt_buf_deinit(&lines);
    pthread_mutex_lock(&journal->lock);
    journal->ended++;
    pthread_cond_broadcast(&journal->has_written);
    if (journal->waiting.size || journal->dropped)
        pthread_cond_signal(&journal->has_work);
    else
        journal->behind = false;
}

/* Locked, and lets go meanwhile. */
static void report_dropped(mqrt_journal *journal)
{
    size_t count = journal->dropped;
    pthread_mutex_unlock(&journal->lock);
    char *text = mqrt_format("%zu lines of the log were dropped, since standard error was not "
                             "being read and the limit of 1 MiB was waiting",
                             count);
    mqrt_host_log(journal->host, MQRT_ERROR, mqrt_str_of(text));
    free(text);
    pthread_mutex_lock(&journal->lock);
    journal->dropped -= count;
}

static void *run_scribe(void *argument)
{
    mqrt_journal *journal = argument;
    pthread_mutex_lock(&journal->lock);
    while (!journal->closing) {
        if (journal->waiting.size && !is_writing(journal))
            write_waiting(journal);
        else if (journal->dropped && !journal->waiting.size)
            report_dropped(journal);
        else
            pthread_cond_wait(&journal->has_work, &journal->lock);
    }
    pthread_mutex_unlock(&journal->lock);
    return NULL;
}

mqrt_journal *mqrt_journal_new(mqrt_host *host, const char **error)
{
    mqrt_journal *journal = MQRT_NEW(mqrt_journal);
    journal->host = host;
    pthread_condattr_t steady;
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(&journal->has_written, &steady);
    pthread_condattr_destroy(&steady);
    pthread_cond_init(&journal->has_work, NULL);
    pthread_mutex_init(&journal->lock, NULL);
    int status = pthread_create(&journal->scribe, NULL, run_scribe, journal);
    if (status == 0)
        return journal;
    *error = strerror(status);
    free(journal);
    return NULL;
}

/* Locked. Waits for the lines that there are now; false if the time ran out. */
static bool await_written(mqrt_journal *journal, int64_t patience_ms)
{
    int64_t until_us = journal->host->driver->clock(journal->host).steady_us + patience_ms * 1000;
    const struct timespec until = {until_us / 1000000, until_us % 1000000 * 1000};
    uint64_t last = journal->begun + (journal->waiting.size > 0);
    int status = 0;
    while (journal->ended < last && status == 0)
        status = pthread_cond_timedwait(&journal->has_written, &journal->lock, &until);
    return journal->ended >= last;
}

void mqrt_journal_write(mqrt_journal *journal, mqrt_str line, mqrt_patience patience)
{
    pthread_mutex_lock(&journal->lock);
    if (patience == MQRT_FULL_WAIT) {
        while (is_writing(journal))
            pthread_cond_wait(&journal->has_written, &journal->lock);
        mqrt_buf_add(&journal->waiting, line);
        write_waiting(journal);
    } else if (journal->waiting.size >= WAITING_MAX_BYTES) {
        journal->dropped++;
    } else {
        mqrt_buf_add(&journal->waiting, line);
        pthread_cond_signal(&journal->has_work);
        if (patience == MQRT_SHORT_WAIT && !journal->behind)
            journal->behind = !await_written(journal, SHORT_WAIT_MS);
    }
    pthread_mutex_unlock(&journal->lock);
}

bool mqrt_journal_flush(mqrt_journal *journal)
{
    pthread_mutex_lock(&journal->lock);
    bool written = await_written(journal, FLUSH_MS);
    pthread_mutex_unlock(&journal->lock);
    return written;
}

void mqrt_journal_free(mqrt_journal *journal)
{
    pthread_mutex_lock(&journal->lock);
    journal->closing = true;
    pthread_cond_signal(&journal->has_work);
    pthread_mutex_unlock(&journal->lock);
    pthread_join(journal->scribe, NULL);
    pthread_cond_destroy(&journal->has_work);
    pthread_cond_destroy(&journal->has_written);
    pthread_mutex_destroy(&journal->lock);
    mqrt_buf_deinit(&journal->waiting);
    free(journal);
}
