#include "cli/why/explanation.h"

static struct error *answer(const struct site_flags *source, char *const *operands, bool *ret_allowed)
{
    AUTO_QUESTION struct question question = {0};
    TRY(question_parse(&question, operands[0], operands[1]));
    AUTO_VIEW struct view view = {0};
    /* Dry-run policies decide nothing, but what they would decide is worth showing. */
    TRY(view_load(&view, source, &(struct translator_settings){.send_dry_run = true}));
    TRY(question_resolve(&question, view.mesh, translator_get_settings(view.translator)->cluster_domain));

    AUTO_JSON json_t *explanation = explain(&view, &question);
    if (site_flags_want_json(source)) {
        command_print_json(explanation);
    } else {
        AUTO_BUFFER struct buffer out = {0};
        explanation_write(explanation, &out);
        command_print(&out);
    }
    *ret_allowed = json_is_true(JSON_AT(explanation, "allowed"));
    return NULL;
}

int command_why(int argc, char **argv)
{
    AUTO_SITE_FLAGS struct site_flags source = {0};
    const struct flag flags[] = {SITE_FLAGS(&source), OUTPUT_FLAG(&source.output), {0}};
    const struct usage usage = {
        .name = "lateen why",
        .operands = "NAMESPACE/NAME DESTINATION:PORT",
        .description =
            "Explains a connection from a pod: its route, the identities, and what each policy says.\n"
            "If it is refused, suggests the smallest change that would allow it.\n"
            "NAME is a pod, or a workload's first pod. DESTINATION is a host name, an IP or NAMESPACE/NAME.\n"
            "Exits with 0 if every endpoint would take the connection, and 1 if any would refuse it.",
        .example = "lateen why -f examples/shop shop/adverts payments:80",
        .flags = flags,
        .min_operands = 2,
        .max_operands = 2,
    };
    struct arguments arguments;
    if (!site_command_parse(&usage, argc, argv, &source, &arguments))
        return arguments.exit_code;
    bool allowed = false;
    struct error *error = answer(&source, arguments.operands, &allowed);
    if (error) /* A script must not take a failure for a refusal. */
        return command_refused_input(error);
    return allowed ? EXIT_OK : EXIT_NEGATIVE;
}
