#include "cli/analyze/analysis.h"

static int report(const struct site_flags *site, const struct text_list *suppressed, enum finding_level threshold)
{
    AUTO_JSON json_t *findings = NULL;
    struct error *error = analyze(site, suppressed, &findings);
    if (error) /* A script must not take a failure for a finding. */
        return command_refused_input(error);
    AUTO_BUFFER struct buffer out = {0};
    if (site_flags_want_json(site))
        command_print_json(findings);
    else if (json_array_size(findings) == 0)
        buffer_add_text(&out, "No problems found.\n");
    else
        findings_write(findings, SIZE_MAX, &out);
    command_print(&out);
    return findings_reach(findings, threshold) ? EXIT_NEGATIVE : EXIT_OK;
}

int command_analyze(int argc, char **argv)
{
    AUTO_SITE_FLAGS struct site_flags site = {.takes_paths = true};
    AUTO_TEXT_LIST struct text_list suppressed = {0};
    const char *threshold_name = "Warning";
    const struct flag flags[] = {
        SITE_FLAGS(&site),
        OUTPUT_FLAG(&site.output),
        {"namespace", 'n', "NAME", "Report only on this namespace, and on the cluster", .text = &site.namespace},
        {"suppress", 'S', "CODE[=OBJECT]", "Leave out these findings; OBJECT is NAMESPACE/NAME; repeatable",
         .list = &suppressed},
        {"failure-threshold", 0, "LEVEL", "The least that fails: Info, Warning (default) or Error",
         .text = &threshold_name},
        {0},
    };
    const struct usage usage = {
        .name = "lateen analyze",
        .operands = "[PATH...]",
        .description = "Finds mistakes, rules that are not enforced, and objects that Lateen ignores. A PATH is as\n"
                       "for -f. Exits with 1 if a finding reaches the failure threshold.",
        .example = "lateen analyze -f examples/shop\nlateen analyze -n shop -S IST0102",
        .flags = flags,
        .max_operands = SIZE_MAX,
    };
    struct arguments arguments;
    if (!site_command_parse(&usage, argc, argv, &site, &arguments))
        return arguments.exit_code;
    enum finding_level threshold;
    if (!finding_level_parse(threshold_name, &threshold))
        return command_misused(&usage, "--failure-threshold takes Info, Warning or Error, not \"%s\"", threshold_name);
    return report(&site, &suppressed, threshold);
}
