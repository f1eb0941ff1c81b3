#include "cli/view/view.h"

#include "cli/view/exclusions.h"
#include "cli/view/remotes.h"
#include "kube/directory.h"
#include "kube/patch.h"
#include "kube/validate.h"

struct loader {
    struct view *view;
    bool is_quiet;
    json_t *namespaces; /* Whether each is discovered, by name. */
};

static struct error *locate(const struct view *view, struct object_ref ref, struct error *error)
{
    const struct manifest *manifest = error ? manifest_set_find(&view->site.manifests, ref) : NULL;
    return manifest ? error_wrap(error, "%s:%u", manifest->file, manifest_line(manifest, "")) : error;
}

static struct error *find_config_map(struct view *view, const char *namespace, const char *name)
{
    AUTO_FREE char *fields = xasprintf("metadata.name=%s", name);
    AUTO_JSON json_t *found = NULL;
    TRY(site_collect(&view->site, &(struct store_query){KIND_CONFIG_MAP, namespace, .fields = fields}, &found));
    view->config_map = json_incref(json_array_get(found, 0));
    return NULL;
}

static struct error *find_named_config(struct view *view, const char *chosen)
{
    struct slice name = slice_of_text(chosen), namespace = {0};
    slice_take_until(&name, '/', &namespace);
    AUTO_FREE char *namespace_text = slice_dup(namespace), *name_text = slice_dup(name);
    if (!object_ref_is_valid((struct object_ref){KIND_CONFIG_MAP, namespace_text, name_text}))
        return error_new(EINVAL, "--mesh-config-map takes NAMESPACE/NAME, not \"%s\"", chosen);
    TRY(find_config_map(view, namespace_text, name_text));
    return view->config_map ? NULL : error_new(EINVAL, "there is no ConfigMap %s/%s", namespace_text, name_text);
}

/* That of the revision which the proxies use, as far as the user may see. */
static char *name_chart_config(const struct site *site)
{
    const struct store_query query = {KIND_DAEMON_SET, site->system_namespace, .labels = NAME_LABEL "=" PROXY_NAME};
    AUTO_JSON json_t *proxies = NULL;
    error_free(site_collect(site, &query, &proxies));
    return name_for_revision(MESH_CONFIG_NAME, object_annotation(json_array_get(proxies, 0), REVISION_KEY));
}

/* The chart's name, and then Istio's, which is also the sandbox's. */
static struct error *find_usual_config(struct view *view)
{
    const struct site *site = &view->site;
    AUTO_FREE char *name = name_chart_config(site);
    AUTO_ERROR struct error *error = site->directory ? NULL : find_config_map(view, site->system_namespace, name);
    if (!error && !view->config_map)
        error = find_config_map(view, site->system_namespace, "istio");
    if (error && error->code != EPERM)
        return TAKE_PTR(error);
    if (!error && !view->config_map)
        error =
            error_new(ENOENT, "%s has no ConfigMap %s or istio; see --mesh-config-map", site->system_namespace, name);
    if (site->cluster && error) /* The answer may still be right, so the user gets one. */
        command_warn("assuming the default mesh configuration: %s", error->text);
    return NULL;
}

static struct error *start_translator(struct loader *loader, const char *config_name,
                                      struct translator_settings settings)
{
    struct view *view = loader->view;
    TRY(config_name ? find_named_config(view, config_name) : find_usual_config(view));
    AUTO(mesh_config_release) struct mesh_config *config = NULL;
    struct object_ref ref = object_ref_of(KIND_CONFIG_MAP, view->config_map);
    TRY(locate(view, ref, mesh_config_read(view->config_map, &config)));
    for (size_t i = 0; view->site.planned && !loader->is_quiet && i < config->ignored.len; i++)
        command_warn("%s: %s has no effect", object_ref_to_text(ref).text, config->ignored.items[i]);
    settings.system_namespace = settings.root_namespace = text_or(ref.namespace, view->site.system_namespace);
    settings.revision = text_or(object_label(view->config_map, REVISION_KEY), NULL);
    settings.cluster_id = text_or(JSON_TEXT(view->config_map, "data", "clusterName"), NULL);
    settings.cluster_domain = text_or(JSON_TEXT(view->config_map, "data", "clusterDomain"), NULL);
    settings.multi_network = text_equal(JSON_TEXT(view->config_map, "data", "multiCluster"), "true");
    settings.config = config;
    settings.omit_conditions = true;
    view->translator = translator_new(&settings);
    return NULL;
}

static bool is_discovered(struct loader *loader, enum kind kind, const json_t *object)
{
    const struct translator *translator = loader->view->translator;
    if (kind == KIND_NAMESPACE)
        json_object_set_new(loader->namespaces, object_name(object),
                            json_boolean(translator_discovers(translator, object_name(object), object_labels(object))));
    const json_t *known = json_object_get(loader->namespaces, object_namespace(object));
    return !kind_info(kind)->namespaced ||
           (known ? json_is_true(known) : translator_discovers(translator, object_namespace(object), NULL));
}

static struct error *put(void *context, enum kind kind, json_t *object)
{
    struct loader *loader = context;
    if (!is_discovered(loader, kind, object))
        return NULL;
    if (kind == KIND_POD)
        exclusions_keep(loader->view, object);
    AUTO_ERROR struct error *error = translator_put(loader->view->translator, kind, object);
    if (loader->view->site.planned)
        return locate(loader->view, object_ref_of(kind, object), TAKE_PTR(error));
    if (error && !loader->is_quiet) /* As in the control plane, one bad object stops nothing else. */
        command_warn("%s", error->text);
    return NULL;
}

/* As the leader would. */
static struct error *allocate_addresses(struct loader *loader)
{
    struct translator *translator = loader->view->translator;
    for (struct stale_status stale; translator_take_stale_status(translator, &stale);) {
        AUTO_STATUS_PATCH struct status_patch patch = translator_plan_status(translator, stale.ref, 0);
        if (!patch.merge)
            continue;
        AUTO_FREE char *key = object_ref_key(stale.ref);
        json_object_set_new(loader->view->site.planned, key,
                            patch_merge(json_object_get(loader->view->site.planned, key), patch.merge));
        TRY(put(loader, stale.ref.kind, json_object_get(loader->view->site.planned, key)));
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
static void warn_of_ignored_objects(const struct view *view, const char *namespace)
{
    AUTO_ERROR struct error *failure = NULL;
    for (int i = 0; i < IGNORED_KIND_COUNT && (!failure || failure->code == EPERM); i++) {
        struct tally tally = {.translator = view->translator};
        const struct store_query query = {.kind = ignored_kind(i), .namespace = namespace};
        AUTO_ERROR struct error *error = site_list(&view->site, &query, count_object, &tally);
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

static struct error *read_objects(struct view *view, const struct site_flags *flags,
                                  const struct translator_settings *settings)
{
    AUTO_JSON json_t *namespaces = json_object();
    struct loader loader = {view, flags->is_for_analysis, namespaces};
    TRY(start_translator(&loader, flags->mesh_config_map, *settings));
    for (int kind = 0; kind < KIND_COUNT; kind++) { /* Namespaces are the first. */
        const struct store_query query = {.kind = kind, .fields = kind == KIND_POD ? "status.phase!=Failed" : NULL};
        if (translator_reads(kind))
            TRY(site_list(&view->site, &query, put, &loader));
    }
    if (view->site.cluster && !loader.is_quiet)
        warn_of_ignored_objects(view, flags->namespace);
    return view->site.planned ? allocate_addresses(&loader) : NULL;
}

static void on_changed(void *mesh, enum translated_type type, const char *name, struct slice encoding)
{
    AUTO_ERROR struct error *error = mesh_put_encoded(mesh, type == TRANSLATED_POLICY, encoding);
    if (error)
        command_warn("proxies reject %s: %s", name, error->text);
}

static void on_removed(void *mesh, enum translated_type type, const char *name)
{
    (type == TRANSLATED_POLICY ? mesh_remove_policy : mesh_remove_address)(mesh, name);
}

struct error *view_load(struct view *view, const struct site_flags *flags, const struct translator_settings *settings)
{
    view->mesh = mesh_index_new();
    view->excluding_pods = json_object();
    view->recalled = json_object();
    TRY(site_open(&view->site, flags));
    if (view->site.directory)
        TRY(directory_begin(view->site.directory)); /* So that all kinds are of one revision. */
    TRY(read_objects(view, flags, settings));
    if (view->site.directory)
        directory_abandon(view->site.directory);
    view_add_remotes(view);
    translator_flush(view->translator, &(struct translator_output){on_changed, on_removed, view->mesh});
    return NULL;
}

void view_done(struct view *view)
{
    json_decref(view->recalled);
    json_decref(view->excluding_pods);
    json_decref(view->config_map);
    mesh_index_free(view->mesh);
    translator_free(view->translator);
    site_done(&view->site);
}

json_t *view_recall(const struct view *view, enum kind kind, const char *namespace)
{
    AUTO_FREE char *key = object_ref_key((struct object_ref){kind, namespace, ""});
    if (json_object_get(view->recalled, key))
        return json_object_get(view->recalled, key);
    json_t *by_name = json_ensure_object(view->recalled, key);
    const struct store_query query = {kind, .namespace = kind_info(kind)->namespaced ? namespace : NULL};
    AUTO_ERROR struct error *error = site_list(&view->site, &query, visit_to_file_by_name, by_name);
    if (error)
        command_warn("leaving %s out of account: %s", kind_info(kind)->plural, error->text);
    return by_name;
}

json_t *view_recall_one(const struct view *view, struct object_ref ref)
{
    return json_object_get(view_recall(view, ref.kind, ref.namespace), ref.name);
}
