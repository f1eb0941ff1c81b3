#include "cli/inject/documents.h"

#include "cli/command.h"
#include "kube/reading/source.h"
#include "kube/schema/formats.h"
#include "kube/validate.h"

/* An object, and where it was written. */
struct written {
    const char *file;
    const struct source_node *source;
    json_t *object;
    const char *kind;
};

/* Any kind that has a pod's template in one of the usual places counts, such as a DeploymentConfig or a Rollout. */
static json_t *find_pod(const struct written *written, const struct source_node **ret_source)
{
    static const char *const paths[][5] = {
        {"spec", "template"}, {"spec", "jobTemplate", "spec", "template"}, {"template"}};
    *ret_source = written->source;
    if (text_equal(written->kind, "Pod"))
        return written->object;
    bool must_have_one =
        words_include("Deployment StatefulSet DaemonSet ReplicaSet ReplicationController Job CronJob", written->kind) &&
        !strchr(JSON_TEXT(written->object, "apiVersion"), '.');
    for (size_t i = 0; i < ARRAY_LEN(paths); i++) {
        json_t *template = json_follow(written->object, paths[i]);
        if (!JSON_AT(template, "spec", "containers") && !(template && must_have_one))
            continue;
        for (const char *const *key = paths[i]; *key; key++)
            *ret_source = source_get(*ret_source, *key);
        return template;
    }
    return NULL;
}

/* The text of an error or a warning begins with an annotation or a field, if it is about one. */
static unsigned line_of(const struct source_node *pod, const char *text)
{
    AUTO_FREE char *first = slice_dup(slice_of(text, strcspn(text, ": ")));
    const struct source_member *annotation = source_find(source_get(source_get(pod, "metadata"), "annotations"), first);
    return annotation ? annotation->line : source_line(pod, first);
}

static struct error *inject_checked(const struct inject_request *request, struct inject_result *ret)
{
    AUTO_FAULT struct fault fault = {0};
    if (!spec_is_valid(KIND_POD, JSON_AT(request->pod, "spec"), &fault))
        return error_new(EINVAL, "%s: %s", fault.field, fault.cause);
    return inject_pod(request, ret);
}

static struct error *inject_workload(const struct documents *documents, const struct written *written)
{
    const struct source_node *source;
    json_t *pod = find_pod(written, &source);
    if (!pod)
        return NULL;
    const char *name = object_name(written->object), *file = written->file, *kind = written->kind;
    struct inject_request request = documents->surroundings;
    request.pod = pod;
    request.namespace = object_namespace(written->object);
    request.workload_name = pod == written->object ? NULL : name;
    AUTO_INJECT_RESULT struct inject_result result = {0};
    AUTO_ERROR struct error *error = inject_checked(&request, &result);
    if (error)
        return source_error(file, line_of(source, error->text), "%s %s: %s", kind, name, error->text);
    JSON_FOR_EACH (warning, result.warnings) {
        const char *text = json_text(warning);
        command_warn("%s:%u: %s %s: %s", file, line_of(source, text), kind, name, text);
    }
    if (result.pod)
        json_object_update(pod, result.pod);
    else
        command_warn("%s:%u: %s %s gets no sidecar: %s", file, written->source->line, kind, name, result.skipped);
    return NULL;
}

/* The items of a DeploymentList or the like take their kind from it. */
static struct error *inject_object(const struct documents *documents, struct written written)
{
    if (!json_is_object(written.object))
        return source_error(written.file, written.source->line, "expected an object with apiVersion and kind");
    written.kind = text_or(JSON_TEXT(written.object, "kind"), written.kind);
    if (text_is_empty(written.kind))
        return source_error(written.file, written.source->line, "the object has no kind");
    const struct source_node *items = source_get(written.source, "items");
    struct slice stem = slice_of_text(written.kind);
    if (!items || items->type != SOURCE_LIST || !slice_take_suffix(&stem, "List"))
        return inject_workload(documents, &written);
    AUTO_FREE char *item_kind = slice_dup(stem);
    for (size_t i = 0; i < items->count; i++)
        TRY(inject_object(documents, (struct written){written.file, items->members[i].value,
                                                      json_array_get(JSON_AT(written.object, "items"), i), item_kind}));
    return NULL;
}

struct error *documents_inject(void *context, const char *file, struct slice text)
{
    struct documents *documents = context;
    AUTO_ARENA struct arena arena = {0};
    AUTO_VECTOR struct source_documents roots = {0};
    TRY(source_read(&arena, file, text, &roots));
    VECTOR_FOR_EACH (root, &roots) {
        if ((*root)->type == SOURCE_NULL)
            continue;
        AUTO_JSON json_t *read = NULL;
        TRY(source_to_json(file, *root, &read));
        AUTO_JSON json_t *object = json_deep_copy(read); /* So that what an alias shares is changed in one place. */
        TRY(inject_object(documents, (struct written){file, *root, object, NULL}));
        json_array_append(documents->output, object);
    }
    return NULL;
}
