#include "cli/get/get.h"

#include "cli/table.h"
#include "cli/view/parts.h"

/* Each replica reads the remotes by itself. Of their reports on one, the row has the first that is not "synced". */
static void add_report(json_t *rows, const char *replica, json_t *report)
{
    AUTO_FREE char *key = xasprintf("%s/%s", JSON_TEXT(report, "id"), JSON_TEXT(report, "secret"));
    const json_t *known = json_object_get(rows, key);
    if (known && (!text_equal(JSON_TEXT(known, "state"), "synced") || text_equal(JSON_TEXT(report, "state"), "synced")))
        return;
    json_object_set_new(report, "control", json_string(replica));
    json_object_set(rows, key, report);
}

static json_t *list_clusters(json_t *answers)
{
    AUTO_JSON json_t *rows = json_object();
    const char *replica, *key;
    json_t *answer, *row;
    json_object_foreach (answers, replica, answer) {
        json_object_set_new(rows, "",
                            json_pack("{ss ss ss}", "id", JSON_TEXT(answer, "id"), "network",
                                      JSON_TEXT(answer, "network"), "state", "local"));
        JSON_FOR_EACH (remote, JSON_AT(answer, "remotes"))
            add_report(rows, replica, remote);
        if (!json_is_true(JSON_AT(answer, "enabled")))
            command_warn("%s reads no remote clusters, since multiCluster.enabled is not set", replica);
    }
    json_t *list = json_array();
    json_object_foreach (rows, key, row)
        json_array_append(list, row);
    return list;
}

static const char *count_in(const json_t *row, const char *key, struct arena *arena)
{
    const json_t *count = JSON_AT(row, key);
    return count ? arena_printf(arena, "%" JSON_INTEGER_FORMAT, json_integer_value(count)) : "";
}

static void print_table(const json_t *rows)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_TABLE struct table table = {0};
    TABLE_ADD(&table, "NAME", "STATE", "NETWORK", "WORKLOADS", "GLOBAL-SERVICES", "GATEWAYS", "SERVER");
    JSON_FOR_EACH (row, rows) {
        TABLE_ADD(&table, JSON_TEXT(row, "id"), JSON_TEXT(row, "state"), JSON_TEXT(row, "network"),
                  count_in(row, "workloads", &arena), count_in(row, "globalServices", &arena),
                  count_in(row, "gateways", &arena), JSON_TEXT(row, "server"));
        if (JSON_AT(row, "error"))
            command_warn("cluster %s: %s", JSON_TEXT(row, "id"), JSON_TEXT(row, "error"));
        if (json_is_false(JSON_AT(row, "reachable")))
            command_warn("cluster %s is on another network, and no east-west Gateway of that network has an address",
                         JSON_TEXT(row, "id"));
    }
    table_print(&table);
}

struct error *get_clusters(const struct get_options *options)
{
    if (options->node || options->site.namespace)
        return error_new(EINVAL, "--node and --namespace do not apply to clusters");
    AUTO_SITE struct site site = {0};
    AUTO_PARTS struct parts parts = {0};
    TRY(site_open(&site, &options->site));
    TRY(parts_find(&parts, &site));
    AUTO_VECTOR struct part_list replicas = parts_select_own_control(&parts, NULL);
    if (replicas.len == 0)
        return error_new(ENOENT, "Lateen's control plane is not running in %s; 'lateen status' says more",
                         site.system_namespace);
    AUTO_JSON json_t *errors = json_object(), *answers = parts_gather(&parts, &replicas, "/debug/clusters", errors);
    AUTO_JSON json_t *rows = list_clusters(answers);
    if (site_flags_want_json(&options->site))
        command_print_json(rows);
    else if (json_array_size(rows) > 0)
        print_table(rows);
    return get_check_complete(errors);
}
