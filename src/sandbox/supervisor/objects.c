#include "sandbox/supervisor/objects.h"

#include "base/text.h"

void objects_done(struct objects *objects)
{
    json_decref(objects->applied);
    plan_free(objects->plan);
}

static struct error *delete_if_stored(struct directory *store, struct object_ref ref)
{
    AUTO_ERROR struct error *error = directory_delete(store, ref);
    return error && error->code != ENOENT ? TAKE_PTR(error) : NULL;
}

static struct error *delete_listed(void *store, enum kind kind, json_t *object)
{
    return delete_if_stored(store, object_ref_of(kind, object));
}

static struct error *delete_namespace_content(struct directory *store, const char *namespace)
{
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        if (kind_info(kind)->namespaced)
            TRY(directory_list(store, kind, namespace, delete_listed, store));
    }
    return NULL;
}

static bool is_continued(const struct plan *old, const struct plan *new, const char *key)
{
    const struct planned_pod *before = map_get_text(&old->pods_by_key, key);
    const struct planned_pod *after = map_get_text(&new->pods_by_key, key);
    return before ? after && after->serial == before->serial : json_object_get(new->objects, key) != NULL;
}

static struct error *delete_departed(struct directory *store, const struct plan *old, const struct plan *new)
{
    const char *key;
    json_t *object;
    json_object_foreach (old->objects, key, object) {
        if (is_continued(old, new, key))
            continue;
        struct object_ref ref = plan_ref_of(object);
        if (ref.kind == KIND_NAMESPACE)
            TRY(delete_namespace_content(store, ref.name));
        TRY(delete_if_stored(store, ref));
    }
    return NULL;
}

static struct error *store_planned(struct directory *store, const json_t *object, bool is_new)
{
    struct object_ref ref = plan_ref_of(object);
    TRY(directory_apply(store, ref.kind, object));
    if (ref.kind == KIND_GATEWAY) {
        AUTO_JSON json_t *addresses =
            json_pack("{s{sO?}}", "status", "addresses", JSON_AT(object, "status", "addresses"));
        return directory_patch(store, ref, addresses);
    }
    if (!is_new || !JSON_AT(object, "status"))
        return NULL;
    AUTO_JSON json_t *patch = ref.kind == KIND_POD ? json_pack("{s{ss}}", "status", "phase", "Pending")
                                                   : json_pack("{sO}", "status", JSON_AT(object, "status"));
    return directory_patch(store, ref, patch);
}

static struct error *write_difference(struct directory *store, const struct plan *old, const struct plan *new)
{
    if (old)
        TRY(delete_departed(store, old, new));
    const char *key;
    json_t *object;
    json_object_foreach (new->objects, key, object) {
        const json_t *before = old && is_continued(old, new, key) ? json_object_get(old->objects, key) : NULL;
        if (!json_equal(before, object))
            TRY(store_planned(store, object, !before));
    }
    return NULL;
}

static struct error *commit(struct directory *store, const struct plan *old, const struct plan *new)
{
    TRY(directory_begin(store));
    struct error *error = write_difference(store, old, new);
    if (!error)
        return directory_commit(store, NULL);
    directory_abandon(store);
    return error;
}

static void withdraw(const struct objects *objects, json_t *applied, const json_t *manifest, json_t *missing)
{
    struct object_ref ref = plan_ref_of(manifest);
    AUTO_FREE char *own_key = plan_key(ref);
    if (ref.kind == KIND_NAMESPACE ? !plan_find(objects->plan, ref) : !json_object_get(objects->applied, own_key))
        json_array_append_new(missing, json_string(object_ref_to_text(ref).text));
    json_object_del(applied, own_key);
    if (ref.kind != KIND_NAMESPACE)
        return;
    const char *key;
    json_t *other;
    void *next;
    json_object_foreach_safe (applied, next, key, other) {
        if (text_equal(object_namespace(other), ref.name))
            json_object_del(applied, key);
    }
}

/* The command has validated them, but it may be of a later release than this supervisor. */
static struct error *check_kinds(const json_t *manifests)
{
    JSON_FOR_EACH (manifest, manifests) {
        enum kind kind;
        if (!kind_parse(JSON_TEXT(manifest, "kind"), &kind))
            return error_new(
                EINVAL, "the lateen that started this sandbox does not know the kind \"%s\"; take it down and up again",
                JSON_TEXT(manifest, "kind"));
    }
    return NULL;
}

struct error *objects_change(struct objects *objects, const struct plan_options *options, struct directory *store,
                             struct object_change *change)
{
    change->missing = json_array();
    TRY(check_kinds(change->manifests));
    AUTO_JSON json_t *applied = objects->applied ? json_copy(objects->applied) : json_object();
    JSON_FOR_EACH (manifest, change->manifests) {
        AUTO_FREE char *key = plan_key_of(manifest);
        if (change->deletes)
            withdraw(objects, applied, manifest, change->missing);
        else
            json_object_set(applied, key, manifest);
    }
    AUTO_JSON json_t *all = json_array();
    const char *key;
    json_t *manifest;
    json_object_foreach (applied, key, manifest)
        json_array_append(all, manifest);

    AUTO(plan_free) struct plan *plan = NULL;
    struct plan_fault fault = {0};
    struct error *error = plan_make(options, all, objects->plan, &plan, &fault);
    change->faulty = json_incref((json_t *)fault.manifest);
    change->field = fault.field;
    TRY(error);
    TRY(commit(store, objects->plan, plan));
    objects_done(objects);
    *objects = (struct objects){.applied = TAKE_PTR(applied), .plan = TAKE_PTR(plan)};
    return NULL;
}
