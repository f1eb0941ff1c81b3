#include "translate/record.h"

#include "base/clock.h"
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

int64_t object_created_ms(const json_t *object)
{
    int64_t ms;
    return time_parse(slice_of_text(JSON_TEXT(object, "metadata", "creationTimestamp")), &ms) ? ms : INT64_MAX;
}
