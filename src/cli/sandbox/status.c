#include "cli/sandbox/commands.h"
#include "cli/table.h"
#include "sandbox/channel.h"
#include "sandbox/location.h"

#include <stdio.h>

static void add_process(struct table *table, const char *role, const char *node, const json_t *holder)
{
    const json_t *pid = JSON_AT(holder, role, "pid");
    AUTO_FREE char *text = xasprintf("%" JSON_INTEGER_FORMAT, json_integer_value(pid));
    TABLE_ADD(table, role, node, json_is_integer(pid) ? text : "");
}

static void print_processes(const json_t *status)
{
    AUTO_TABLE struct table table = {0};
    TABLE_ADD(&table, "ROLE", "NODE", "PID");
    add_process(&table, "supervisor", "", status);
    add_process(&table, "control", "", status);
    JSON_FOR_EACH (node, JSON_AT(status, "nodes")) {
        add_process(&table, "agent", JSON_TEXT(node, "name"), node);
        add_process(&table, "proxy", JSON_TEXT(node, "name"), node);
    }
    table_print(&table);
}

static void print_pods(const json_t *pods)
{
    AUTO_TABLE struct table table = {0};
    TABLE_ADD(&table, "NAMESPACE", "POD", "NODE", "IP", "SERVICE ACCOUNT", "MESHED");
    JSON_FOR_EACH (pod, pods) {
        AUTO_FREE char *addresses = table_join(JSON_AT(pod, "ips"));
        TABLE_ADD(&table, JSON_TEXT(pod, "namespace"), JSON_TEXT(pod, "name"), JSON_TEXT(pod, "node"), addresses,
                  JSON_TEXT(pod, "serviceAccount"), json_is_true(JSON_AT(pod, "meshed")) ? "yes" : "no");
    }
    table_print(&table);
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
    if (as_json) {
        command_print_json(status.body);
    } else {
        print_processes(status.body);
        putchar('\n');
        print_pods(JSON_AT(status.body, "pods"));
    }
    return NULL;
}

int sandbox_command_status(int argc, char **argv)
{
    const char *output = "text";
    const struct usage usage = {
        .name = "lateen sandbox status",
        .description = "Lists the sandbox's processes and pods.",
        .example = "lateen sandbox status -o json",
        .flags = (const struct flag[]){OUTPUT_FLAG(&output), {0}},
    };
    struct arguments arguments;
    if (!command_parse(&usage, argc, argv, &arguments))
        return arguments.exit_code;
    return command_failed(print_status(text_equal(output, "json")));
}
