#include "core/retry.h"

#include "core/copy.h"
#include "core/group.h"
#include "core/pop.h"
#include "core/process_queue.h"
#include "remoting/wire/delay.h"

enum {
    IN_PLACE_DELAY_MS = 1000,
    BROADCAST_DELAY_MAX_MS = 30000,
    /* Between attempts to store a copy that was refused. */
    REFUSED_PAUSE_MIN_MS = 100,
    REFUSED_PAUSE_MAX_MS = 5000,
    /* For a retry that this member does not subscribe to. */
    UNCLAIMED_PAUSE_MS = 1000,
    UNCLAIMED_DELAY_MIN_MS = 5000,
    UNCLAIMED_DELAY_MAX_MS = 5 * 60 * 1000,
    UNCLAIMED_HOURS = 3,
    MAX_DELAY_MS = INT32_MAX,
    KEPT_ERROR_BYTES = 2000,
};

typedef struct mqrt_retry_state {
    mqrt_slot *slot;
    mqrt_copy copy;
    mqrt_timer timer;
    int64_t pause_ms;           /* After the latest refusal. */
    int64_t unclaimed_epoch_ms; /* Since when it has waited for a subscriber, or 0. */
} mqrt_retry_state;

static mqrt_pq *pq_of(const mqrt_slot *slot)
{
    return slot->batch->pq;
}

static mqrt_retry_state *enter_retry_state(mqrt_slot *slot, mqrt_slot_state state)
{
    if (!slot->retry_state)
        slot->retry_state = MQRT_NEW(mqrt_retry_state);
    slot->retry_state->slot = slot;
    mqrt_cancel(pq_of(slot)->group->core, &slot->retry_state->timer);
    mqrt_slot_set_state(slot, state);
    mqrt_ordering_stall(&pq_of(slot)->ordering, slot);
    return slot->retry_state;
}

void mqrt_retry_state_free(mqrt_slot *slot)
{
    mqrt_copy_deinit(&slot->retry_state->copy);
    mqrt_cancel(pq_of(slot)->group->core, &slot->retry_state->timer);
    free(slot->retry_state);
    slot->retry_state = NULL;
}

static void acknowledge(mqrt_slot *slot)
{
    if (slot->receipt)
        mqrt_pop_ack(slot);
    else
        mqrt_ordering_finish(&pq_of(slot)->ordering, slot);
}

/* ---- Running it again here ---- */

static void count_retry(mqrt_slot *slot)
{
    slot->retries += slot->retries < INT32_MAX - MQRT_DELAY_LEVELS;
}

static int64_t in_place_delay_ms(const mqrt_slot *slot)
{
    if (pq_of(slot)->group->mode != MQRT_BROADCASTING)
        return IN_PLACE_DELAY_MS;
    return MQRT_MIN(IN_PLACE_DELAY_MS << MQRT_MIN(slot->retries, 8), BROADCAST_DELAY_MAX_MS);
}

static void on_delay_over(mqrt_timer *timer)
{
    mqrt_slot *slot = MQRT_OWNER(timer, mqrt_retry_state, timer)->slot;
    mqrt_ordering_requeue(&pq_of(slot)->ordering, slot);
    mqrt_pq_step(pq_of(slot));
}

static void delay_message(mqrt_slot *slot, mqrt_slot_state state, int64_t delay_ms)
{
    mqrt_after(pq_of(slot)->group->core, &enter_retry_state(slot, state)->timer, delay_ms,
               on_delay_over);
}

static void delay_queue(mqrt_slot *slot, int64_t delay_ms, bool to_retry)
{
    mqrt_ordering_requeue(&pq_of(slot)->ordering, slot);
    mqrt_ordering_wait(&pq_of(slot)->ordering, delay_ms, to_retry);
}

/* ---- Having the broker store a copy ---- */

static void on_copied(mqrt_copy *copy, const char *refusal);
static void on_unclaimed(mqrt_timer *timer);

static void store_copy(mqrt_slot *slot, mqrt_copy_options options)
{
    mqrt_copy_start(&enter_retry_state(slot, MQRT_SLOT_RETURNING)->copy, slot, options, on_copied);
}

static void on_copy_due(mqrt_timer *timer)
{
    mqrt_retry_state *retry_state = MQRT_OWNER(timer, mqrt_retry_state, timer);
    store_copy(retry_state->slot, retry_state->copy.options);
}

/* The copy is tried again. A retry that becomes due meanwhile runs here instead. */
static void handle_refusal(mqrt_retry_state *retry_state)
{
    mqrt_slot *slot = retry_state->slot;
    mqrt_core *core = pq_of(slot)->group->core;
    int64_t left_ms = retry_state->copy.options.due_ms - core->now_ms;
    retry_state->pause_ms =
        MQRT_CLAMP(retry_state->pause_ms * 2, REFUSED_PAUSE_MIN_MS, REFUSED_PAUSE_MAX_MS);
    if (retry_state->copy.options.is_dead) {
        mqrt_after(core, &retry_state->timer, retry_state->pause_ms, on_copy_due);
    } else if (retry_state->unclaimed_epoch_ms) {
        mqrt_slot_set_state(slot, MQRT_SLOT_WAITING);
        mqrt_after(core, &retry_state->timer, retry_state->pause_ms, on_unclaimed);
    } else if (retry_state->pause_ms < left_ms) {
        mqrt_slot_set_state(slot, MQRT_SLOT_RETRYING);
        mqrt_after(core, &retry_state->timer, retry_state->pause_ms, on_copy_due);
    } else {
        mqrt_copy_deinit(&retry_state->copy);
        count_retry(slot);
        delay_message(slot, MQRT_SLOT_RETRYING, MQRT_MAX(left_ms, 1));
    }
}

static void on_copied(mqrt_copy *copy, const char *refusal)
{
    mqrt_retry_state *retry_state = MQRT_OWNER(copy, mqrt_retry_state, copy);
    mqrt_pq *pq = pq_of(retry_state->slot);
    if (refusal) {
        mqrt_complain(
            pq->group->core, MQRT_ERROR,
            "%s: %s will not take failed messages back, so they stay here, uncommitted: %s",
            pq->group->name, pq->name.broker, refusal);
        handle_refusal(retry_state);
    } else {
        acknowledge(retry_state->slot);
    }
    mqrt_pq_step(pq);
}

/* ---- Verdicts ---- */

static void report(const mqrt_slot *slot, mqrt_level level, const char *fate, const char *detail)
{
    mqrt_pq *pq = pq_of(slot);
    const mqrt_queue *queue = mqrt_slot_queue(slot);
    mqrt_record record = mqrt_slot_record(slot);
    mqrt_buf id = {0};
    mqrt_record_id(&id, &record);
    mqrt_say(pq->group->core, level, "%s: message %s (%s/%s/%d at %lld, attempt %d) %s%s%s",
             pq->group->name, mqrt_buf_text(&id), queue->topic, queue->broker, queue->id,
             (long long)mqrt_slot_offset(slot), slot->retries + 1, fate, detail ? ": " : "",
             detail ? detail : "");
    mqrt_buf_deinit(&id);

    free(pq->ordering.last_error);
    pq->ordering.last_error = mqrt_format("%.*s", KEPT_ERROR_BYTES, detail ? detail : fate);
    pq->ordering.last_error_offset = mqrt_slot_offset(slot);
}

static void dead_letter(mqrt_slot *slot, const char *detail)
{
    mqrt_group *group = pq_of(slot)->group;
    group->dispatcher.stats.dead++;
    if (mqrt_group_is_clustered(group)) {
        report(slot, MQRT_ERROR, "goes to the dead-letter topic", detail);
        if (slot->retry_state)
            mqrt_retry_state_free(slot);
        store_copy(slot, (mqrt_copy_options){.is_dead = true, .retries = slot->retries + 1});
    } else {
        report(slot, MQRT_ERROR, "is given up on", detail);
        acknowledge(slot);
    }
}

bool mqrt_retry_is_final(const mqrt_slot *slot, mqrt_verdict verdict)
{
    int64_t max = pq_of(slot)->group->tuning.max_retries;
    return verdict == MQRT_DONE || verdict == MQRT_DEAD ||
           (verdict == MQRT_RETRY && max >= 0 && slot->retries >= max);
}

static void retry(mqrt_slot *slot, int64_t delay_ms, const char *detail)
{
    mqrt_group *group = pq_of(slot)->group;
    if (mqrt_retry_is_final(slot, MQRT_RETRY)) {
        dead_letter(slot, detail);
        return;
    }
    group->dispatcher.stats.retried++;
    report(slot, MQRT_WARN, "will be retried", detail);

    if (mqrt_group_is_clustered(group) && group->order == MQRT_UNORDERED && !group->tuning.polled) {
        int level =
            delay_ms < 0 ? MQRT_FIRST_RETRY_LEVEL + slot->retries : mqrt_delay_level(delay_ms);
        store_copy(slot,
                   (mqrt_copy_options){.due_ms = group->core->now_ms + mqrt_delay_of_level(level),
                                       .retries = slot->retries + 1});
        return;
    }
    delay_ms = delay_ms < 0 ? in_place_delay_ms(slot) : MQRT_MAX(delay_ms, 1);
    count_retry(slot);
    if (group->order == MQRT_BY_QUEUE)
        delay_queue(slot, delay_ms, true);
    else
        delay_message(slot, MQRT_SLOT_RETRYING, delay_ms);
}

static void wait_for(mqrt_slot *slot, int64_t delay_ms, bool everywhere)
{
    mqrt_pq *pq = pq_of(slot);
    pq->group->dispatcher.stats.waited++;
    /* Not less, so that a handler that always waits cannot spin. */
    delay_ms = MQRT_MAX(delay_ms, 1);
    if (everywhere) {
        mqrt_ordering_requeue(&pq->ordering, slot);
        mqrt_dispatcher_wait(&pq->group->dispatcher, delay_ms);
    } else if (pq->group->order == MQRT_BY_KEY) {
        delay_message(slot, MQRT_SLOT_WAITING, delay_ms);
    } else {
        delay_queue(slot, delay_ms, false);
    }
}

void mqrt_retry_judge(mqrt_slot *slot, mqrt_verdict verdict, int64_t delay_ms, const char *detail)
{
    delay_ms = MQRT_MIN(delay_ms, MAX_DELAY_MS);
    switch (verdict) {
    case MQRT_DONE:
        pq_of(slot)->group->dispatcher.stats.done++;
        acknowledge(slot);
        break;
    case MQRT_RETRY:
        retry(slot, delay_ms, detail);
        break;
    case MQRT_WAIT:
    case MQRT_WAIT_ALL:
        wait_for(slot, delay_ms, verdict == MQRT_WAIT_ALL);
        break;
    case MQRT_DEAD:
        dead_letter(slot, detail);
        break;
    }
}

void mqrt_retry_skip(mqrt_slot *slot)
{
    dead_letter(slot, "an operator skipped it");
}

/* ---- Retries that this member does not subscribe to ---- */

/* Java's orderly consumers name the topic without the namespace, which the group's name has too. */
static bool is_named(const mqrt_subscribed_topic *subscription, mqrt_str name)
{
    const char *topic = subscription->route->topic, *separator = strchr(topic, '%');
    if (mqrt_str_is(name, topic))
        return true;
    return separator && mqrt_str_is(name, separator + 1) &&
           strncmp(topic, subscription->group->name, (size_t)(separator + 1 - topic)) == 0;
}

bool mqrt_retry_is_unclaimed(const mqrt_pq *pq, const mqrt_record *record)
{
    if (!pq->subscription->is_retry || pq->subscription->origin)
        return false;
    mqrt_str topic = mqrt_retried_topic(record->properties);
    MQRT_EACH (subscription, pq->group->subscriptions)
        if (subscription->subscribed && is_named(subscription, topic) &&
            mqrt_subscription_wants(subscription, record))
            return false;
    return topic.at != NULL;
}

static void on_unclaimed(mqrt_timer *timer)
{
    mqrt_retry_state *retry_state = MQRT_OWNER(timer, mqrt_retry_state, timer);
    mqrt_slot *slot = retry_state->slot;
    mqrt_pq *pq = pq_of(slot);
    mqrt_core *core = pq->group->core;
    mqrt_record record = mqrt_slot_record(slot);
    int64_t waited_ms = core->epoch_ms - retry_state->unclaimed_epoch_ms;

    if (!mqrt_retry_is_unclaimed(pq, &record)) {
        /* A reload has subscribed to it. */
        mqrt_retry_state_free(slot);
        mqrt_slot_set_state(slot, MQRT_SLOT_UNKEYED);
        mqrt_ordering_admit(&pq->ordering, slot, &record);
    } else if (waited_ms >= UNCLAIMED_HOURS * INT64_C(3600000)) {
        char *why = mqrt_format("for %d hours no member that subscribes to it has read the retry "
                                "queue",
                                UNCLAIMED_HOURS);
        dead_letter(slot, why);
        free(why);
    } else {
        mqrt_complain(core, MQRT_WARN,
                      "%s: this member does not subscribe to some retries of %.*s. They wait for a "
                      "member that does, and become dead letters after %d hours",
                      pq->group->name, MQRT_STR_ARGS(mqrt_retried_topic(record.properties)),
                      UNCLAIMED_HOURS);
        int64_t delay_ms =
            MQRT_CLAMP(waited_ms / 8, UNCLAIMED_DELAY_MIN_MS, UNCLAIMED_DELAY_MAX_MS);
        store_copy(slot,
                   (mqrt_copy_options){.due_ms = core->now_ms + delay_ms,
                                       .retries = slot->retries,
                                       .unclaimed_epoch_ms = retry_state->unclaimed_epoch_ms});
    }
    mqrt_pq_step(pq);
}

void mqrt_retry_pass_on(mqrt_slot *slot, const mqrt_record *record)
{
    mqrt_core *core = pq_of(slot)->group->core;
    mqrt_retry_state *retry_state = enter_retry_state(slot, MQRT_SLOT_RETURNING);
    int64_t since_ms = core->epoch_ms;
    mqrt_str_to_int(mqrt_properties_get(record->properties, MQRT_UNCLAIMED_PROPERTY), &since_ms);
    retry_state->unclaimed_epoch_ms = MQRT_MAX(MQRT_MIN(since_ms, core->epoch_ms), 1);
    /* The pause prevents a busy loop on a broker whose delay levels are short. */
    mqrt_after(core, &retry_state->timer, UNCLAIMED_PAUSE_MS, on_unclaimed);
}
