#include "cli/command.h"

#include "agent/capture/writer.h"
#include "agent/sidecars/validate.h"
#include "net/kernel/netns.h"
#include "net/loop.h"

struct writing {
    struct event_base *loop;
    struct error *error;
};

static void on_written(void *context, struct error *error, const struct rule_outcome *outcome UNUSED)
{
    struct writing *writing = context;
    writing->error = error;
    loop_stop(writing->loop);
}

static struct error *write_rules(const struct arguments *arguments)
{
    AUTO_JSON json_t *settings = must_allocate(json_object());
    for (size_t i = 0; i < arguments->operand_count; i++) {
        struct slice value = slice_of_text(arguments->operands[i]), name;
        if (!slice_take_until(&value, '=', &name) || json_object_setn_new(settings, (const char *)name.data, name.len,
                                                                          json_string((const char *)value.data)) != 0)
            return error_new(EINVAL, "\"%s\" is not NAME=VALUE", arguments->operands[i]);
    }
    struct sidecar_capture capture;
    TRY(sidecar_capture_read(settings, &capture));

    AUTO(loop_free) struct event_base *loop = loop_new();
    struct writing writing = {.loop = loop};
    const struct rule_settings families = {.ipv6 = true};
    struct rule_writer *writer = rule_writer_new(loop, &families);
    const struct rule_request request = {
        .netns_fd = NETNS_CURRENT, .sidecar = &capture, .done = on_written, .context = &writing};
    struct rule_write *write UNUSED = rule_writer_start(writer, &request);
    event_base_dispatch(loop);
    rule_writer_free(writer);
    return error_wrap(writing.error, "write the sidecar's rules");
}

static int validate(void)
{
    struct ip_addr ip = ip_addr_any(AF_INET);
    const char *given = getenv("INSTANCE_IP");
    if (!text_is_empty(given) && !ip_addr_parse(slice_of_text(given), &ip))
        return command_refused_input(error_new(EINVAL, "INSTANCE_IP=%s: expected an IP address", given));
    return command_failed(sidecar_validate(ip_addr_family(&ip))) == EXIT_OK ? EXIT_OK : SIDECAR_EXIT_UNCAPTURED;
}

int command_capture(int argc, char **argv)
{
    bool validates = false;
    const struct flag flags[] = {
        {"validate", 0, NULL, "Write nothing; exit with 126 unless the rules are there", .boolean = &validates},
        {0},
    };
    const struct usage usage = {
        .name = "lateen capture",
        .operands = "[NAME=VALUE]...",
        .description = "Redirects the TCP traffic of this network namespace to a sidecar. It is the init container of\n"
                       "an injected pod, and would cut a host off. The names are those of the pod's annotations.",
        .example = "lateen capture traffic.sidecar.istio.io/excludeOutboundPorts=5432",
        .flags = flags,
        .max_operands = SIZE_MAX,
    };
    struct arguments arguments;
    if (!command_parse(&usage, argc, argv, &arguments))
        return arguments.exit_code;
    if (validates && arguments.operand_count > 0)
        return command_misused(&usage, "--validate takes no settings");
    if (!validates && !getenv("KUBERNETES_SERVICE_HOST"))
        return command_misused(&usage, "this does not look like a pod: KUBERNETES_SERVICE_HOST is not set");
    return validates ? validate() : command_failed(write_rules(&arguments));
}
