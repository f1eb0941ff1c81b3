#include "kube/manifest.h"

#include "kube/reading/paths.h"
#include "kube/reading/source.h"
#include "kube/schema/formats.h"
#include "kube/validate.h"

/* One object as it was written. The items of a PodList or the like take their type from the list. */
struct document {
    const char *file;
    const struct source_node *root;
    const char *api_version;
    const char *kind;
};

void manifest_set_done(struct manifest_set *set)
{
    VECTOR_FOR_EACH (manifest, &set->objects)
        json_decref((*manifest)->object);
    VECTOR_DONE(&set->objects);
    VECTOR_DONE(&set->skipped);
    VECTOR_DONE(&set->empty_files);
    VECTOR_DONE(&set->invalid);
    map_done(&set->by_name);
    arena_done(&set->arena);
}

const struct manifest *manifest_set_find(const struct manifest_set *set, struct object_ref ref)
{
    AUTO_FREE char *key = object_ref_key(ref);
    return map_get_text(&set->by_name, key);
}

unsigned manifest_line(const struct manifest *manifest, const char *field)
{
    return source_line(manifest->source, field);
}

struct error *manifest_error(const struct manifest *manifest, const char *field, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FAULT struct fault fault = {xstrdup(field), xvasprintf(format, args)};
    va_end(args);
    struct error *error = fault_to_error(&fault, object_ref_of(manifest->kind, manifest->object));
    return must_allocate(error_wrap(error, "%s:%u", manifest->file, manifest_line(manifest, field)));
}

static struct slice api_group(const char *api_version)
{
    struct slice rest = slice_of_text(api_version), group = {0};
    slice_take_until(&rest, '/', &group);
    return group;
}

/* Other projects have kinds named Service and AuthorizationPolicy too, in groups of their own. */
static bool is_foreign_group(const char *api_version, const struct kind_info *info)
{
    AUTO_FREE char *group = slice_dup(api_group(api_version)), *own = slice_dup(api_group(info->api_version));
    struct slice similar;
    return strchr(api_version, '.') && *group && !words_find_similar(own, group, &similar) &&
           !(strstr(own, "istio") && strstr(group, "istio"));
}

/* Sets *ret_used. A type that is nearly one of Lateen's is an error, because skipping it could drop a policy. */
static struct error *identify(const struct document *document, bool *ret_used, enum kind *ret_kind)
{
    *ret_used = false;
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        const struct kind_info *info = kind_info(kind);
        struct slice similar;
        if (info->live_only || !words_find_similar(info->name, document->kind, &similar) ||
            is_foreign_group(document->api_version, info))
            continue;
        if (!text_equal(document->kind, info->name))
            return source_error(document->file, source_line(document->root, "kind"),
                                "unknown kind \"%s\"; did you mean %s?", document->kind, info->name);
        if (!kind_has_version(kind, document->api_version))
            return source_error(document->file, source_line(document->root, "apiVersion"),
                                "the apiVersion of %s is %s, not \"%.100s\"", info->name, info->api_version,
                                document->api_version);
        *ret_used = true;
        *ret_kind = kind;
        return NULL;
    }
    if (slice_is(api_group(document->api_version), "security.istio.io") &&
        !text_equal(document->kind, "RequestAuthentication"))
        return source_error(document->file, source_line(document->root, "kind"),
                            "security.istio.io has no kind \"%.100s\"", document->kind);
    return NULL;
}

static void remove_nulls(json_t *value)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        remove_nulls(json_array_get(value, i));
    const char *key;
    json_t *member;
    void *next;
    json_object_foreach_safe (value, next, key, member) {
        if (json_is_null(member))
            json_object_del(value, key);
        else
            remove_nulls(member);
    }
}

static void normalize(const struct kind_info *info, json_t *object)
{
    json_object_set_new(object, "apiVersion", json_string(info->api_version));
    json_object_set_new(object, "kind", json_string(info->name));
    json_t *metadata = JSON_AT(object, "metadata"), *namespace = JSON_AT(metadata, "namespace");
    static const char *const set_by_server[] = {"uid", "resourceVersion", "generation", "managedFields", "selfLink"};
    for (size_t i = 0; i < ARRAY_LEN(set_by_server); i++)
        json_object_del(metadata, set_by_server[i]);
    if (!info->namespaced)
        json_object_del(metadata, "namespace");
    else if (!namespace || (json_is_string(namespace) && json_string_length(namespace) == 0))
        json_object_set_new(metadata, "namespace", json_string("default"));
}

static void add_skipped(struct manifest_set *set, const struct document *document, bool superseded)
{
    const struct source_node *metadata = source_get(document->root, "metadata");
    VECTOR_PUSH(&set->skipped, (struct skipped_manifest){document->file, document->root->line, document->api_version,
                                                         document->kind, source_text(source_get(metadata, "namespace")),
                                                         source_text(source_get(metadata, "name")), superseded});
}

/* As when kubectl applies both, the later of two objects with one name remains. It takes the place of the earlier. */
static void keep(struct manifest_set *set, const struct manifest *manifest)
{
    AUTO_FREE char *key = object_ref_key(object_ref_of(manifest->kind, manifest->object));
    struct manifest *place = map_get_text(&set->by_name, key);
    if (place) {
        const struct kind_info *info = kind_info(place->kind);
        add_skipped(set, &(struct document){place->file, place->source, info->api_version, info->name}, true);
        json_decref(place->object);
    } else {
        place = ARENA_NEW(&set->arena, struct manifest, 1);
        VECTOR_PUSH(&set->objects, place);
        map_put_text(&set->by_name, arena_dup(&set->arena, slice_of_text(key)), place);
    }
    *place = *manifest;
    json_incref(place->object);
}

static struct error *refuse(struct manifest_set *set, const struct manifest *manifest, const struct fault *fault)
{
    if (!set->is_forgiving)
        return manifest_error(manifest, fault->field, "%s", fault->cause);
    struct object_ref ref = object_ref_of(manifest->kind, manifest->object);
    ref.namespace = arena_dup(&set->arena, slice_of_text(ref.namespace));
    ref.name = arena_dup(&set->arena, slice_of_text(ref.name));
    VECTOR_PUSH(&set->invalid, (struct invalid_manifest){ref, manifest->file, manifest_line(manifest, fault->field),
                                                         arena_dup(&set->arena, slice_of_text(fault->field)),
                                                         arena_dup(&set->arena, slice_of_text(fault->cause))});
    return NULL;
}

static struct error *add_object(struct manifest_set *set, const struct document *document, enum kind kind)
{
    AUTO_JSON json_t *object = NULL;
    TRY(source_to_json(document->file, document->root, &object));
    normalize(kind_info(kind), object);
    struct manifest manifest = {kind, object, document->file, document->root};
    AUTO_FAULT struct fault fault = {0};
    if (!object_is_valid(kind, object, &fault))
        return refuse(set, &manifest, &fault);
    remove_nulls(object);
    keep(set, &manifest);
    return NULL;
}

/* Two objects with no "---" between them read as one, and the first would be lost unnoticed. */
static struct error *check_is_one_object(const struct document *document)
{
    const struct source_member *first = NULL;
    for (size_t i = 0; i < document->root->count; i++) {
        const struct source_member *member = &document->root->members[i];
        if (member->merged || !text_equal(member->key, "kind"))
            continue;
        if (first)
            return source_error(document->file, member->line,
                                "duplicate key \"kind\", after line %u; is a \"---\" missing between two objects?",
                                first->line);
        first = member;
    }
    return NULL;
}

static struct error *read_type(struct document *document)
{
    const struct source_node *root = document->root;
    if (root->type != SOURCE_MAP)
        return source_error(document->file, root->line, "expected an object with apiVersion and kind, not %s",
                            root->type == SOURCE_LIST ? "a list; put several objects in a List" : "a single value");
    TRY(check_is_one_object(document));
    document->api_version = text_or(source_text(source_get(root, "apiVersion")), document->api_version);
    document->kind = text_or(source_text(source_get(root, "kind")), document->kind);
    if (text_is_empty(document->kind) || text_is_empty(document->api_version))
        return source_error(document->file, root->line, "the object has no %s",
                            text_is_empty(document->kind) ? "kind" : "apiVersion");
    for (const char *at = document->kind; *at; at++) { /* Such a one could pass for a kind that Lateen skips. */
        if ((uint8_t)*at > '~')
            return source_error(document->file, source_line(root, "kind"), "the kind must be written in ASCII");
    }
    return NULL;
}

static struct error *add_document(struct manifest_set *set, struct document document);

static struct error *add_items(struct manifest_set *set, const struct document *list, struct slice item_kind)
{
    const struct source_member *items = source_find(list->root, "items");
    for (size_t i = 0; i < list->root->count; i++) {
        const struct source_member *member = &list->root->members[i];
        if (member != items && !words_include("apiVersion kind metadata", member->key))
            return source_error(list->file, member->line, "a list has one field \"items\", and no other \"%.100s\"",
                                member->key);
    }
    if (!items || items->value->type == SOURCE_NULL)
        return NULL;
    if (items->value->type != SOURCE_LIST)
        return source_error(list->file, items->line, "items: must be a list");
    struct document item = {list->file, NULL, item_kind.len > 0 ? list->api_version : "",
                            arena_dup(&set->arena, item_kind)};
    for (size_t i = 0; i < items->value->count; i++) {
        item.root = items->value->members[i].value;
        TRY(add_document(set, item));
    }
    return NULL;
}

static struct error *add_document(struct manifest_set *set, struct document document)
{
    if (document.root->type == SOURCE_NULL)
        return NULL;
    TRY(read_type(&document));
    struct slice item_kind = slice_of_text(document.kind);
    if (slice_take_suffix(&item_kind, "List") && (item_kind.len == 0 || source_find(document.root, "items")))
        return add_items(set, &document, item_kind);
    if (source_find(document.root, "items") && text_equal(document.api_version, "v1"))
        return add_items(set, &document, (struct slice){0});
    bool used;
    enum kind kind = 0;
    TRY(identify(&document, &used, &kind));
    if (used)
        return add_object(set, &document, kind);
    add_skipped(set, &document, false);
    return NULL;
}

struct error *manifest_set_parse(struct manifest_set *set, const char *file, struct slice text)
{
    file = arena_dup(&set->arena, slice_of_text(file));
    AUTO_VECTOR struct source_documents roots = {0};
    TRY(source_read(&set->arena, file, text, &roots));
    size_t earlier = manifest_set_count(set);
    VECTOR_FOR_EACH (root, &roots)
        TRY(add_document(set, (struct document){file, *root, "", ""}));
    if (manifest_set_count(set) == earlier)
        VECTOR_PUSH(&set->empty_files, file);
    return NULL;
}

static struct error *add_file(void *set, const char *file, struct slice text)
{
    return manifest_set_parse(set, file, text);
}

struct error *manifest_set_load(struct manifest_set *set, const struct text_list *paths)
{
    return manifest_files_read(paths, add_file, set);
}
