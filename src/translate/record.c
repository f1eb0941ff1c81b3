#include "translate/record.h"

#include "base/clock.h"
#include "kube/conventions/injectors.h"
#include "translate/cluster.h"

void *record_new(size_t size, enum kind kind, const struct scope *scope, const json_t *object)
{
    struct record *record = xcalloc(1, size);
    record->kind = kind;
    record->scope = scope;
    record->name = keep_text(&record->arena, object_name(object));
    return record;
}

void record_free(void *record)
{
    struct record *own = record;
    if (own) {
        VECTOR_DONE(&own->notices);
        arena_done(&own->arena);
    }
    free(own);
}

const char *record_name(const void *record)
{
    return ((const struct record *)record)->name;
}

struct object_ref record_ref(const struct record *record)
{
    return (struct object_ref){record->kind, record->scope->name, record->name};
}

void record_note(struct record *record, enum notice_cause cause, const char *field, const char *text)
{
    VECTOR_PUSH(&record->notices, (struct notice){record_ref(record), cause, field, text});
}

bool record_note_if_foreign(const struct translator *translator, struct record *record, const json_t *object)
{
    if (!cluster_is_foreign(translator, object))
        return false;
    record_note(record, NOTICE_NOT_ENFORCED, "metadata.labels." REVISION_KEY,
                "the object is for another revision of the control plane, and has no effect");
    return true;
}

void record_notices(const struct translator *translator UNUSED, const void *record, notice_fn *visit, void *context)
{
    VECTOR_FOR_EACH (notice, &((const struct record *)record)->notices)
        visit(context, notice);
}

bool record_has_notices(const void *record)
{
    return ((const struct record *)record)->notices.len > 0;
}

int64_t object_created_ms(const json_t *object)
{
    int64_t ms;
    return time_parse(slice_of_text(JSON_TEXT(object, "metadata", "creationTimestamp")), &ms) ? ms : INT64_MAX;
}
