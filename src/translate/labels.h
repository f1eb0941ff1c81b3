/* Which selectors match which workloads in one namespace, found from either side without a scan.
 * Each distinct label is stored once, with the workloads that carry it and the selectors that are filed under it. */
#pragma once

#include "base/arena.h"
#include "base/list.h"
#include "base/map.h"
#include "kube/kind.h"

struct label;
struct label_use;
struct resource;

/* Zeroed is empty, and it frees itself as it becomes so. */
struct label_index {
    struct map labels;
};

/* A workload as selectors see it. It must not move while it is in an index. */
struct selectable {
    struct resource *resource;
    struct label_use *uses;
    uint32_t count;
};

/* `labels` is a JSON object of strings, or NULL. */
void label_index_add(struct label_index *index, struct selectable *workload, const json_t *labels);
void label_index_remove(struct label_index *index, struct selectable *workload);
const char *selectable_label(const struct selectable *workload, const char *key); /* NULL if it has none. */

/* Labels that must all be present. With none, it matches nothing. */
struct selector {
    enum kind kind; /* Of the object that embeds it. */
    uint32_t count;
    const struct slice *pairs; /* Sorted. */
    struct label *filed_under;
    struct list link;
};

struct selector selector_read(struct arena *arena, enum kind kind, const json_t *labels);
bool selector_equal(const struct selector *a, const struct selector *b);
bool selector_matches(const struct selector *selector, const struct selectable *workload);

/* Lets label_index_find_selectors find it. It must not move until it is unfiled, which is harmless to repeat. */
void label_index_file(struct label_index *index, struct selector *selector);
void label_index_unfile(struct label_index *index, struct selector *selector);

/* In both, the second argument need not be in this index, and `visit` must not change the index. */
void label_index_find_workloads(const struct label_index *index, const struct selector *selector,
                                void (*visit)(void *context, const struct selectable *workload), void *context);
void label_index_find_selectors(const struct label_index *index, const struct selectable *workload,
                                void (*visit)(void *context, const struct selector *selector), void *context);
