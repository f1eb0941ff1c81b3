#include "cli/get/get.h"

void get_warn_of_none(const struct get_options *options, const char *name)
{
    const char *namespace = options->site.namespace;
    command_warn("there are no %s%s%s", name, namespace ? " in namespace " : "", text_or(namespace, ""));
}

int command_get(int argc, char **argv)
{
    struct get_options options = {0};
    AUTO_SITE_FLAGS struct site_flags site = {0};
    const struct flag flags[] = {
        SITE_FLAGS(&site),
        {"output", 'o', "FORMAT", "text or json; for connections, also dot", .text = &site.output},
        {"namespace", 'n', "NAME", "List only this namespace, not all", .text = &site.namespace},
        {"node", 0, "NODE", "Ask only this node's proxy", .text = &options.node},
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
    int exit_code;
    if (!command_parse(&usage, argc, argv, &arguments, &exit_code))
        return exit_code;
    const char *name = arguments.operands[0];
    options.wants_dot = text_equal(site.output, "dot") && slice_starts_with(slice_of_text(name), "connection");
    site.output = options.wants_dot ? NULL : site.output;
    site.namespace = text_or(site.namespace, NULL);
    options.site = site;
    if ((exit_code = site_flags_check(&site, &usage)) != EXIT_OK)
        return exit_code;
    struct error *(*const sorts[])(const struct get_options *, const char *) = {get_resources, get_reports,
                                                                                get_clusters};
    for (size_t i = 0; i < ARRAY_LEN(sorts); i++) {
        struct error *error = sorts[i](&options, name);
        if (!error || error->code != ENOSYS)
            return command_failed(error);
        error_free(error);
    }
    return command_misused(&usage, "expected %s, not \"%s\"", usage.operands, name);
}
