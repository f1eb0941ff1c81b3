/* Manifests, read as kubectl reads them and checked as the API server would. A set belongs to one thread.
 *
 * Whatever is wrong with the input, a missing file included, is an EINVAL that reads
 * "shop.yaml:12: Service shop/cart: spec.ports[0].port: must be between 1 and 65535". */
#pragma once

#include "base/arena.h"
#include "base/map.h"
#include "base/text.h"
#include "kube/kind.h"

struct source_node;

struct manifest {
    enum kind kind;
    /* Valid, and in the kind's current apiVersion. It has a namespace ("default" if none was given) exactly if its kind
     * does, and no nulls, uid, resourceVersion, generation or managedFields. Status and creationTimestamp are kept. */
    json_t *object;
    const char *file;
    const struct source_node *source; /* For manifest_line. */
};

/* An object that is not in the set. */
struct skipped_manifest {
    const char *file;
    unsigned line;
    const char *api_version;
    const char *kind;
    const char *namespace; /* As written. */
    const char *name;
    bool superseded; /* A later object has its kind and name. Otherwise, Lateen does not use its kind. */
};

struct invalid_manifest {
    struct object_ref ref;
    const char *file;
    unsigned line;
    const char *field, *cause;
};

/* Zeroed is empty. The set owns all that it points to. */
struct manifest_set {
    VECTOR(struct manifest *) objects; /* In the order read. */
    VECTOR(struct skipped_manifest) skipped;
    VECTOR(const char *) empty_files; /* They hold no object of any kind, as after an export that failed. */
    bool is_forgiving; /* If set before loading, objects that are invalid go in the next, and the rest is read. */
    VECTOR(struct invalid_manifest) invalid;
    struct map by_name;
    struct arena arena;
};

void manifest_set_done(struct manifest_set *set);
#define AUTO_MANIFEST_SET __attribute__((cleanup(manifest_set_done)))

/* Adds what the values of -f name: each is a file, a directory or "-". After a failure the set is fit only to free. */
struct error *manifest_set_load(struct manifest_set *set, const struct text_list *paths) MUST_USE;
/* The same for text, which `file` names in errors. */
struct error *manifest_set_parse(struct manifest_set *set, const char *file, struct slice text) MUST_USE;
static inline size_t manifest_set_count(const struct manifest_set *set) /* Of all that was read. */
{
    return set->objects.len + set->skipped.len + set->invalid.len;
}

const struct manifest *manifest_set_find(const struct manifest_set *set, struct object_ref ref); /* Or NULL. */

/* The line of a field such as "spec.rules[0].from", or else of the nearest field around it. "" is the object. */
unsigned manifest_line(const struct manifest *manifest, const char *field);
/* An error in the form above, for a fault that the caller finds. */
struct error *manifest_error(const struct manifest *manifest, const char *field, const char *format, ...)
    PRINTF_LIKE(3, 4) ALLOCATES;
