/* What the records of most kinds start with. */
#pragma once

#include "base/arena.h"
#include "base/vector.h"
#include "translate/explain.h"

struct scope;

struct record {
    struct arena arena;
    enum kind kind;
    const struct scope *scope;
    const char *name;
    VECTOR(struct notice) notices; /* Those that follow from the object alone. */
};

/* Allocates `size` zeroed bytes, which start with a struct record. */
void *record_new(size_t size, enum kind kind, const struct scope *scope, const json_t *object) ALLOCATES;
#define RECORD_NEW(type, kind, scope, object) ((type *)record_new(sizeof(type), kind, scope, object))
void record_free(void *record); /* Accepts NULL. */
const char *record_name(const void *record);
struct object_ref record_ref(const struct record *record);
/* The strings must live as long as the record. */
void record_note(struct record *record, enum notice_cause cause, const char *field, const char *text);
/* Says whether it did. */
bool record_note_if_foreign(const struct translator *translator, struct record *record, const json_t *object);
/* As in struct reader_of_kind, for those that were noted. */
void record_notices(const struct translator *translator, const void *record, notice_fn *visit, void *context);
bool record_has_notices(const void *record);

static inline void record_free_at_scope_end(void *variable)
{
    record_free(*(void **)variable);
}
#define AUTO_RECORD AUTO(record_free)

/* When the object was created. One that has not been yet is younger than all that have. */
int64_t object_created_ms(const json_t *object);
