/* The commands that put one question to running parts, and print the answers. */
#include "cli/debug/commands.h"

#include "kube/api/access/url.h"

enum manner { FIRST_ANSWER, ALL_AS_JSON, ALL_AS_LINES };

struct errand {
    enum part_role role;
    const char *which;
    struct part_question question;
    enum manner manner;
    struct buffer out;
    struct error *failure;
};

static void on_answer(void *context, const struct part *part, const struct error *error, struct slice body)
{
    struct errand *errand = context;
    if (error) {
        if (errand->failure && errand->manner != FIRST_ANSWER)
            command_warn("%s", errand->failure->text);
        error_free(errand->failure);
        errand->failure = error_new(error->code, "%s", error->text);
    } else if (errand->manner == ALL_AS_LINES) {
        for (struct slice line; slice_take_field(&body, '\n', &line);) {
            buffer_printf(&errand->out, "%s: ", part->name);
            text_add_printable(&errand->out, line);
            buffer_add_byte(&errand->out, '\n');
        }
    } else if (errand->manner == ALL_AS_JSON) {
        buffer_printf(&errand->out, "%s\"%s\": %.*s", errand->out.len > 0 ? ",\n" : "{\n", part->name,
                      SLICE_ARGS(slice_trim(body)));
    } else {
        error_free(TAKE_PTR(errand->failure));
        buffer_add(&errand->out, body);
    }
}

static struct error *run(const struct site_flags *flags, struct errand *errand)
{
    AUTO_SITE struct site site = {0};
    AUTO_PARTS struct parts parts = {0};
    TRY(site_open(&site, flags));
    TRY(parts_find(&parts, &site));
    AUTO_VECTOR struct part_list whom = parts_select(&parts, errand->role, errand->which);
    if (whom.len == 0)
        return error_new(ENOENT, "no running %s%s%s; 'lateen status' lists them", part_role_name(errand->role),
                         errand->which ? " matches " : "", text_or(errand->which, ""));
    errand->question.answered = on_answer;
    errand->question.context = errand;
    if (errand->manner == FIRST_ANSWER) {
        for (size_t i = 0; i < whom.len && errand->out.len == 0; i++)
            parts_ask(&parts, &(struct part_list){.items = whom.items + i, .len = 1}, &errand->question);
    } else {
        parts_ask(&parts, &whom, &errand->question);
    }
    if (errand->manner == ALL_AS_JSON && errand->out.len > 0)
        buffer_add_text(&errand->out, "\n}\n");
    command_print(&errand->out);
    buffer_done(&errand->out);
    return errand->failure;
}

/* It goes into a request's first line. */
static bool is_page(const char *page)
{
    return *page && !page[strspn(page, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.,?=&%")];
}

static int print_direct(const struct usage *usage, const struct direct_access *access, const char *page)
{
    if (!access->token_file == !access->certificate_directory)
        return command_misused(usage, "--address needs either --token-file or --cert-dir");
    if (!access->roots_file && !access->certificate_directory)
        return command_misused(usage, "--token-file needs --root-ca, so that no stranger gets the token");
    AUTO_BUFFER struct buffer out = {0};
    struct error *error = direct_fetch(access, page, &out);
    command_print(&out);
    return command_failed(error);
}

int debug_command_control(int argc, char **argv)
{
    AUTO_SITE_FLAGS struct site_flags site = {0};
    struct direct_access direct = {0};
    struct errand errand = {PART_CONTROL, .question.method = "GET"};
    bool all = false;
    const struct flag flags[] = {
        LIVE_SITE_FLAGS(&site),
        {"revision", 'r', "NAME", "Ask this revision, or this pod", .text = &errand.which},
        {"all", 0, NULL, "Ask every replica, and print their answers by name", .boolean = &all},
        {"address", 0, "HOST:PORT", "Ask at this xDS address, with no kubeconfig", .text = &direct.address},
        {"token-file", 0, "FILE", "With --address: a token for the audience istio-ca", .text = &direct.token_file},
        {"cert-dir", 0, "DIR", "With --address: holds cert-chain.pem, key.pem and root-cert.pem",
         .text = &direct.certificate_directory},
        {"root-ca", 0, "FILE", "The mesh's roots, if not those of --cert-dir", .text = &direct.roots_file},
        {"server-name", 0, "NAME", "The name in its certificate (default istiod.NAMESPACE.svc)",
         .text = &direct.server_name},
        {0},
    };
    const struct usage usage = {
        .name = "lateen debug control",
        .operands = "[PAGE[?QUERY]]",
        .description = "Prints a debug page of the control plane. With no PAGE, it lists them.",
        .example = "lateen debug control syncz --all\nlateen debug control 'config_dump?proxyID=lateen-proxy-x7k2p'",
        .flags = flags,
        .max_operands = 1,
    };
    struct arguments arguments;
    if (!site_command_parse(&usage, argc, argv, &site, &arguments))
        return arguments.exit_code;
    const char *name = operand_or(&arguments, 0, "list");
    if (!is_page(name))
        return command_misused(&usage, "\"%s\" is not the name of a page", name);
    AUTO_FREE char *page = xasprintf("%s%cpretty", name, strchr(name, '?') ? '&' : '?');
    AUTO_FREE char *path = xasprintf("/debug/%s", page);
    direct.system_namespace = site.system_namespace;
    if (direct.address)
        return print_direct(&usage, &direct, page);
    if (direct.token_file || direct.certificate_directory || direct.roots_file || direct.server_name)
        return command_misused(&usage, "a token or a certificate needs --address");
    errand.question.path = path;
    errand.manner = all ? ALL_AS_JSON : FIRST_ANSWER;
    return command_failed(run(&site, &errand));
}

int debug_command_proxy(int argc, char **argv)
{
    AUTO_SITE_FLAGS struct site_flags site = {0};
    const struct flag flags[] = {LIVE_SITE_FLAGS(&site), {0}};
    const struct usage usage = {
        .name = "lateen debug proxy",
        .operands = "NODE|POD [config_dump[?only=KEYS]|denials|metrics]",
        .description = "Prints a page of one proxy; by default config_dump, which is all that it holds.",
        .example = "lateen debug proxy node1 'config_dump?only=policies'",
        .flags = flags,
        .min_operands = 1,
        .max_operands = 2,
    };
    struct arguments arguments;
    if (!site_command_parse(&usage, argc, argv, &site, &arguments))
        return arguments.exit_code;
    const char *page = operand_or(&arguments, 1, "config_dump");
    if (!is_page(page))
        return command_misused(&usage, "\"%s\" is not the name of a page", page);
    AUTO_FREE char *path = xasprintf("/%s", page);
    struct errand errand = {PART_PROXY, arguments.operands[0],
                            .question = {"GET", path, .port = text_equal(page, "metrics") ? PROXY_METRICS_PORT : 0}};
    return command_failed(run(&site, &errand));
}

int debug_command_log(int argc, char **argv)
{
    AUTO_SITE_FLAGS struct site_flags site = {0};
    const char *level = "";
    bool reset = false;
    const struct flag flags[] = {
        LIVE_SITE_FLAGS(&site),
        {"level", 0, "LIST", "Lay this over the filter, such as debug or xds=debug,access=off", .text = &level},
        {"reset", 0, NULL, "First go back to the filter that it started with", .boolean = &reset},
        {0},
    };
    const struct usage usage = {
        .name = "lateen debug log",
        .operands = "control|agent|proxy|gateway [NODE|POD|REVISION]",
        .description = "Shows or changes the log filter of a role's pods, until they restart.",
        .example = "lateen debug log proxy node1 --level policy=debug\nlateen debug log proxy --reset",
        .flags = flags,
        .min_operands = 1,
        .max_operands = 2,
    };
    struct arguments arguments;
    if (!site_command_parse(&usage, argc, argv, &site, &arguments))
        return arguments.exit_code;
    struct errand errand = {.which = operand_or(&arguments, 1, NULL), .manner = ALL_AS_LINES};
    if (!part_role_parse(arguments.operands[0], &errand.role))
        return command_misused(&usage, "expected control, agent, proxy or gateway, not \"%s\"", arguments.operands[0]);
    AUTO_BUFFER struct buffer path = {0};
    buffer_printf(&path, "/logging?%slevel=", reset ? "reset=true&" : "");
    url_add_escaped(&path, level);
    errand.question = (struct part_question){.method = "POST", .path = buffer_text(&path)};
    return command_failed(run(&site, &errand));
}
