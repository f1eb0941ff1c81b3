#include "cli/get/get.h"

#include "kube/schema/formats.h"

static const struct list_kind {
    const char *name, *singular;
    get_fn *print;
} lists[] = {
    {"workloads", "workload", get_workloads},
    {"services", "service", get_services},
    {"policies", "policy", get_policies},
    {"proxies", "proxy", get_proxies},
    {"certificates", "certificate", get_certificates},
    {"connections", "connection", get_connections},
    {"denials", "denial", get_denials},
    {"clusters", "cluster", get_clusters},
};

void get_warn_of_none(const struct get_options *options)
{
    const char *namespace = options->site.namespace;
    command_warn("there are no %s%s%s", options->name, namespace ? " in namespace " : "", text_or(namespace, ""));
}

struct error *get_check_complete(json_t *errors)
{
    const char *part;
    json_t *text;
    json_object_foreach (errors, part, text)
        command_warn("%s", json_text(text));
    return json_object_size(errors) == 0 ? NULL : error_new(EIO, "the list is incomplete");
}

static const struct list_kind *find_list(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(lists); i++) {
        if (text_equal(name, lists[i].name) || text_equal(name, lists[i].singular))
            return &lists[i];
    }
    return NULL;
}

int command_get(int argc, char **argv)
{
    AUTO_SITE_FLAGS struct site_flags site = {0};
    const char *node = NULL;
    const struct flag flags[] = {
        SITE_FLAGS(&site),
        {"output", 'o', "FORMAT", "text or json; for connections, also dot", .text = &site.output},
        {"namespace", 'n', "NAME", "List only this namespace, not all", .text = &site.namespace},
        {"node", 0, "NODE", "Ask only this node's proxy", .text = &node},
        {0},
    };
    const struct usage usage = {
        .name = "lateen get",
        .operands = "workloads|services|policies|proxies|certificates|connections|denials|clusters",
        .description = "Lists what the mesh holds. The first three are made from the objects, as the proxies receive\n"
                       "them. The others come from the running parts.",
        .example = "lateen get workloads -f examples/shop\nlateen get denials -n shop\n"
                   "lateen get connections -o dot | dot -Tsvg >mesh.svg",
        .flags = flags,
        .min_operands = 1,
        .max_operands = 1,
    };
    struct arguments arguments;
    if (!site_command_parse(&usage, argc, argv, &site, &arguments))
        return arguments.exit_code;
    const struct list_kind *list = find_list(arguments.operands[0]);
    if (!list)
        return command_misused(&usage, "expected %s, not \"%s\"", usage.operands, arguments.operands[0]);
    if (site.output && !words_include(list->print == get_connections ? "text json dot" : "text json", site.output))
        return command_misused(&usage, "--output takes text or json, and for connections also dot; not \"%s\"",
                               site.output);
    return command_failed(list->print(&(struct get_options){site, node, list->name}));
}
