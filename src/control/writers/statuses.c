#include "control/writers/statuses.h"

#include "base/clock.h"
#include "base/log.h"
#include "control/writers/queue.h"

struct status_writer {
    const struct writer_inputs *inputs;
    struct write_queue *queue;
};

/* The queue knows an object as "<kind> <namespace>/<name>", or "<kind> <name>". */
static struct store_call *write_status(void *context, const char *name, store_done_fn *done, void *token)
{
    const struct status_writer *writer = context;
    AUTO_FREE char *words = xstrdup(name);
    char *rest = words;
    const char *kind = strsep(&rest, " "), *namespace = strchr(rest, '/') ? strsep(&rest, "/") : "";
    struct object_ref ref = {.namespace = namespace, .name = rest};
    AUTO_STATUS_PATCH struct status_patch patch = {0};
    if (kind_parse(kind, &ref.kind))
        patch = translator_plan_status(writer->inputs->translator, ref, clock_wall_ms());
    VECTOR_FOR_EACH (warning, &patch.warnings)
        log_warn("translate", "%s: %s", name, *warning);
    if (patch.remark)
        writer_warn(writer->inputs, ref, patch.uid, patch.remark);
    if (!patch.merge)
        return NULL;
    return store_patch(writer->inputs->store, ref, &(struct store_patch){patch.merge, .status = true}, done, token);
}

void status_writer_catch_up(struct status_writer *writer)
{
    struct stale_status stale;
    while (translator_take_stale_status(writer->inputs->translator, &stale)) {
        struct object_text name = object_ref_to_text(stale.ref);
        if (stale.was_edited)
            write_queue_add_afresh(writer->queue, name.text);
        else
            write_queue_add(writer->queue, name.text);
    }
}

struct status_writer *status_writer_new(const struct writer_inputs *inputs)
{
    struct status_writer *writer = NEW(struct status_writer);
    *writer = (struct status_writer){inputs, write_queue_new(inputs, "update the status of", write_status, writer)};
    translator_touch_statuses(inputs->translator); /* An earlier term may have ended with some in its queue. */
    status_writer_catch_up(writer);
    return writer;
}

void status_writer_free(struct status_writer *writer)
{
    if (writer)
        write_queue_free(writer->queue);
    free(writer);
}
