#include "cli/inspect/view.h"

#include "cli/inspect/cluster.h"
#include "cli/inspect/exclusions.h"
#include "cli/manifests.h"
#include "kube/directory.h"
#include "kube/patch.h"
#include "kube/validate.h"
#include "sandbox/location.h"
#include "sandbox/plan/layout.h"
#include "sandbox/plan/plan.h"

int view_flags_check(const struct view_flags *flags, const struct usage *usage)
{
    if (flags->output && !text_equal(flags->output, "text") && !view_flags_want_json(flags))
        return command_misused(usage, "--output takes text or json, not \"%s\"", flags->output);
    if (flags->sandbox && flags->files.len > 0)
        return command_misused(usage, "give -f or --sandbox, not both");
    if ((flags->sandbox || flags->files.len > 0) && (flags->cluster.kubeconfig || flags->cluster.context))
        return command_misused(usage, "--kubeconfig and --context cannot be used together with -f or --sandbox");
    return EXIT_OK;
}

bool view_flags_want_json(const struct view_flags *flags)
{
    return text_equal(flags->output, "json");
}

void view_flags_done(struct view_flags *flags)
{
    text_list_done(&flags->files);
}

/* One of the first three is set. */
struct source {
    json_t *planned; /* By object_ref_key. */
    struct directory *directory;
    struct cluster *cluster;
    struct view *view;
    json_t *config_map;
    json_t *namespaces; /* Whether each is discovered, by name. */
};

static void source_done(struct source *source)
{
    json_decref(source->planned);
    directory_free(source->directory);
    cluster_free(source->cluster);
    json_decref(source->config_map);
    json_decref(source->namespaces);
}

static struct error *open_files(struct source *source, const struct text_list *paths)
{
    TRY(command_load_manifests(&source->view->manifests, paths));
    AUTO_JSON json_t *manifests = json_array();
    VECTOR_FOR_EACH (manifest, &source->view->manifests.objects)
        json_array_append(manifests, (*manifest)->object);
    AUTO_JSON json_t *objects = NULL;
    TRY(plan_settled_cluster(manifests, &objects));
    source->planned = json_object();
    for (size_t i = 0; i < json_array_size(objects); i++) {
        AUTO_FREE char *key = object_ref_key(plan_ref_of(json_array_get(objects, i)));
        json_object_set(source->planned, key, json_array_get(objects, i));
    }
    return NULL;
}

static struct error *open_source(struct source *source, const struct view_flags *flags)
{
    if (flags->files.len > 0)
        return open_files(source, &flags->files);
    if (flags->sandbox) {
        AUTO_FREE char *path = NULL;
        TRY(sandbox_find_store(&path));
        TRY(directory_open(path, DIRECTORY_MUST_EXIST, &source->directory));
        return directory_begin(source->directory); /* So that all kinds are of one revision. */
    }
    struct store_choice choice = flags->cluster;
    choice.is_for_command = true;
    struct error *error = cluster_open(&choice, &source->cluster);
    if (!error || error->code != ENXIO)
        return error;
    AUTO_ERROR struct error *none = error;
    return error_new(EINVAL, "%s. Without one, give -f PATH for manifests, or --sandbox for the running sandbox",
                     none->text);
}

/* Only a cluster applies the query's fields, so `visit` checks for itself. */
static struct error *list(struct source *source, const struct store_query *query, cluster_visit_fn *visit,
                          void *context)
{
    if (source->cluster)
        return cluster_list(source->cluster, query, visit, context);
    if (source->directory)
        return directory_list(source->directory, query->kind, query->namespace, visit, context);
    const char *key;
    json_t *object;
    json_object_foreach (source->planned, key, object) {
        if (text_equal(JSON_TEXT(object, "kind"), kind_info(query->kind)->name))
            TRY(visit(context, query->kind, object));
    }
    return NULL;
}

static struct error *locate(const struct view *view, struct object_ref ref, struct error *error)
{
    const struct manifest *manifest = error ? manifest_set_find(&view->manifests, ref) : NULL;
    return manifest ? error_wrap(error, "%s:%u", manifest->file, manifest_line(manifest, "")) : error;
}

struct search {
    struct object_ref wanted;
    json_t **found;
};

static struct error *keep_if_wanted(void *context, enum kind kind UNUSED, json_t *object)
{
    const struct search *search = context;
    if (!*search->found && text_equal(object_name(object), search->wanted.name) &&
        text_equal(object_namespace(object), search->wanted.namespace))
        *search->found = json_incref(object);
    return NULL;
}

static struct error *find_config_map(struct source *source, const char *namespace, const char *name)
{
    struct search search = {{KIND_CONFIG_MAP, namespace, name}, &source->config_map};
    AUTO_FREE char *fields = xasprintf("metadata.name=%s", name);
    return list(source, &(struct store_query){KIND_CONFIG_MAP, namespace, .fields = fields}, keep_if_wanted, &search);
}

static struct error *find_named_config(struct source *source, const char *chosen, struct translator_settings *settings)
{
    struct slice name = slice_of_text(chosen), namespace = {0};
    slice_take_until(&name, '/', &namespace);
    AUTO_FREE char *namespace_text = slice_dup(namespace), *name_text = slice_dup(name);
    if (!object_ref_is_valid((struct object_ref){KIND_CONFIG_MAP, namespace_text, name_text}))
        return error_new(EINVAL, "--mesh-config-map takes NAMESPACE/NAME, not \"%s\"", chosen);
    TRY(find_config_map(source, namespace_text, name_text));
    if (!source->config_map)
        return error_new(EINVAL, "there is no ConfigMap %s/%s", namespace_text, name_text);
    settings->system_namespace = settings->root_namespace = object_namespace(source->config_map);
    return NULL;
}

/* The chart's name, and then Istio's, which is also the sandbox's. */
static struct error *find_usual_config(struct source *source)
{
    AUTO_ERROR struct error *error =
        source->directory ? NULL : find_config_map(source, SYSTEM_NAMESPACE, "lateen-mesh");
    if (!error && !source->config_map)
        error = find_config_map(source, SYSTEM_NAMESPACE, "istio");
    if (error && error->code != EPERM)
        return TAKE_PTR(error);
    if (source->cluster && !source->config_map) /* The answer may still be right, so the user gets one. */
        command_warn("assuming the default mesh configuration: %s",
                     error ? error->text
                           : SYSTEM_NAMESPACE " has no ConfigMap lateen-mesh or istio; see --mesh-config-map");
    return NULL;
}

static struct error *start_translator(struct source *source, const char *config_name,
                                      struct translator_settings settings)
{
    TRY(config_name ? find_named_config(source, config_name, &settings) : find_usual_config(source));
    AUTO(mesh_config_release) struct mesh_config *config = NULL;
    struct object_ref ref = object_ref_of(KIND_CONFIG_MAP, source->config_map);
    TRY(locate(source->view, ref, mesh_config_read(source->config_map, &config)));
    for (size_t i = 0; source->planned && i < config->ignored.len; i++)
        command_warn("%s: %s has no effect", object_ref_to_text(ref).text, config->ignored.items[i]);
    settings.config = config;
    settings.omit_conditions = true;
    source->view->translator = translator_new(&settings);
    return NULL;
}

static bool is_discovered(struct source *source, enum kind kind, const json_t *object)
{
    const struct translator *translator = source->view->translator;
    if (kind == KIND_NAMESPACE)
        json_object_set_new(source->namespaces, object_name(object),
                            json_boolean(translator_discovers(translator, object_name(object), object_labels(object))));
    const json_t *known = json_object_get(source->namespaces, object_namespace(object));
    return !kind_info(kind)->namespaced ||
           (known ? json_is_true(known) : translator_discovers(translator, object_namespace(object), NULL));
}

static struct error *put(void *context, enum kind kind, json_t *object)
{
    struct source *source = context;
    if (!is_discovered(source, kind, object))
        return NULL;
    if (kind == KIND_POD)
        exclusions_keep(source->view, object);
    AUTO_ERROR struct error *error = translator_put(source->view->translator, kind, object);
    if (source->planned)
        return locate(source->view, object_ref_of(kind, object), TAKE_PTR(error));
    if (error) /* As in the control plane, one bad object stops nothing else. */
        command_warn("%s", error->text);
    return NULL;
}

/* As the leader would. */
static struct error *allocate_addresses(struct source *source)
{
    struct translator *translator = source->view->translator;
    for (struct stale_status stale; translator_take_stale_status(translator, &stale);) {
        AUTO_STATUS_PATCH struct status_patch patch = translator_plan_status(translator, stale.ref, 0);
        if (!patch.merge)
            continue;
        AUTO_FREE char *key = object_ref_key(stale.ref);
        json_object_set_new(source->planned, key, patch_merge(json_object_get(source->planned, key), patch.merge));
        TRY(put(source, stale.ref.kind, json_object_get(source->planned, key)));
    }
    return NULL;
}

struct tally {
    const struct translator *translator;
    size_t count;
    struct object_text first;
};

static struct error *count_object(void *context, enum kind kind, json_t *object)
{
    struct tally *tally = context;
    if (translator_is_addressed_by(tally->translator, object) && tally->count++ == 0)
        tally->first = object_ref_to_text(object_ref_of(kind, object));
    return NULL;
}

/* The answer does not depend on these kinds, so the right to list them is not needed. */
static void warn_of_ignored_objects(struct source *source, const char *namespace)
{
    AUTO_ERROR struct error *failure = NULL;
    for (int i = 0; i < IGNORED_KIND_COUNT && (!failure || failure->code == EPERM); i++) {
        struct tally tally = {.translator = source->view->translator};
        const struct store_query query = {.kind = ignored_kind(i), .namespace = namespace};
        AUTO_ERROR struct error *error = list(source, &query, count_object, &tally);
        AUTO_FREE char *subject = tally.count > 1 ? xasprintf("and %zu more are", tally.count - 1) : xstrdup("is");
        if (tally.count > 0)
            command_warn("%s %s left out: Lateen does not act on this kind of %s", tally.first.text, subject,
                         kind_info(query.kind)->api_version);
        if (error) {
            error_free(failure);
            failure = TAKE_PTR(error);
        }
    }
    if (failure)
        command_warn("cannot look for Istio objects that Lateen does not act on: %s", failure->text);
}

static struct error *read_objects(struct view *view, const struct view_flags *flags,
                                  const struct translator_settings *settings)
{
    __attribute__((cleanup(source_done))) struct source source = {.view = view, .namespaces = json_object()};
    TRY(open_source(&source, flags));
    TRY(start_translator(&source, flags->mesh_config_map, *settings));
    for (int kind = 0; kind < KIND_COUNT; kind++) { /* Namespaces are the first. */
        const struct store_query query = {.kind = kind, .fields = kind == KIND_POD ? "status.phase!=Failed" : NULL};
        if (translator_reads(kind))
            TRY(list(&source, &query, put, &source));
    }
    if (source.cluster)
        warn_of_ignored_objects(&source, flags->namespace);
    return source.planned ? allocate_addresses(&source) : NULL;
}

static struct error *index_resource(struct mesh_index *mesh, enum translated_type type, struct slice encoding)
{
    if (type == TRANSLATED_POLICY) {
        const struct policy *policy;
        TRY(policy_decode(encoding, NULL, &policy));
        mesh_put_policy(mesh, policy);
    } else {
        struct mesh_address address;
        TRY(mesh_address_decode(encoding, NULL, 0, &address));
        mesh_put_address(mesh, address);
    }
    return NULL;
}

static void on_changed(void *mesh, enum translated_type type, const char *name, struct slice encoding)
{
    AUTO_ERROR struct error *error = index_resource(mesh, type, encoding);
    if (error)
        command_warn("proxies reject %s: %s", name, error->text);
}

static void on_removed(void *mesh, enum translated_type type, const char *name)
{
    (type == TRANSLATED_POLICY ? mesh_remove_policy : mesh_remove_address)(mesh, name);
}

struct error *view_load(struct view *view, const struct view_flags *flags, const struct translator_settings *settings)
{
    view->mesh = mesh_index_new();
    view->excluding_pods = json_object();
    TRY(read_objects(view, flags, settings));
    translator_flush(view->translator, &(struct translator_output){on_changed, on_removed, view->mesh});
    return NULL;
}

void view_done(struct view *view)
{
    json_decref(view->excluding_pods);
    mesh_index_free(view->mesh);
    translator_free(view->translator);
    manifest_set_done(&view->manifests);
}
