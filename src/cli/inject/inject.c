#include "base/file.h"
#include "cli/inject/documents.h"
#include "cli/view/site.h"
#include "control/settings.h"
#include "kube/reading/paths.h"
#include "kube/schema/formats.h"
#include "kube/yaml.h"
#include "translate/inject/settings.h"

#include <stdio.h>

#define LOCAL_IMAGE "localhost/lateen:" LATEEN_VERSION
#define MAX_SETTINGS_BYTES MIB

struct wishes {
    struct text_list files;
    const char *settings_file, *image, *capture, *native, *revision, *system_namespace, *output;
    bool reads_cluster;
    struct store_choice cluster;
};

static struct error *note_node(void *context, enum kind kind UNUSED, json_t *node)
{
    *(bool *)context &= node_runs_native_sidecars(node);
    return NULL;
}

static struct error *read_cluster(const struct wishes *wishes, struct buffer *text, bool *ret_runs_native)
{
    AUTO(cluster_free) struct cluster *cluster = NULL;
    AUTO_JSON json_t *map = NULL;
    AUTO_FREE char *name = name_for_revision("lateen-mesh", wishes->revision);
    TRY(cluster_open(&wishes->cluster, &cluster));
    TRY(cluster_get_object(cluster, (struct object_ref){KIND_CONFIG_MAP, wishes->system_namespace, name}, &map));
    buffer_add_text(text, JSON_TEXT(map, "data", INJECTOR_SETTINGS_KEY));
    if (text->len == 0)
        return error_new(ENOENT, "%s has no revision %s that injects sidecars; see --revision and sidecar.enabled",
                         wishes->system_namespace, text_or(wishes->revision, "default"));
    *ret_runs_native = true;
    if (wishes->native)
        return NULL;
    return error_wrap(cluster_list(cluster, &(struct store_query){.kind = KIND_NODE}, note_node, ret_runs_native),
                      "choose the form of sidecar, which --native can do instead");
}

static void apply_flags(const struct wishes *wishes, json_t *settings)
{
    const char *const chosen[][2] = {{"image", wishes->image},
                                     {"capture", wishes->capture},
                                     {"native", wishes->native},
                                     {"revision", wishes->revision}};
    for (size_t i = 0; i < ARRAY_LEN(chosen); i++) {
        if (chosen[i][1])
            json_object_set_new(settings, chosen[i][0], json_printable(chosen[i][1]));
    }
    if (!*JSON_TEXT(settings, "image")) {
        command_warn("the image is " LOCAL_IMAGE "; choose another with --image or --from-cluster");
        json_object_set_new(settings, "image", json_string(LOCAL_IMAGE));
    }
    AUTO_FREE char *service = name_for_revision("lateen-control", JSON_TEXT(settings, "revision"));
    AUTO_FREE char *address = xasprintf("%s.%s.svc:15012", service, wishes->system_namespace);
    json_object_update_missing_new(JSON_AT(settings, "env"),
                                   json_pack("{ss ss}", "XDS_ADDRESS", address, "CA_ADDRESS", address));
}

static void print_documents(json_t *documents, bool as_json)
{
    if (as_json) {
        command_print_json(json_array_size(documents) == 1
                               ? json_incref(json_array_get(documents, 0))
                               : json_pack("{ss ss sO}", "apiVersion", "v1", "kind", "List", "items", documents));
        return;
    }
    AUTO_BUFFER struct buffer text = {0};
    for (size_t i = 0; i < json_array_size(documents); i++) {
        buffer_add_text(&text, i > 0 ? "---\n" : "");
        yaml_add(&text, json_array_get(documents, i));
    }
    fputs(buffer_text(&text), stdout);
}

static struct error *inject(const struct wishes *wishes)
{
    AUTO_JSON json_t *settings = NULL, *output = json_array();
    AUTO_BUFFER struct buffer text = {0};
    struct documents documents = {.output = output};
    if (wishes->reads_cluster)
        TRY(read_cluster(wishes, &text, &documents.surroundings.nodes_run_native));
    struct error *error = wishes->settings_file ? file_read(wishes->settings_file, MAX_SETTINGS_BYTES, &text) : NULL;
    if (error) {
        error->code = EINVAL;
        return error;
    }
    TRY(injector_settings_parse(text_or(wishes->settings_file, "the cluster's settings"), buffer_slice(&text),
                                &settings));
    apply_flags(wishes, settings);
    documents.surroundings.settings = settings;
    TRY(manifest_files_read(&wishes->files, documents_inject, &documents));
    if (json_array_size(output) == 0)
        return error_new(EINVAL, "no objects found");
    print_documents(output, text_equal(wishes->output, "json"));
    return NULL;
}

static const char *find_misuse(const struct wishes *wishes)
{
    if (wishes->files.len == 0)
        return "say what to inject, with -f";
    if (wishes->reads_cluster && wishes->settings_file)
        return "--from-cluster and --settings cannot be used together";
    if (!wishes->reads_cluster && (wishes->cluster.kubeconfig || wishes->cluster.context))
        return "--kubeconfig and --context need --from-cluster";
    if (wishes->capture && !words_include("cni init", wishes->capture))
        return "--capture must be cni or init";
    if (wishes->native && !words_include("always never", wishes->native))
        return "--native must be always or never";
    if (format_dns_label(wishes->system_namespace) || (wishes->revision && format_dns_label(wishes->revision)))
        return "--system-namespace and --revision take names of lower-case letters, digits and '-'";
    return words_include("yaml json", wishes->output) ? NULL : "--output must be yaml or json";
}

int command_inject(int argc, char **argv)
{
    struct wishes wishes = {.system_namespace = "istio-system", .output = "yaml", .cluster.is_for_command = true};
    const struct flag flags[] = {
        {"filename", 'f', "PATH", "The manifests: a file, a directory or -", .list = &wishes.files},
        {"image", 0, "IMAGE", "The sidecar's image", .text = &wishes.image},
        {"capture", 0, "HOW", "cni, by the agent; or init, by a privileged container (default)",
         .text = &wishes.capture},
        {"native", 0, "WHEN", "always or never (default) make it a native sidecar", .text = &wishes.native},
        {"revision", 'r', "NAME", "Of the control plane that it uses", .text = &wishes.revision},
        SYSTEM_NAMESPACE_FLAG(&wishes.system_namespace),
        {"settings", 0, "FILE", "Take the defaults from the injector's settings in this file",
         .text = &wishes.settings_file},
        {"from-cluster", 0, NULL, "Take them from the cluster", .boolean = &wishes.reads_cluster},
        CLUSTER_FLAGS(&wishes.cluster),
        {"output", 'o', "FORMAT", "yaml or json", .text = &wishes.output},
        {0},
    };
    const struct usage usage = {
        .name = "lateen inject",
        .description =
            "Prints manifests with a sidecar in each workload, as the webhook would add it. Needs no cluster.",
        .example = "lateen inject -f shop.yaml --image registry.example.com/team/lateen:1\n"
                   "lateen inject -f shop.yaml --from-cluster | kubectl apply -f -",
        .flags = flags,
    };
    struct arguments arguments;
    int exit_code;
    if (command_parse(&usage, argc, argv, &arguments, &exit_code)) {
        const char *misuse = find_misuse(&wishes);
        exit_code = misuse ? command_misused(&usage, "%s", misuse) : command_failed(inject(&wishes));
    }
    text_list_done(&wishes.files);
    return exit_code;
}
