#include "base/file.h"
#include "cli/inject/documents.h"
#include "cli/manifests.h"
#include "cli/view/site.h"
#include "kube/reading/paths.h"
#include "kube/schema/formats.h"
#include "kube/yaml.h"
#include "translate/inject/settings.h"

#define DEFAULT_IMAGE LOCAL_IMAGE ":" LATEEN_VERSION
#define MAX_SETTINGS_BYTES MIB

struct wishes {
    struct text_list files;
    const char *settings_file, *image, *capture, *native, *revision, *system_namespace, *output;
    bool reads_cluster;
    struct store_choice cluster;
};

static void wishes_done(struct wishes *wishes)
{
    text_list_done(&wishes->files);
}

static struct error *note_node(void *context, enum kind kind UNUSED, json_t *node)
{
    *(bool *)context &= node_runs_native_sidecars(node);
    return NULL;
}

static struct error *read_cluster(const struct wishes *wishes, struct buffer *text, bool *ret_runs_native)
{
    AUTO(cluster_free) struct cluster *cluster = NULL;
    AUTO_JSON json_t *map = NULL;
    AUTO_FREE char *name = name_for_revision(MESH_CONFIG_NAME, wishes->revision);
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

static struct error *read_settings_file(const char *path, struct buffer *text)
{
    struct error *error = file_read(path, MAX_SETTINGS_BYTES, text);
    if (error)
        error->code = EINVAL;
    else if (slice_trim(buffer_slice(text)).len == 0) /* As a failed export leaves it. */
        command_warn("%s has no settings, so the defaults hold", path);
    return error;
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
        command_warn("the image is " DEFAULT_IMAGE "; choose another with --image or --from-cluster");
        json_object_set_new(settings, "image", json_string(DEFAULT_IMAGE));
    }
    AUTO_FREE char *service = name_for_revision(CONTROL_NAME, JSON_TEXT(settings, "revision"));
    AUTO_FREE char *address = xasprintf("%s.%s.svc:15012", service, wishes->system_namespace);
    json_object_update_missing_new(JSON_AT(settings, "env"),
                                   json_pack("{ss ss}", "XDS_ADDRESS", address, "CA_ADDRESS", address));
}

static void print_json(json_t *documents)
{
    AUTO_JSON json_t *list = json_pack("{ss ss sO}", "apiVersion", "v1", "kind", "List", "items", documents);
    command_print_json(json_array_size(documents) == 1 ? json_array_get(documents, 0) : list);
}

static void print_yaml(const json_t *documents)
{
    AUTO_BUFFER struct buffer text = {0};
    JSON_FOR_EACH (document, documents) {
        buffer_add_text(&text, document_index > 0 ? "---\n" : "");
        yaml_add(&text, document);
    }
    command_print(&text);
}

static struct error *inject(const struct wishes *wishes)
{
    AUTO_JSON json_t *settings = NULL, *output = json_array();
    AUTO_BUFFER struct buffer text = {0};
    struct documents documents = {.output = output};
    if (wishes->reads_cluster)
        TRY(read_cluster(wishes, &text, &documents.surroundings.nodes_run_native));
    else if (wishes->settings_file)
        TRY(read_settings_file(wishes->settings_file, &text));
    TRY(injector_settings_parse(text_or(wishes->settings_file, "the cluster's settings"), buffer_slice(&text),
                                &settings));
    apply_flags(wishes, settings);
    documents.surroundings.settings = settings;
    TRY(manifest_files_read(&wishes->files, documents_inject, &documents));
    if (json_array_size(output) == 0)
        return error_new(EINVAL, "no objects found");
    if (text_equal(wishes->output, "json"))
        print_json(output);
    else
        print_yaml(output);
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
    if (format_dns_label(wishes->system_namespace) || (wishes->revision && format_dns_label(wishes->revision)))
        return "--system-namespace and --revision take names of lower-case letters, digits and '-'";
    return NULL;
}

int command_inject(int argc, char **argv)
{
    __attribute__((cleanup(wishes_done))) struct wishes wishes = {.system_namespace = DEFAULT_SYSTEM_NAMESPACE,
                                                                  .output = "yaml"};
    const struct flag flags[] = {
        FILENAME_FLAG(&wishes.files),
        {"image", 0, "IMAGE", "The sidecar's image", .text = &wishes.image},
        {"capture", 0, "HOW", "Who writes the rules: cni (the agent) or init (a privileged container; default)",
         .text = &wishes.capture, .choices = "cni init"},
        {"native", 0, "WHEN", "Make it a native sidecar: always or never (default)", .text = &wishes.native,
         .choices = "always never"},
        {"revision", 'r', "NAME", "The revision of the control plane that it uses", .text = &wishes.revision},
        SYSTEM_NAMESPACE_FLAG(&wishes.system_namespace),
        {"settings", 0, "FILE", "Take the defaults from the injector's settings in this file",
         .text = &wishes.settings_file},
        {"from-cluster", 0, NULL, "Take the defaults from the cluster's injector", .boolean = &wishes.reads_cluster},
        CLUSTER_FLAGS(&wishes.cluster),
        {"output", 'o', "FORMAT", "yaml or json", .text = &wishes.output, .choices = "yaml json"},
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
    if (!command_parse(&usage, argc, argv, &arguments))
        return arguments.exit_code;
    const char *misuse = find_misuse(&wishes);
    return misuse ? command_misused(&usage, "%s", misuse) : command_failed(inject(&wishes));
}
