#include "cli/inspect/view.h"

#include "cli/manifests.h"
#include "kube/directory.h"
#include "sandbox/location.h"
#include "sandbox/plan/plan.h"

int view_flags_check(const struct view_flags *flags, const struct usage *usage)
{
    if (flags->output && !text_equal(flags->output, "text") && !view_flags_want_json(flags))
        return command_misused(usage, "--output takes text or json, not \"%s\"", flags->output);
    if (flags->sandbox && flags->files.len > 0)
        return command_misused(usage, "give -f or --sandbox, not both");
    const struct cluster_choice *cluster = &flags->cluster;
    if ((flags->sandbox || flags->files.len > 0) &&
        (cluster->store.kubeconfig || cluster->store.context || cluster->mesh_config_map))
        return command_misused(usage, "the flags that choose a cluster cannot be used together with -f or --sandbox");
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

static struct error *put_from_file(struct view *view, const json_t *object)
{
    enum kind kind;
    if (!kind_parse(JSON_TEXT(object, "kind"), &kind) || !translator_reads(kind))
        return NULL;
    struct error *error = translator_put(view->translator, kind, object);
    const struct manifest *manifest = error ? manifest_set_find(&view->manifests, object_ref_of(kind, object)) : NULL;
    return manifest ? error_wrap(error, "%s:%u", manifest->file, manifest_line(manifest, "")) : error;
}

static struct error *read_files(struct view *view, const struct text_list *paths)
{
    TRY(command_load_manifests(&view->manifests, paths));
    AUTO_JSON json_t *manifests = json_array();
    VECTOR_FOR_EACH (manifest, &view->manifests.objects)
        json_array_append(manifests, (*manifest)->object);
    AUTO_JSON json_t *objects = NULL;
    TRY(plan_settled_cluster(manifests, &objects));
    for (size_t i = 0; i < json_array_size(objects); i++)
        TRY(put_from_file(view, json_array_get(objects, i)));
    return NULL;
}

/* As in the control plane, one bad object stops nothing else. */
static struct error *put_from_store(void *translator, enum kind kind, json_t *object)
{
    AUTO_ERROR struct error *error = translator_put(translator, kind, object);
    if (error)
        command_warn("%s", error->text);
    return NULL;
}

static struct error *read_sandbox(struct view *view)
{
    AUTO_FREE char *path = NULL;
    TRY(sandbox_find_store(&path));
    AUTO_DIRECTORY struct directory *store = NULL;
    TRY(directory_open(path, DIRECTORY_MUST_EXIST, &store));
    TRY(directory_begin(store)); /* So that all kinds are of one revision. */
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        if (translator_reads(kind))
            TRY(directory_list(store, kind, NULL, put_from_store, view->translator));
    }
    return NULL;
}

static struct error *read_cluster(struct view *view, const struct cluster_choice *choice,
                                  const struct translator_settings *settings)
{
    AUTO_ERROR struct error *error = cluster_read(choice, settings, &view->translator);
    if (error && error->code == ENXIO)
        return error_new(EINVAL, "%s. Without one, give -f PATH for manifests, or --sandbox for the running sandbox",
                         error->text);
    return TAKE_PTR(error);
}

static struct error *read_objects(struct view *view, const struct view_flags *flags,
                                  const struct translator_settings *settings)
{
    if (flags->files.len == 0 && !flags->sandbox)
        return read_cluster(view, &flags->cluster, settings);
    view->translator = translator_new(settings);
    return flags->sandbox ? read_sandbox(view) : read_files(view, &flags->files);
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
    TRY(read_objects(view, flags, settings));
    translator_flush(view->translator, &(struct translator_output){on_changed, on_removed, view->mesh});
    return NULL;
}

void view_done(struct view *view)
{
    mesh_index_free(view->mesh);
    translator_free(view->translator);
    manifest_set_done(&view->manifests);
}
