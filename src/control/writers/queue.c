#include "control/writers/queue.h"

#include "base/backoff.h"
#include "base/clock.h"
#include "base/list.h"
#include "base/log.h"
#include "base/map.h"
#include "kube/lease.h"
#include "net/loop.h"

enum {
    MAX_WRITES_AT_ONCE = 8,
    FIRST_REST_MS = 100,
    LONGEST_REST_MS = MINUTES(1),
    /* An object that has needed nothing for this long starts again with the shortest rest. */
    MEMORY_MS = MINUTES(2),
};

struct write_queue {
    const struct writer_inputs *inputs;
    const char *action;
    write_fn *write;
    void *context;
    struct map entries;
    struct list line;
    size_t running_count;
    struct timer *turn;
};

enum entry_state { ENTRY_IDLE, ENTRY_IN_LINE, ENTRY_WRITING, ENTRY_RESTING };

struct entry {
    struct list link;
    struct write_queue *queue;
    char *name;
    enum entry_state state;
    bool is_due; /* It gets in line after its rest. */
    struct store_call *call;
    struct backoff backoff;
    struct timer *timer; /* Ends its rest, or its idleness. */
};

static void entry_free(struct entry *entry)
{
    list_remove(&entry->link);
    store_call_cancel(entry->call);
    timer_free(entry->timer);
    free(entry->name);
    free(entry);
}

static void get_in_line(struct entry *entry)
{
    entry->state = ENTRY_IN_LINE;
    entry->is_due = false;
    timer_stop(entry->timer);
    list_append(&entry->queue->line, &entry->link);
    timer_start(entry->queue->turn, 0);
}

static void become_idle(struct entry *entry)
{
    entry->state = ENTRY_IDLE;
    timer_start(entry->timer, entry->backoff.last_ms > 0 ? MEMORY_MS : 0);
}

static void on_entry_timer(void *context)
{
    struct entry *entry = context;
    if (entry->state == ENTRY_IDLE)
        entry_free(map_remove_text(&entry->queue->entries, entry->name));
    else if (entry->is_due)
        get_in_line(entry);
    else
        become_idle(entry);
}

static void on_written(void *context, const struct error *error, const json_t *object UNUSED)
{
    struct entry *entry = context;
    struct write_queue *queue = entry->queue;
    const char *action = queue->action;
    if (!error) {
        queue->inputs->counters->writes++;
        log_info("writer", "%s %s: done", action, entry->name);
    } else if (error->code == ESTALE || error->code == ENOENT) { /* The watch is about to say why. */
        log_debug("writer", "%s %s: %s", action, entry->name, error->text);
    } else {
        queue->inputs->counters->failures++;
        log_warn("writer", "%s %s: %s", action, entry->name, error->text);
    }
    entry->call = NULL;
    entry->state = ENTRY_RESTING;
    entry->is_due |= error != NULL;
    timer_start(entry->timer, backoff_next_ms(&entry->backoff));
    queue->running_count--;
    timer_start(queue->turn, 0);
}

static void on_turn(void *context)
{
    struct write_queue *queue = context;
    if (queue->inputs->lease && !lease_is_held(queue->inputs->lease)) {
        timer_start(queue->turn, FIRST_REST_MS);
        return;
    }
    while (queue->running_count < MAX_WRITES_AT_ONCE && !list_is_empty(&queue->line)) {
        struct entry *entry = CONTAINER_OF(list_pop(&queue->line), struct entry, link);
        entry->state = ENTRY_WRITING;
        entry->call = queue->write(queue->context, entry->name, on_written, entry);
        if (entry->call)
            queue->running_count++;
        else
            become_idle(entry);
    }
}

void write_queue_add(struct write_queue *queue, const char *name)
{
    struct entry *entry = map_get_text(&queue->entries, name);
    if (!entry) {
        entry = NEW(struct entry);
        *entry = (struct entry){
            .queue = queue,
            .name = xstrdup(name),
            .backoff = {.first_ms = FIRST_REST_MS, .longest_ms = LONGEST_REST_MS},
            .timer = timer_new(queue->inputs->loop, on_entry_timer, entry),
        };
        map_put_text(&queue->entries, entry->name, entry);
    }
    if (entry->state == ENTRY_IDLE)
        get_in_line(entry);
    else if (entry->state != ENTRY_IN_LINE)
        entry->is_due = true;
}

void write_queue_add_afresh(struct write_queue *queue, const char *name)
{
    write_queue_add(queue, name);
    struct entry *entry = map_get_text(&queue->entries, name);
    backoff_reset(&entry->backoff);
    if (entry->state == ENTRY_RESTING)
        get_in_line(entry);
}

struct write_queue *write_queue_new(const struct writer_inputs *inputs, const char *action, write_fn *write,
                                    void *context)
{
    struct write_queue *queue = NEW(struct write_queue);
    *queue = (struct write_queue){inputs, action, write, context, .turn = timer_new(inputs->loop, on_turn, queue)};
    list_init(&queue->line);
    return queue;
}

void write_queue_free(struct write_queue *queue)
{
    MAP_FOR_EACH (struct entry, entry, &queue->entries)
        entry_free(entry);
    map_done(&queue->entries);
    timer_free(queue->turn);
    free(queue);
}
