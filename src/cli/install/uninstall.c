#include "cli/inject/tags.h"
#include "cli/install/checks.h"
#include "cli/install/helm.h"
#include "cli/install/progress.h"
#include "cli/install/releases.h"
#include "cli/view/parts.h"
#include "cli/view/pods.h"
#include "kube/conventions/sidecar.h"
#include "kube/selector.h"

#include <stdio.h>
#include <unistd.h>

struct removal {
    struct site_flags flags;
    const char *revision;
    int64_t patience_ms;
    bool purges, is_dry_run, is_confirmed;
    struct cluster *cluster;
    struct helm helm;
};

/* Returns whether to go ahead. */
static bool announce(const struct removal *removal, const char *kind, const char *name)
{
    fprintf(removal->is_dry_run ? stdout : stderr, "%s %s%s%s\n", removal->is_dry_run ? "Would remove" : "Removing",
            kind, *name ? " " : "", name);
    return !removal->is_dry_run;
}

static struct error *remove_matching(const struct removal *removal, const struct store_query *query, const char *title)
{
    AUTO_JSON json_t *objects = NULL;
    TRY(cluster_collect(removal->cluster, query, &objects));
    if (json_array_size(objects) == 0 || !announce(removal, title, ""))
        return NULL;
    JSON_FOR_EACH (object, objects)
        TRY(cluster_delete(removal->cluster, object_ref_of(query->kind, object)));
    return NULL;
}

static struct error *confirm(const struct removal *removal)
{
    if (removal->is_confirmed || removal->is_dry_run || !isatty(STDIN_FILENO))
        return NULL;
    fprintf(stderr, "Pods will lose mutual TLS and every policy%s. Go on? [y/N] ",
            removal->purges ? ", and the policies and the CA will be deleted" : "");
    int answer = getchar();
    return answer == 'y' || answer == 'Y' ? NULL : error_new(ECANCELED, "nothing was changed");
}

/* A sidecar keeps the control plane that it started with. Without one, it works until its certificate runs out. */
static struct error *refuse_sidecar_of(void *service, enum kind kind, json_t *pod)
{
    if (!sidecar_depends_on(pod, service) || pod_has_finished(pod) || JSON_AT(pod, "metadata", "deletionTimestamp"))
        return NULL;
    return error_new(EBUSY,
                     "the sidecar of %s uses that revision; first have such pods injected by another, and restart them",
                     object_ref_to_text(object_ref_of(kind, pod)).text);
}

static struct error *remove_revision(struct removal *removal, const json_t *releases)
{
    const json_t *release = releases_find(releases, removal->revision), *main = releases_find_main(releases);
    if (!release || !release_has(release, "control")) {
        command_warn("there is no revision %s in %s", removal->revision, removal->helm.namespace);
        return NULL;
    }
    if (releases_have_proxies_on(releases, removal->revision))
        return error_new(
            EBUSY, "the proxies use revision %s; first move them with 'lateen install --revision OTHER --activate'",
            removal->revision);
    TRY(tags_check_unused(removal->cluster, removal->revision));
    AUTO_FREE char *name = release_control_name(release);
    AUTO_FREE char *service = xasprintf("%s.%s.svc", name, removal->helm.namespace);
    TRY(cluster_list(removal->cluster, &(struct store_query){.kind = KIND_POD}, refuse_sidecar_of, service));
    if (!announce(removal, "revision", removal->revision))
        return NULL;
    AUTO_JSON json_t *rest = release_without_control(release);
    TRY(release == main ? helm_apply(&removal->helm, rest)
                        : helm_uninstall(&removal->helm, release, HELM_RUN_HOOKS, removal->patience_ms));
    AUTO_FREE char *labels = xasprintf(NAME_LABEL "=" CONTROL_NAME "," REVISION_KEY "=%s", removal->revision);
    TRY(progress_await_end(removal->cluster, removal->helm.namespace, labels, removal->patience_ms));
    return cluster_delete(removal->cluster, (struct object_ref){KIND_LEASE, removal->helm.namespace, name});
}

/* What the parts made themselves, and Helm knows nothing of. */
static struct error *sweep(const struct removal *removal, const json_t *main, bool has_istiod)
{
    const char *namespace = removal->helm.namespace;
    AUTO_JSON json_t *leases = NULL;
    TRY(cluster_collect(removal->cluster, &(struct store_query){KIND_LEASE, .namespace = namespace}, &leases));
    JSON_FOR_EACH (lease, leases) {
        if (slice_starts_with(slice_of_text(object_name(lease)), CONTROL_NAME) &&
            announce(removal, "Lease", object_name(lease)))
            TRY(cluster_delete(removal->cluster, object_ref_of(KIND_LEASE, lease)));
    }
    const char *roots = text_or(JSON_TEXT(main, "values", "rootConfigMap"), ROOT_CONFIG_MAP_OF_ISTIO);
    AUTO_FREE char *fields = xasprintf("metadata.name=%s", roots);
    if (!has_istiod || !text_equal(roots, ROOT_CONFIG_MAP_OF_ISTIO))
        TRY(remove_matching(removal,
                            &(struct store_query){KIND_CONFIG_MAP, .fields = fields, .labels = "istio.io/config=true"},
                            "the roots' ConfigMap in each namespace"));
    TRY(remove_matching(removal, &(struct store_query){KIND_EVENT, .fields = "source=lateen-agent"},
                        "the agents' Events"));
    return remove_matching(removal, &(struct store_query){KIND_EVENT, .fields = "source=lateen-control"},
                           "the control plane's Events");
}

static struct error *purge_kind(const struct removal *removal, enum kind kind)
{
    const char *version = kind_info(kind)->api_version;
    AUTO_FREE char *name = xasprintf("%s.%.*s", kind_info(kind)->plural, (int)strcspn(version, "/"), version);
    AUTO_FREE char *path = xasprintf(CRD_PATH "%s", name);
    AUTO_JSON json_t *crd = NULL;
    TRY(cluster_get(removal->cluster, path, &crd));
    if (!object_is_of_lateen(crd))
        return remove_matching(removal, &(struct store_query){.kind = kind}, name);
    return announce(removal, "the CRD and all objects of", name)
               ? cluster_request(removal->cluster, "DELETE", path, NULL, NULL)
               : NULL;
}

static struct error *purge(const struct removal *removal)
{
    static const enum kind kinds[] = {KIND_AUTHORIZATION_POLICY, KIND_PEER_AUTHENTICATION, KIND_SERVICE_ENTRY,
                                      KIND_WORKLOAD_ENTRY};
    const char *namespace = removal->helm.namespace;
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++)
        TRY(purge_kind(removal, kinds[i]));
    TRY(remove_matching(removal,
                        &(struct store_query){KIND_SECRET, namespace, .fields = "metadata.name=istio-ca-secret"},
                        "Secret istio-ca-secret"));
    return remove_matching(removal, &(struct store_query){KIND_SECRET, namespace, .fields = "metadata.name=cacerts"},
                           "Secret cacerts");
}

static bool has_ever_run(const json_t *pod)
{
    const json_t *status = part_container_status(pod);
    return JSON_AT(status, "state", "running") || JSON_AT(status, "state", "terminated") ||
           JSON_AT(status, "lastState", "terminated");
}

/* The hook's pod has the control plane's image and placement. If it cannot start, Helm is left with a release that it
 * will not upgrade. Where nothing has ever run, the hook has no work. */
static struct error *check_hook(const struct removal *removal, const json_t *main, enum helm_hooks *ret)
{
    const char *namespace = removal->helm.namespace;
    AUTO_FREE char *name = release_control_name(main);
    AUTO_JSON json_t *pods = NULL, *deployment = NULL;
    TRY(cluster_collect(removal->cluster, &(struct store_query){KIND_POD, namespace, .labels = PART_OF_LATEEN}, &pods));
    TRY(cluster_get_object(removal->cluster, (struct object_ref){KIND_DEPLOYMENT, namespace, name}, &deployment));
    AUTO_FREE char *refusal = workload_refusal(removal->cluster, deployment);
    AUTO_ARENA struct arena arena = {0};
    const char *obstacle = refusal;
    bool is_needed = false;
    JSON_FOR_EACH (pod, pods) {
        const json_t *status = part_container_status(pod);
        is_needed |= has_ever_run(pod);
        if (deployment && labels_include(object_labels(pod), JSON_AT(deployment, "spec", "selector", "matchLabels")) &&
            strstr(JSON_TEXT(status, "state", "waiting", "reason"), "Image"))
            obstacle = pod_trouble(pod, &arena);
    }
    if (is_needed && obstacle)
        return error_new(EBUSY,
                         "the job that releases the pods would fail to start, as %s does: %s. First mend that with "
                         "'lateen install'; nothing was changed",
                         name, obstacle);
    *ret = is_needed ? HELM_RUN_HOOKS : HELM_SKIP_HOOKS;
    return NULL;
}

/* Otherwise the sweep would take the roots from a mesh that Helm did not install, or put in another namespace. */
static struct error *check_none_elsewhere(const struct removal *removal)
{
    AUTO_JSON json_t *pods = NULL;
    TRY(cluster_collect(removal->cluster, &(struct store_query){KIND_POD, .labels = PART_OF_LATEEN}, &pods));
    JSON_FOR_EACH (pod, pods) {
        if (!JSON_AT(pod, "metadata", "deletionTimestamp"))
            return error_new(EBUSY, "%s runs, but %s has no Helm release of Lateen; see --system-namespace",
                             object_ref_to_text(object_ref_of(KIND_POD, pod)).text, removal->helm.namespace);
    }
    return NULL;
}

static struct error *remove_all(struct removal *removal, const json_t *releases)
{
    AUTO_JSON json_t *istiod = NULL;
    TRY(checks_find_istio_pod(removal->cluster, "app=istiod", &istiod));
    if (istiod && removal->purges)
        return error_new(EBUSY, "istiod runs in this cluster, and uses the policies and the CA; leave --purge out");
    const json_t *main = releases_find_main(releases);
    if (json_array_size(releases) == 0)
        TRY(check_none_elsewhere(removal));
    enum helm_hooks hooks = HELM_RUN_HOOKS;
    if (main && release_has(main, "agent") && !json_is_false(JSON_AT(main, "values", "agent", "uninstallHook")))
        TRY(check_hook(removal, main, &hooks));
    TRY(confirm(removal));
    /* The agents go first, and release their pods while every control plane still runs. */
    if (main && announce(removal, "the Helm release", JSON_TEXT(main, "name")))
        TRY(helm_uninstall(&removal->helm, main, hooks, removal->patience_ms));
    JSON_FOR_EACH (release, releases) {
        if (release != main && announce(removal, "the Helm release", JSON_TEXT(release, "name")))
            TRY(helm_uninstall(&removal->helm, release, HELM_RUN_HOOKS, removal->patience_ms));
    }
    if (!removal->is_dry_run)
        TRY(progress_await_end(removal->cluster, removal->helm.namespace, PART_OF_LATEEN, removal->patience_ms));
    TRY(sweep(removal, main, istiod));
    if (removal->purges)
        TRY(purge(removal));
    if (!removal->is_dry_run)
        printf("Lateen is not installed.%s\n",
               removal->purges ? "" : " Your policies, their CRDs and the CA are kept.");
    return NULL;
}

static struct error *uninstall(struct removal *removal)
{
    AUTO(cluster_free) struct cluster *cluster = NULL;
    AUTO_JSON json_t *releases = NULL;
    TRY(cluster_open(&removal->flags.cluster, &cluster));
    removal->cluster = cluster;
    removal->helm = (struct helm){&removal->flags.cluster, .namespace = removal->flags.system_namespace};
    struct error *error = helm_list(&removal->helm, &releases);
    if (!error)
        error = removal->revision ? remove_revision(removal, releases) : remove_all(removal, releases);
    helm_done(&removal->helm);
    return error;
}

int command_uninstall(int argc, char **argv)
{
    struct removal removal = {.patience_ms = DEFAULT_PATIENCE_MS};
    const struct flag flags[] = {
        CLUSTER_FLAGS(&removal.flags.cluster),
        SYSTEM_NAMESPACE_FLAG(&removal.flags.system_namespace),
        {"revision", 'r', "NAME", "Remove only this revision of the control plane", .text = &removal.revision},
        {"purge", 0, NULL, "Also delete the policies, the entries and the CA", .boolean = &removal.purges},
        {"dry-run", 0, NULL, "Say what would be removed", .boolean = &removal.is_dry_run},
        {"yes", 'y', NULL, "Do not ask, even at a terminal", .boolean = &removal.is_confirmed},
        PATIENCE_FLAG(&removal.patience_ms),
        {0},
    };
    const struct usage usage = {
        .name = "lateen uninstall",
        .description = "Releases every pod, cleans the nodes and removes the mesh. Pods keep running, in plaintext.",
        .example = "lateen uninstall\nlateen uninstall --revision default",
        .flags = flags,
    };
    struct arguments arguments;
    if (!site_command_parse(&usage, argc, argv, &removal.flags, &arguments))
        return arguments.exit_code;
    if (removal.revision && (removal.purges || !*removal.revision))
        return command_misused(&usage, "--revision needs a name, and cannot be used together with --purge");
    return command_failed(uninstall(&removal));
}
