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

static void print_control(const json_t *replicas)
{
    AUTO_TABLE struct table table = {0};
    TABLE_ADD(&table, "CONTROL PLANE", "REVISION", "STATE", "LEADER", "CA EXPIRES");
    JSON_FOR_EACH (replica, replicas) {
        AUTO_FREE char *state = describe_part(replica);
        TABLE_ADD(&table, JSON_TEXT(replica, "name"), JSON_TEXT(replica, "revision"), state,
                  json_is_true(JSON_AT(replica, "leader")) ? "yes" : "",
                  time_from_now(JSON_TEXT(replica, "caExpiry")).text);
    }
    table_sort(&table);
    table_print(&table);
}

static bool is_well(const json_t *node)
{
    return json_is_true(JSON_AT(node, "agent", "ready")) && json_is_true(JSON_AT(node, "proxy", "ready")) &&
           text_equal(JSON_TEXT(node, "proxy", "sync"), "Synced");
}

static bool is_troubled(const json_t *node)
{
    return !is_well(node);
}

static void add_nodes(struct table *table, const json_t *nodes, bool (*is_wanted)(const json_t *node))
{
    for (size_t i = 0; i < json_array_size(nodes) && table->rows.len <= NODES_SHOWN; i++) {
        const json_t *node = json_array_get(nodes, i), *proxy = JSON_AT(node, "proxy");
        if (!is_wanted(node))
            continue;
        AUTO_FREE char *agent_state = describe_part(JSON_AT(node, "agent")), *proxy_state = describe_part(proxy);
        AUTO_FREE char *pods = xasprintf("%lld", (long long)json_integer_value(JSON_AT(node, "captured")));
        TABLE_ADD(table, JSON_TEXT(node, "name"), agent_state, proxy_state, JSON_TEXT(proxy, "sync"), pods,
                  time_from_now(JSON_TEXT(proxy, "certificateExpiry")).text);
    }
}

static void print_nodes(const json_t *nodes)
{
    AUTO_TABLE struct table table = {0};
    TABLE_ADD(&table, "NODE", "AGENT", "PROXY", "SYNC", "PODS", "FIRST CERTIFICATE EXPIRES");
    add_nodes(&table, nodes, is_troubled);
    add_nodes(&table, nodes, is_well);
    table_print(&table);
    if (json_array_size(nodes) > NODES_SHOWN)
        printf("... and %zu more; -o json lists all.\n", json_array_size(nodes) - NODES_SHOWN);
}

static void print_gateways(const json_t *gateways)
{
    if (json_array_size(gateways) == 0)
        return;
    AUTO_TABLE struct table table = {0};
    TABLE_ADD(&table, "EAST-WEST GATEWAY", "NODE", "STATE", "SYNC", "CERTIFICATE EXPIRES");
    JSON_FOR_EACH (gateway, gateways) {
        AUTO_FREE char *state = describe_part(gateway);
        TABLE_ADD(&table, JSON_TEXT(gateway, "name"), JSON_TEXT(gateway, "node"), state, JSON_TEXT(gateway, "sync"),
                  time_from_now(JSON_TEXT(gateway, "certificateExpiry")).text);
    }
    putchar('\n');
    table_print(&table);
}

static long long count_of(const json_t *health, const char *group, const char *key)
{
    return json_integer_value(JSON_AT(health, group, key));
}

static void print_text(const json_t *health)
{
    print_control(JSON_AT(health, "control"));
    putchar('\n');
    print_nodes(JSON_AT(health, "nodes"));
    print_gateways(JSON_AT(health, "gateways"));
    printf("\nPods: %lld captured, %lld labelled but not captured.\n", count_of(health, "pods", "captured"),
           count_of(health, "pods", "uncaptured"));
    if (count_of(health, "sidecars", "pods") > 0)
        printf("Sidecars: %lld, of which %lld synced.\n", count_of(health, "sidecars", "pods"),
               count_of(health, "sidecars", "synced"));
    AUTO_BUFFER struct buffer findings = {0};
    findings_write(JSON_AT(health, "findings"), FINDINGS_SHOWN, &findings);
    command_print(&findings);
    if (json_is_true(JSON_AT(health, "healthy")))
        puts("The mesh is healthy.");
}

static struct error *print_health(const struct site_flags *flags, bool *ret_healthy)
{
    AUTO_SITE struct site site = {0};
    AUTO_PARTS struct parts parts = {0};
    AUTO_JSON json_t *health = NULL;
    TRY(site_open(&site, flags));
    TRY(parts_find(&parts, &site));
    TRY(health_examine(&parts, &health));
    if (site_flags_want_json(flags))
        command_print_json(health);
    else
        print_text(health);
    *ret_healthy = json_is_true(JSON_AT(health, "healthy"));
    return NULL;
}

int command_status(int argc, char **argv)
{
    AUTO_SITE_FLAGS struct site_flags site = {0};
    const struct flag flags[] = {LIVE_SITE_FLAGS(&site), OUTPUT_FLAG(&site.output), {0}};
    const struct usage usage = {
        .name = "lateen status",
        .description =
            "Shows the control plane, each node's agent and proxy, the east-west gateway, and what is wrong.\n"
            "Exits with 0 if the mesh is healthy, and 1 if not.",
        .example = "lateen status --context production",
        .flags = flags,
    };
    struct arguments arguments;
    if (!site_command_parse(&usage, argc, argv, &site, &arguments))
        return arguments.exit_code;
    bool healthy = false;
    struct error *error = print_health(&site, &healthy);
    if (error)
        return command_failed(error);
    return healthy ? EXIT_OK : EXIT_NEGATIVE;
}
