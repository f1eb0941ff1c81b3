/* What `analyze`, `status` and the checks of `install` have to say, each with its place and a remedy. */
#pragma once

#include "kube/manifest.h"

enum finding_level { FINDING_INFO, FINDING_WARNING, FINDING_ERROR };

/* A code that starts with IST is Istio's for the same mistake. */
struct finding_type {
    const char *code;
    enum finding_level level;
    const char *remedy;
};

/* Borrowed. All but the kind may be NULL. */
struct place {
    const char *kind, *namespace, *name;
    const char *field;
    const char *file; /* If NULL, it and the line are looked up in the manifests. */
    unsigned line;
};

static inline struct place place_in(struct object_ref ref, const char *field)
{
    return (struct place){kind_info(ref.kind)->name, ref.namespace, ref.name, .field = field};
}

/* Zeroed is empty. */
struct findings {
    json_t *all;                          /* As docs/reference/cli.md describes them. */
    const struct manifest_set *manifests; /* May be NULL. */
};

void findings_done(struct findings *findings);
#define AUTO_FINDINGS __attribute__((cleanup(findings_done)))

void findings_add(struct findings *findings, const struct finding_type *type, struct place place, const char *format,
                  ...) PRINTF_LIKE(4, 5);
/* The gravest first, and otherwise as they were added. */
json_t *findings_to_json(const struct findings *findings) ALLOCATES;
/* These two take such an array. */
void findings_write(const json_t *findings, size_t most, struct buffer *out);
bool findings_reach(const json_t *findings, enum finding_level level);
bool finding_level_parse(const char *name, enum finding_level *ret);
