#include "cli/sandbox/commands.h"
#include "cli/table.h"
#include "sandbox/channel.h"
#include "sandbox/location.h"

static void add_process(struct table *table, const char *role, const char *node, const json_t *holder)
{
    const json_t *pid = JSON_AT(holder, role, "pid");
    AUTO_FREE char *text = xasprintf("%" JSON_INTEGER_FORMAT, json_integer_value(pid));
    TABLE_ADD(table, role, node, json_is_integer(pid) ? text : "");
}

static void write_processes(const json_t *status, struct buffer *out)
{
    AUTO_TABLE struct table table = {0};
    TABLE_ADD(&table, "ROLE", "NODE", "PID");
    add_process(&table, "supervisor", "", status);
    add_process(&table, "control", "", status);
    for (size_t i = 0; i < json_array_size(JSON_AT(status, "nodes")); i++) {
        const json_t *node = json_array_get(JSON_AT(status, "nodes"), i);
        add_process(&table, "agent", JSON_TEXT(node, "name"), node);
        add_process(&table, "proxy", JSON_TEXT(node, "name"), node);
    }
    table_write(&table, out);
}

static void write_pods(const json_t *pods, struct buffer *out)
{
    AUTO_TABLE struct table table = {0};
    TABLE_ADD(&table, "NAMESPACE", "POD", "NODE", "IP", "SERVICE ACCOUNT", "MESHED");
    for (size_t i = 0; i < json_array_size(pods); i++) {
        const json_t *pod = json_array_get(pods, i), *ips = JSON_AT(pod, "ips");
        AUTO_BUFFER struct buffer addresses = {0};
        for (size_t j = 0; j < json_array_size(ips); j++)
            buffer_printf(&addresses, "%s%s", j ? "," : "", json_text(json_array_get(ips, j)));
        TABLE_ADD(&table, JSON_TEXT(pod, "namespace"), JSON_TEXT(pod, "name"), JSON_TEXT(pod, "node"),
                  buffer_text(&addresses), JSON_TEXT(pod, "serviceAccount"),
                  json_is_true(JSON_AT(pod, "meshed")) ? "yes" : "no");
    }
    table_write(&table, out);
}

static struct error *print_status(bool as_json)
{
    AUTO_FREE char *directory = NULL;
    AUTO_CHANNEL_MESSAGE struct channel_message status = {0};
    TRY(sandbox_locate_running(&directory));
    TRY(channel_call(json_pack("{ss}", "command", "status"), &status));
    pid_t supervisor = sandbox_supervisor_pid(directory);
    json_object_set_new(status.body, "supervisor",
                        json_pack("{so}", "pid", supervisor > 0 ? json_integer(supervisor) : json_null()));
    json_object_set_new(status.body, "directory", json_string(directory));
    AUTO_BUFFER struct buffer out = {0};
    if (as_json) {
        json_add_to_buffer(&out, status.body, JSON_INDENT(2));
        buffer_add_byte(&out, '\n');
    } else {
        write_processes(status.body, &out);
        buffer_add_byte(&out, '\n');
        write_pods(JSON_AT(status.body, "pods"), &out);
    }
    fputs(buffer_text(&out), stdout);
    return NULL;
}

int sandbox_command_status(int argc, char **argv)
{
    const char *output = "text";
    const struct usage usage = {
        .name = "lateen sandbox status",
        .description = "Lists the sandbox's processes and pods.",
        .example = "lateen sandbox status -o json",
        .flags = (const struct flag[]){{"output", 'o', "FORMAT", "text or json", .text = &output}, {0}},
    };
    struct arguments arguments;
    int exit_code;
    if (!command_parse(&usage, argc, argv, &arguments, &exit_code))
        return exit_code;
    if (!text_equal(output, "text") && !text_equal(output, "json"))
        return command_misused(&usage, "--output takes text or json, not \"%s\"", output);
    return command_failed(print_status(text_equal(output, "json")));
}
