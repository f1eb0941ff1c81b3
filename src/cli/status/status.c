#include "base/clock.h"
#include "cli/status/health.h"
#include "cli/table.h"

#include <stdio.h>

/* So that it fits on a screen. */
enum { NODES_SHOWN = 12, FINDINGS_SHOWN = 8 };

static char *describe_part(const json_t *part)
{
    if (!json_is_object(part))
        return xstrdup("none");
    const char *version = JSON_TEXT(part, "version");
    return xasprintf("%s%s%s%s", json_is_true(JSON_AT(part, "ready")) ? "ready" : "NOT READY", *version ? ", " : "",
                     json_is_true(JSON_AT(part, "lateen")) ? "" : "Istio ", version);
}

static void write_control(const json_t *replicas, struct buffer *out)
{
    AUTO_TABLE struct table table = {0};
    TABLE_ADD(&table, "CONTROL PLANE", "REVISION", "STATE", "LEADER", "CA EXPIRES");
    for (size_t i = 0; i < json_array_size(replicas); i++) {
        const json_t *replica = json_array_get(replicas, i);
        AUTO_FREE char *state = describe_part(replica);
        TABLE_ADD(&table, JSON_TEXT(replica, "name"), JSON_TEXT(replica, "revision"), state,
                  json_is_true(JSON_AT(replica, "leader")) ? "yes" : "",
                  time_from_now(JSON_TEXT(replica, "caExpiry")).text);
    }
    table_sort(&table);
    table_write(&table, out);
}

static bool is_well(const json_t *node)
{
    return json_is_true(JSON_AT(node, "agent", "ready")) && json_is_true(JSON_AT(node, "proxy", "ready")) &&
           text_equal(JSON_TEXT(node, "proxy", "sync"), "Synced");
}

static void add_nodes(struct table *table, const json_t *nodes, bool well)
{
    for (size_t i = 0; i < json_array_size(nodes) && table->rows.len <= NODES_SHOWN; i++) {
        const json_t *node = json_array_get(nodes, i), *proxy = JSON_AT(node, "proxy");
        if (is_well(node) != well)
            continue;
        AUTO_FREE char *agent_state = describe_part(JSON_AT(node, "agent")), *proxy_state = describe_part(proxy);
        AUTO_FREE char *pods = xasprintf("%lld", (long long)json_integer_value(JSON_AT(node, "captured")));
        TABLE_ADD(table, JSON_TEXT(node, "name"), agent_state, proxy_state, JSON_TEXT(proxy, "sync"), pods,
                  time_from_now(JSON_TEXT(proxy, "certificateExpiry")).text);
    }
}

void health_write(const json_t *health, struct buffer *out)
{
    const json_t *nodes = JSON_AT(health, "nodes"), *findings = JSON_AT(health, "findings");
    write_control(JSON_AT(health, "control"), out);
    buffer_add_byte(out, '\n');
    AUTO_TABLE struct table table = {0};
    TABLE_ADD(&table, "NODE", "AGENT", "PROXY", "SYNC", "PODS", "FIRST CERTIFICATE EXPIRES");
    add_nodes(&table, nodes, false);
    add_nodes(&table, nodes, true);
    table_write(&table, out);
    if (json_array_size(nodes) > NODES_SHOWN)
        buffer_printf(out, "... and %zu more; -o json lists all.\n", json_array_size(nodes) - NODES_SHOWN);
    buffer_printf(out, "\nPods: %lld captured, %lld labelled but not captured.\n",
                  (long long)json_integer_value(JSON_AT(health, "pods", "captured")),
                  (long long)json_integer_value(JSON_AT(health, "pods", "uncaptured")));
    findings_write(findings, FINDINGS_SHOWN, out);
    buffer_add_text(out, json_is_true(JSON_AT(health, "healthy")) ? "The mesh is healthy.\n" : "");
}

static struct error *print_health(const struct site_flags *flags, bool *ret_healthy)
{
    AUTO_SITE struct site site = {0};
    AUTO_PARTS struct parts parts = {0};
    AUTO_JSON json_t *health = NULL;
    TRY(site_open(&site, flags));
    TRY(parts_find(&parts, &site));
    TRY(health_examine(&parts, &health));
    AUTO_BUFFER struct buffer out = {0};
    if (site_flags_want_json(flags))
        command_print_json(json_incref(health));
    else
        health_write(health, &out);
    fputs(buffer_text(&out), stdout);
    *ret_healthy = json_is_true(JSON_AT(health, "healthy"));
    return NULL;
}

int command_status(int argc, char **argv)
{
    AUTO_SITE_FLAGS struct site_flags site = {0};
    const struct flag flags[] = {LIVE_SITE_FLAGS(&site), OUTPUT_FLAG(&site), {0}};
    const struct usage usage = {
        .name = "lateen status",
        .description = "Shows the control plane, each node's agent and proxy, and what is wrong with them.\n"
                       "Exits with 0 if the mesh is healthy, and 1 if not.",
        .example = "lateen status --context production",
        .flags = flags,
    };
    struct arguments arguments;
    int exit_code;
    if (!command_parse(&usage, argc, argv, &arguments, &exit_code) ||
        (exit_code = site_flags_check(&site, &usage)) != EXIT_OK)
        return exit_code;
    bool healthy = false;
    exit_code = command_failed(print_health(&site, &healthy));
    return exit_code != EXIT_OK || healthy ? exit_code : EXIT_NEGATIVE;
}
