#include "cli/view/site.h"

#include "cli/manifests.h"
#include "kube/directory.h"
#include "kube/selector.h"
#include "kube/validate.h"
#include "sandbox/location.h"
#include "sandbox/plan/plan.h"

static struct error *check_flags(const struct site_flags *flags)
{
    if (flags->sandbox && flags->files.len > 0)
        return error_new(EINVAL, "give -f or --sandbox, not both");
    if ((flags->sandbox || flags->files.len > 0) && (flags->cluster.kubeconfig || flags->cluster.context))
        return error_new(EINVAL, "--kubeconfig and --context cannot be used together with -f or --sandbox");
    if (!object_ref_is_valid((struct object_ref){KIND_NAMESPACE, NULL, flags->system_namespace}))
        return error_new(EINVAL, "--system-namespace: \"%s\" is not a valid name", flags->system_namespace);
    return NULL;
}

bool site_command_parse(const struct usage *usage, int argc, char **argv, struct site_flags *flags,
                        struct arguments *arguments)
{
    flags->system_namespace = DEFAULT_SYSTEM_NAMESPACE;
    if (!command_parse(usage, argc, argv, arguments))
        return false;
    for (size_t i = 0; flags->takes_paths && i < arguments->operand_count; i++)
        text_list_add(&flags->files, slice_of_text(arguments->operands[i]));
    flags->namespace = text_or(flags->namespace, NULL);
    AUTO_ERROR struct error *error = check_flags(flags);
    if (error)
        arguments->exit_code = command_misused(usage, "%s", error->text);
    return !error;
}

bool site_flags_want_json(const struct site_flags *flags)
{
    return text_equal(flags->output, "json");
}

void site_flags_done(struct site_flags *flags)
{
    text_list_done(&flags->files);
}

static struct error *open_files(struct site *site, const struct site_flags *flags)
{
    site->manifests.is_forgiving = flags->is_for_analysis;
    TRY(command_load_manifests(&site->manifests, &flags->files));
    AUTO_JSON json_t *manifests = json_array();
    VECTOR_FOR_EACH (manifest, &site->manifests.objects)
        json_array_append(manifests, (*manifest)->object);
    AUTO_JSON json_t *objects = NULL;
    TRY(plan_settled_cluster(manifests, &objects));
    site->planned = json_object();
    JSON_FOR_EACH (object, objects) {
        AUTO_FREE char *key = object_ref_key(plan_ref_of(object));
        json_object_set(site->planned, key, object);
    }
    return NULL;
}

struct error *site_open(struct site *site, const struct site_flags *flags)
{
    site->system_namespace = flags->system_namespace;
    if (flags->files.len > 0)
        return open_files(site, flags);
    if (flags->sandbox) {
        AUTO_FREE char *path = NULL;
        TRY(sandbox_find_store(&path));
        return directory_open(path, DIRECTORY_MUST_EXIST, &site->directory);
    }
    struct error *error = cluster_open(&flags->cluster, &site->cluster);
    if (!error || error->code != ENXIO)
        return error;
    AUTO_ERROR struct error *none = error;
    return error_new(EINVAL, "%s. Without one, give -f PATH for manifests, or --sandbox for the running sandbox",
                     none->text);
}

void site_done(struct site *site)
{
    json_decref(site->planned);
    directory_free(site->directory);
    cluster_free(site->cluster);
    manifest_set_done(&site->manifests);
}

struct filter {
    const struct store_query *query;
    cluster_visit_fn *visit;
    void *context;
};

static struct error *visit_if_wanted(void *context, enum kind kind, json_t *object)
{
    const struct filter *filter = context;
    const struct store_query *query = filter->query;
    bool is_wanted = (!query->namespace || text_equal(object_namespace(object), query->namespace)) &&
                     field_selector_matches(query->fields, object) &&
                     label_query_matches(query->labels, object_labels(object));
    return is_wanted ? filter->visit(filter->context, kind, object) : NULL;
}

struct error *site_list(const struct site *site, const struct store_query *query, cluster_visit_fn *visit,
                        void *context)
{
    if (site->cluster)
        return cluster_list(site->cluster, query, visit, context);
    struct filter filter = {query, visit, context};
    if (site->directory)
        return directory_list(site->directory, query->kind, query->namespace, visit_if_wanted, &filter);
    const char *key;
    json_t *object;
    json_object_foreach (site->planned, key, object) {
        if (text_equal(JSON_TEXT(object, "kind"), kind_info(query->kind)->name))
            TRY(visit_if_wanted(&filter, query->kind, object));
    }
    return NULL;
}

struct error *site_collect(const struct site *site, const struct store_query *query, json_t **ret)
{
    AUTO_JSON json_t *objects = json_array();
    TRY(site_list(site, query, visit_to_append, objects));
    *ret = TAKE_PTR(objects);
    return NULL;
}
