/* The lock around the core, and the mailboxes. No wake-up outlasts a visit, so one never names a
 * task that has gone. */
#include "host/task.h"
#include "lualib/shared/shared.h"

mqrt_host *mqrt_host_new(const mqrt_driver *driver, void *context, uint64_t seed)
{
    mqrt_host *host = MQRT_NEW(mqrt_host);
    host->driver = driver;
    host->context = context;
    host->log_level = MQRT_INFO;
    host->deadline_us = MQRT_NEVER;
    host->seed = seed;
    host->shared = mqrt_shared_new();
    host->counters = mqrt_shared_new();
    return host;
}

void mqrt_host_free(mqrt_host *host, lua_State *L)
{
    MQRT_LIST_EACH (task, host->tasks, mqrt_task, link)
        mqrt_task_let_go(task);
    if (host->core)
        mqrt_core_free(host->core);
    MQRT_LIST_EACH (task, host->tasks, mqrt_task, link)
        mqrt_task_free(task, L);
    mqrt_shared_free(host->shared);
    mqrt_shared_free(host->counters);
    free(host->groups.at);
    free(host);
}

mqrt_core *mqrt_host_enter(mqrt_host *host)
{
    mqrt_clock clock = host->driver->clock(host);
    if (host->driver->lock)
        host->driver->lock(host);
    host->entered_us = clock.steady_us;
    if (host->core)
        mqrt_core_set_clock(host->core, clock);
    return host->core;
}

void mqrt_host_interrupt(mqrt_task *task)
{
    const mqrt_driver *driver = task->host->driver;
    if (driver->interrupt)
        driver->interrupt(task);
    driver->wake(task);
}

/* The parent hears of it too, and replaces a task that does not come back. */
static void run_out_of_time(mqrt_task *task)
{
    mqrt_host *host = task->host;
    if (!task->job || task->late)
        return;
    task->late = true;
    task->late_since_us = host->entered_us;
    mqrt_host_interrupt(task);
    mqrt_host_post(host, task->parent_id,
                   (mqrt_letter){.kind = mqrt_str_of("late"), .from = task->id});
}

void mqrt_host_leave(mqrt_host *host)
{
    const mqrt_driver *driver = host->driver;
    if (host->core) {
        for (mqrt_wakeup wakeup; mqrt_core_wakeup(host->core, &wakeup);) {
            if (wakeup.kind == MQRT_WAKEUP_LATE)
                run_out_of_time(wakeup.owner);
            driver->wake(wakeup.owner);
        }
        int64_t due_us = mqrt_core_deadline(host->core);
        if (due_us < host->deadline_us) {
            host->deadline_us = due_us;
            driver->poke(host);
        }
    }
    if (driver->unlock)
        driver->unlock(host);
}

mqrt_task *mqrt_host_find(mqrt_host *host, int64_t task_id)
{
    MQRT_LIST_EACH (task, host->tasks, mqrt_task, link) {
        if (task->id == task_id)
            return task;
    }
    return NULL;
}

static mqrt_str copy_to(char *room, mqrt_str str)
{
    return str.at ? (mqrt_str){memcpy(room, str.at, str.size), str.size} : str;
}

bool mqrt_host_post(mqrt_host *host, int64_t task_id, mqrt_letter letter)
{
    mqrt_task *task = mqrt_host_find(host, task_id);
    if (!task)
        return false;
    mqrt_mail *mail = mqrt_alloc(sizeof *mail + letter.kind.size + letter.content.size);
    mail->letter = letter;
    mail->letter.kind = copy_to(mail->bytes, letter.kind);
    mail->letter.content = copy_to(mail->bytes + letter.kind.size, letter.content);
    mqrt_list_append(&task->mailbox, &mail->link);
    task->has_mail = true;
    host->driver->wake(task);
    return true;
}
