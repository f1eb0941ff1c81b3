#include "translate/labels.h"

#include "base/text.h"

struct label {
    struct list uses;
    struct list selectors;
    uint32_t use_count;
    uint32_t selector_count;
    uint32_t pair_len;
    char pair[]; /* The key, a NUL, and the value. Another NUL follows. */
};

struct label_use {
    struct list link;
    struct label *label;
    const struct selectable *workload;
};

static struct slice label_pair(const struct label *label)
{
    return slice_of(label->pair, label->pair_len);
}

static struct slice write_pair(struct buffer *scratch, const char *key, const json_t *value)
{
    buffer_truncate(scratch, 0);
    buffer_add(scratch, slice_of(key, strlen(key) + 1));
    buffer_add_text(scratch, json_text(value));
    return buffer_slice(scratch);
}

static struct label *label_ensure(struct label_index *index, struct slice pair)
{
    struct label *label = map_get(&index->labels, pair);
    if (label)
        return label;
    label = xcalloc(1, sizeof(*label) + pair.len + 1);
    list_init(&label->uses);
    list_init(&label->selectors);
    label->pair_len = (uint32_t)pair.len;
    memcpy(label->pair, pair.data, pair.len);
    map_put(&index->labels, label_pair(label), label);
    return label;
}

static void label_prune(struct label_index *index, const struct label *label)
{
    if (label->use_count == 0 && label->selector_count == 0)
        free(map_remove(&index->labels, label_pair(label)));
}

void label_index_add(struct label_index *index, struct selectable *workload, const json_t *labels)
{
    workload->uses = xcalloc(max_size(json_object_size(labels), 1), sizeof(*workload->uses));
    workload->count = 0;
    AUTO_BUFFER struct buffer scratch = {0};
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)labels, key, value) {
        struct label_use *use = &workload->uses[workload->count++];
        use->label = label_ensure(index, write_pair(&scratch, key, value));
        use->workload = workload;
        list_append(&use->label->uses, &use->link);
        use->label->use_count++;
    }
}

void label_index_remove(struct label_index *index, struct selectable *workload)
{
    for (uint32_t i = 0; i < workload->count; i++) {
        struct label_use *use = &workload->uses[i];
        list_remove(&use->link);
        use->label->use_count--;
        label_prune(index, use->label);
    }
    free(TAKE_PTR(workload->uses));
    workload->count = 0;
}

const char *selectable_label(const struct selectable *workload, const char *key)
{
    for (uint32_t i = 0; i < workload->count; i++) {
        const char *pair = workload->uses[i].label->pair;
        if (text_equal(pair, key))
            return pair + strlen(pair) + 1;
    }
    return NULL;
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp((const char *)((const struct slice *)a)->data, (const char *)((const struct slice *)b)->data);
}

struct selector selector_read(struct arena *arena, enum kind kind, const json_t *labels)
{
    struct slice *pairs = ARENA_NEW(arena, struct slice, json_object_size(labels));
    struct selector selector = {.kind = kind, .pairs = pairs};
    AUTO_BUFFER struct buffer scratch = {0};
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)labels, key, value) {
        struct slice pair = write_pair(&scratch, key, value);
        pairs[selector.count++] = slice_of(arena_dup(arena, pair), pair.len);
    }
    qsort(pairs, selector.count, sizeof(*pairs), compare_keys);
    return selector;
}

bool selector_equal(const struct selector *a, const struct selector *b)
{
    bool equal = a->count == b->count;
    for (uint32_t i = 0; equal && i < a->count; i++)
        equal = slice_equal(a->pairs[i], b->pairs[i]);
    return equal;
}

static bool carries(const struct selectable *workload, struct slice pair)
{
    for (uint32_t i = 0; i < workload->count; i++) {
        if (slice_equal(label_pair(workload->uses[i].label), pair))
            return true;
    }
    return false;
}

bool selector_matches(const struct selector *selector, const struct selectable *workload)
{
    bool matches = selector->count > 0;
    for (uint32_t i = 0; matches && i < selector->count; i++)
        matches = carries(workload, selector->pairs[i]);
    return matches;
}

/* The label that the fewest others have, so that one such as "tier: web" does not become a list to scan. */
static struct slice rarest_pair(const struct label_index *index, const struct selector *selector)
{
    struct slice rarest = selector->pairs[0];
    size_t fewest = SIZE_MAX;
    for (uint32_t i = 0; i < selector->count; i++) {
        const struct label *label = map_get(&index->labels, selector->pairs[i]);
        size_t others = label ? (size_t)label->use_count + label->selector_count : 0;
        if (others < fewest) {
            fewest = others;
            rarest = selector->pairs[i];
        }
    }
    return rarest;
}

void label_index_file(struct label_index *index, struct selector *selector)
{
    if (selector->count == 0)
        return;
    selector->filed_under = label_ensure(index, rarest_pair(index, selector));
    list_append(&selector->filed_under->selectors, &selector->link);
    selector->filed_under->selector_count++;
}

void label_index_unfile(struct label_index *index, struct selector *selector)
{
    struct label *label = TAKE_PTR(selector->filed_under);
    if (!label)
        return;
    list_remove(&selector->link);
    label->selector_count--;
    label_prune(index, label);
}

void label_index_find_workloads(const struct label_index *index, const struct selector *selector,
                                void (*visit)(void *context, const struct selectable *workload), void *context)
{
    const struct label *label = selector->count > 0 ? map_get(&index->labels, rarest_pair(index, selector)) : NULL;
    if (!label)
        return;
    LIST_FOR_EACH (struct label_use, use, &label->uses, link) {
        if (selector_matches(selector, use->workload))
            visit(context, use->workload);
    }
}

void label_index_find_selectors(const struct label_index *index, const struct selectable *workload,
                                void (*visit)(void *context, const struct selector *selector), void *context)
{
    for (uint32_t i = 0; i < workload->count; i++) {
        const struct label *label = map_get(&index->labels, label_pair(workload->uses[i].label));
        if (!label)
            continue;
        LIST_FOR_EACH (struct selector, selector, &label->selectors, link) {
            if (selector_matches(selector, workload))
                visit(context, selector);
        }
    }
}
