#include "kube/directory/batch.h"

#include "base/clock.h"
#include "base/random.h"
#include "kube/validate.h"

#include <inttypes.h>

struct batch {
    const char *root;
    int lock;
    uint64_t revision; /* Before this batch. */
    json_t *changes;   /* By the object's key, in the order of first writing. */
};

struct error *batch_try_begin(const char *root, struct batch **ret)
{
    AUTO(batch_free) struct batch *batch = NEW(struct batch);
    *batch = (struct batch){.root = root, .lock = -1, .changes = json_object()};
    TRY(files_try_lock(root, &batch->lock));
    TRY(files_read_revision(root, &batch->revision));
    *ret = TAKE_PTR(batch);
    return NULL;
}

void batch_free(struct batch *batch)
{
    if (!batch)
        return;
    files_unlock(&batch->lock);
    json_decref(batch->changes);
    free(batch);
}

struct error *batch_commit(struct batch *batch, uint64_t *ret_revision)
{
    AUTO_JSON json_t *changes = json_array();
    const char *key;
    json_t *change;
    json_object_foreach (batch->changes, key, change)
        json_array_append(changes, change);
    if (json_array_size(changes) > 0)
        TRY(files_commit(batch->root, ++batch->revision, changes));
    if (ret_revision)
        *ret_revision = batch->revision;
    return NULL;
}

static bool find_change(const struct batch *batch, struct object_ref ref, struct change *ret)
{
    AUTO_FREE char *key = object_ref_key(ref);
    return change_parse(json_object_get(batch->changes, key), ret);
}

static void record_change(struct batch *batch, struct object_ref ref, json_t *object, bool deleted)
{
    AUTO_FREE char *key = object_ref_key(ref);
    json_object_set_new(batch->changes, key, change_new(object, deleted));
}

struct error *batch_get(const struct batch *batch, struct object_ref ref, json_t **ret)
{
    struct change change;
    if (!find_change(batch, ref, &change))
        return files_read_object(batch->root, ref, ret);
    if (!change.object)
        return error_new(ENOENT, "%s does not exist", object_ref_to_text(ref).text);
    *ret = json_deep_copy(change.object);
    return NULL;
}

struct error *batch_find(const struct batch *batch, struct object_ref ref, json_t **ret)
{
    *ret = NULL;
    AUTO_ERROR struct error *error = batch_get(batch, ref, ret);
    /* A broken file must not keep its object from being written again. */
    return error && error->code != ENOENT && error->code != EBADMSG ? TAKE_PTR(error) : NULL;
}

/* By namespace and then name, so the separator sorts before everything. */
static int compare_entries(const void *left, const void *right)
{
    const char *a = *(char *const *)left, *b = *(char *const *)right;
    while (*a && *a == *b)
        a++, b++;
    return (*a == '/' ? 0 : *a) - (*b == '/' ? 0 : *b);
}

struct error *batch_list(const struct batch *batch, enum kind kind, const char *namespace, struct text_list *out)
{
    AUTO_TEXT_LIST struct text_list stored = {0};
    TRY(files_list(batch->root, kind, namespace, &stored));
    struct change change;
    VECTOR_FOR_EACH (entry, &stored) {
        AUTO_FREE char *parts = xstrdup(*entry);
        if (!find_change(batch, files_entry_to_ref(kind, parts), &change))
            VECTOR_PUSH(out, TAKE_PTR(*entry));
    }
    const char *key;
    json_t *json;
    json_object_foreach (batch->changes, key, json) {
        if (change_parse(json, &change) && change.object && change.ref.kind == kind &&
            (!namespace || !kind_info(kind)->namespaced || text_equal(namespace, change.ref.namespace)))
            VECTOR_PUSH(out, xasprintf("%s/%s", change.ref.namespace, change.ref.name));
    }
    VECTOR_SORT(out, compare_entries);
    return NULL;
}

/* RFC 9562, version 4. */
static json_t *new_uid(void)
{
    uint16_t words[8];
    random_secret(words, sizeof(words));
    return json_sprintf("%04x%04x-%04x-4%03x-%04x-%04x%04x%04x", words[0], words[1], words[2], words[3] & 0xfffU,
                        (words[4] & 0x3fffU) | 0x8000U, words[5], words[6], words[7]);
}

static struct error *check_is_current(struct object_ref ref, const json_t *object, const json_t *current)
{
    static const char *const fields[] = {"uid", "resourceVersion"};
    for (size_t i = 0; i < ARRAY_LEN(fields); i++) {
        const char *given = JSON_TEXT(object, "metadata", fields[i]);
        if (*given && !text_equal(given, JSON_TEXT(current, "metadata", fields[i])))
            return error_new(ESTALE, "%s has changed: its %s is out of date", object_ref_to_text(ref).text, fields[i]);
    }
    return NULL;
}

static void inherit_metadata(json_t *object, const json_t *current)
{
    json_t *metadata = JSON_AT(object, "metadata");
    static const char *const fields[] = {"uid", "creationTimestamp", "generation", "resourceVersion"};
    for (size_t i = 0; i < ARRAY_LEN(fields); i++)
        json_object_set(metadata, fields[i], JSON_AT(current, "metadata", fields[i]));
    const json_t *spec = JSON_AT(object, "spec"), *old_spec = JSON_AT(current, "spec");
    if ((spec || old_spec) && !json_equal(spec, old_spec))
        json_object_set_new(metadata, "generation",
                            json_integer(json_integer_value(JSON_AT(metadata, "generation")) + 1));
}

static void create_metadata(json_t *object)
{
    json_t *metadata = JSON_AT(object, "metadata");
    json_object_set_new(metadata, "uid", new_uid());
    json_object_set_new(metadata, "creationTimestamp", json_string(time_to_text(clock_wall_ms()).text));
    json_object_set_new(metadata, "generation", json_integer(1));
}

struct error *batch_put(struct batch *batch, enum kind kind, json_t *object)
{
    json_object_set_new(object, "apiVersion", json_string(kind_info(kind)->api_version));
    json_object_set_new(object, "kind", json_string(kind_info(kind)->name));
    struct object_ref ref = object_ref_of(kind, object);
    AUTO_FAULT struct fault fault = {0};
    if (!object_is_valid(kind, object, &fault))
        return fault_to_error(&fault, ref);
    AUTO_JSON json_t *current = NULL;
    TRY(batch_find(batch, ref, &current));
    if (current) {
        TRY(check_is_current(ref, object, current));
        inherit_metadata(object, current);
        if (json_equal(object, current))
            return NULL;
    } else {
        create_metadata(object);
    }
    json_object_set_new(JSON_AT(object, "metadata"), "resourceVersion", json_sprintf("%" PRIu64, batch->revision + 1));
    AUTO_JSON json_t *copy = json_deep_copy(object);
    record_change(batch, ref, copy, false);
    return NULL;
}

struct error *batch_replace(struct batch *batch, struct object_ref ref, json_t *object)
{
    AUTO_FREE char *key = object_ref_key(ref), *new_key = object_ref_key(object_ref_of(ref.kind, object));
    if (!text_equal(key, new_key))
        return error_new(EINVAL, "%s: the name and namespace cannot change", object_ref_to_text(ref).text);
    return batch_put(batch, ref.kind, object);
}

struct error *batch_delete(struct batch *batch, struct object_ref ref)
{
    AUTO_JSON json_t *current = NULL;
    AUTO_ERROR struct error *error = batch_get(batch, ref, &current);
    if (error && error->code != EBADMSG)
        return TAKE_PTR(error);
    AUTO_JSON json_t *name = object_new(ref);
    record_change(batch, ref, name, true);
    return NULL;
}
