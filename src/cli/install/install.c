#include "cli/install/checks.h"
#include "cli/install/helm.h"
#include "cli/install/progress.h"
#include "cli/install/releases.h"
#include "cli/install/values.h"
#include "cli/view/site.h"
#include "kube/validate.h"

#include <stdio.h>

struct options {
    struct store_choice cluster;
    struct text_list files, settings;
    const char *namespace, *revision, *image;
    int64_t patience_ms;
    bool activates, resets_values, is_dry_run, is_forced;
};

static void options_done(struct options *options)
{
    text_list_done(&options->files);
    text_list_done(&options->settings);
}

/* `flag`, unless it is NULL, wins over what the files gave. An empty name there is as good as none. */
static struct error *settle_name(json_t *values, const char *key, const char *flag)
{
    const json_t *in_file = JSON_AT(values, key);
    const char *name = flag ? flag : json_text(in_file);
    bool is_given = flag || *name || (in_file && !json_is_string(in_file));
    if (is_given && !object_ref_is_valid((struct object_ref){KIND_NAMESPACE, NULL, name}))
        return error_new(EINVAL, "the %s must be text, of lower-case letters, digits and \"-\"%s%.100s", key,
                         *name ? ": " : "", name);
    values_set(values, key, is_given ? json_string(name) : NULL);
    return NULL;
}

static struct error *read_values(const struct options *options, json_t *values)
{
    VECTOR_FOR_EACH (path, &options->files)
        TRY(values_read_file(values, *path));
    VECTOR_FOR_EACH (setting, &options->settings)
        TRY(values_read_setting(values, *setting));
    if (options->image)
        TRY(values_set_image(values, options->image));
    TRY(settle_name(values, "namespace", options->namespace));
    return settle_name(values, "revision", options->revision);
}

static json_t *fallback_values(const struct cluster_facts *facts)
{
    return json_pack("{s{ss} s{sb} ss*}", "image", "repository", LOCAL_IMAGE, "crds", "install",
                     !facts->has_foreign_crds, "platform", text_or(facts->platform, NULL));
}

/* A dry run goes on without a cluster, so that it can make manifests anywhere. */
static struct error *find_cluster(const struct options *options, const char *namespace, struct cluster **ret,
                                  struct cluster_facts *ret_facts)
{
    AUTO(cluster_free) struct cluster *cluster = NULL;
    AUTO_ERROR struct error *error = cluster_open(&options->cluster, &cluster);
    if (!error)
        error = checks_survey(cluster, namespace, ret_facts);
    if (!error)
        *ret = TAKE_PTR(cluster);
    else if (options->is_dry_run)
        command_warn("rendering for a new cluster, with no checks: %s", error->text);
    return options->is_dry_run ? NULL : TAKE_PTR(error);
}

static struct error *judge(const struct findings *findings, const struct options *options)
{
    AUTO_JSON json_t *found = findings_to_json(findings);
    AUTO_BUFFER struct buffer out = {0};
    findings_write(found, SIZE_MAX, &out);
    fputs(buffer_text(&out), stderr);
    if (!findings_reach(found, FINDING_ERROR))
        fputs("The cluster passes the checks.\n", stderr);
    else if (!options->is_forced)
        return error_new(ECANCELED, "nothing was changed; --force goes on in spite of the errors above");
    return NULL;
}

static struct error *ensure_namespace(struct cluster *cluster, const char *name)
{
    struct object_ref ref = {KIND_NAMESPACE, NULL, name};
    AUTO_JSON json_t *present = NULL, *fresh = object_new(ref);
    TRY(cluster_get_object(cluster, ref, &present));
    json_object_set_new(
        JSON_AT(fresh, "metadata"), "labels",
        json_pack("{ss ss}", PART_OF_LABEL, "lateen", "pod-security.kubernetes.io/enforce", "privileged"));
    return present ? NULL : cluster_request(cluster, "POST", "/api/v1/namespaces", fresh, NULL);
}

/* Of two steps for one release, only the later is rendered. */
static struct error *render(struct helm *helm, const json_t *steps, struct buffer *out)
{
    JSON_FOR_EACH (release, steps) {
        if (!json_equal(JSON_AT(release, "name"), JSON_AT(json_array_get(steps, release_index + 1), "name")))
            TRY(helm_render(helm, release, out));
    }
    return NULL;
}

static struct error *apply(struct cluster *cluster, struct helm *helm, const json_t *steps, int64_t patience_ms)
{
    TRY(ensure_namespace(cluster, helm->namespace));
    JSON_FOR_EACH (release, steps) {
        fprintf(stderr, "Applying the Helm release %s.\n", JSON_TEXT(release, "name"));
        TRY(helm_apply(helm, release));
        TRY(progress_await_ready(cluster, helm->namespace, release, patience_ms));
    }
    return NULL;
}

static void say_what_next(const char *namespace, const json_t *steps, bool is_first)
{
    const json_t *last = json_array_get(steps, json_array_size(steps) - 1);
    const char *revision = release_revision(json_array_get(steps, 0));
    const char *used = text_or(JSON_TEXT(last, "values", "proxy", "revision"), release_revision(last));
    printf("Lateen is ready in %s, as revision %s.\n", namespace, revision);
    if (is_first && release_has(last, "agent"))
        puts("To put a namespace's pods in the mesh: kubectl label namespace NAME istio.io/dataplane-mode=ambient");
    else if (!is_first && (!text_equal(used, revision) || !release_has_node_parts(last)))
        printf("To move the proxies to it: lateen install --revision %s --activate\n", revision);
}

static struct error *install(const struct options *options)
{
    AUTO_JSON json_t *values = json_object(), *releases = NULL;
    TRY(read_values(options, values));
    AUTO_FREE char *namespace = xstrdup(text_or(JSON_TEXT(values, "namespace"), DEFAULT_SYSTEM_NAMESPACE));
    values_set(values, "namespace", NULL);
    AUTO(cluster_free) struct cluster *cluster = NULL;
    struct cluster_facts facts = {.platform = ""};
    TRY(find_cluster(options, namespace, &cluster, &facts));
    AUTO_JSON json_t *fallbacks = fallback_values(&facts);
    AUTO_HELM struct helm helm = {&options->cluster, .namespace = namespace};
    /* Without the right to read the releases, the checks say more than Helm does. */
    AUTO_ERROR struct error *unlisted = cluster ? helm_list(&helm, &releases) : NULL;
    const struct install_wish wish = {values, fallbacks, options->activates, options->resets_values};
    AUTO_JSON json_t *steps = releases_plan_install(releases, &wish);
    AUTO_BUFFER struct buffer manifests = {0};
    TRY(render(&helm, steps, &manifests));
    if (text_equal(JSON_TEXT(json_array_get(steps, 0), "values", "image", "repository"), LOCAL_IMAGE) &&
        !options->image && !JSON_AT(values, "image") && json_array_size(releases) == 0)
        command_warn("using the image " LOCAL_IMAGE ", which every node must have already; --image names another");
    if (cluster) {
        AUTO_FINDINGS struct findings findings = {0};
        TRY(checks_run(cluster, &facts, namespace, steps, &findings));
        TRY(judge(&findings, options));
    }
    TRY(TAKE_PTR(unlisted));
    if (options->is_dry_run) {
        command_print(&manifests);
        return NULL;
    }
    TRY(apply(cluster, &helm, steps, options->patience_ms));
    say_what_next(namespace, steps, json_array_size(releases) == 0);
    return NULL;
}

int command_install(int argc, char **argv)
{
    __attribute__((cleanup(options_done))) struct options options = {.patience_ms = DEFAULT_PATIENCE_MS};
    const struct flag flags[] = {
        CLUSTER_FLAGS(&options.cluster),
        SYSTEM_NAMESPACE_FLAG(&options.namespace),
        {"image", 0, "REFERENCE", "The image, as REPOSITORY[:TAG][@DIGEST] (default " LOCAL_IMAGE ")",
         .text = &options.image},
        {"filename", 'f', "FILE", "Helm values or an IstioOperator; - for standard input; repeatable",
         .list = &options.files},
        {"set", 's', "PATH=VALUE", "One value, which wins over the files; repeatable", .list = &options.settings},
        {"reset-values", 0, NULL, "Forget the values of earlier runs", .boolean = &options.resets_values},
        {"revision", 'r', "NAME", "Install this revision of the control plane", .text = &options.revision},
        {"activate", 0, NULL, "Move the agents and proxies to that revision, once it is ready",
         .boolean = &options.activates},
        {"dry-run", 0, NULL, "Print the manifests, and change nothing", .boolean = &options.is_dry_run},
        {"force", 0, NULL, "Go on even if a check fails", .boolean = &options.is_forced},
        PATIENCE_FLAG(&options.patience_ms),
        {0},
    };
    const struct usage usage = {
        .name = "lateen install",
        .description = "Checks the cluster, installs or upgrades the mesh with Helm, and waits until it is ready.\n"
                       "It keeps the values of earlier runs, so running it again is safe.",
        .example = "lateen install --image registry.example.com/team/lateen\n"
                   "lateen install --revision canary --image registry.example.com/team/lateen:next",
        .flags = flags,
    };
    struct arguments arguments;
    if (!command_parse(&usage, argc, argv, &arguments))
        return arguments.exit_code;
    return command_failed(install(&options));
}
