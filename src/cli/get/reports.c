#include "cli/get/get.h"

#include "base/clock.h"
#include "cli/table.h"
#include "cli/view/sync.h"

struct inquiry {
    const struct get_options *options;
    struct view view; /* Only its site is open, unless the report needs the mesh. */
    struct parts parts;
    json_t *rows, *errors;
};

struct report {
    const char *path; /* Of each proxy's answer. If NULL, the control planes are asked. */
    bool needs_mesh;
    void (*add_rows)(struct inquiry *inquiry, const struct part *proxy, json_t *answer);
    const char *header[8];
    void (*write_row)(struct table *table, const json_t *row);
};

static bool is_wanted(const struct inquiry *inquiry, struct slice namespace)
{
    return !inquiry->options->site.namespace || slice_is(namespace, inquiry->options->site.namespace);
}

static void add_row(struct inquiry *inquiry, const struct part *proxy, json_t *row)
{
    json_object_set_new(row, "node", json_string(proxy->node));
    json_array_append(inquiry->rows, row);
}

static void add_proxy(struct inquiry *inquiry, const struct part *proxy, json_t *answer)
{
    json_array_append_new(inquiry->rows, sync_describe(answer, proxy));
}

static void write_proxy(struct table *table, const json_t *row)
{
    TABLE_ADD(table, JSON_TEXT(row, "node"), JSON_TEXT(row, "name"), JSON_TEXT(row, "version"),
              json_is_true(JSON_AT(row, "ready")) ? "yes" : "no", JSON_TEXT(row, "sync"), JSON_TEXT(row, "control"));
}

static void add_certificates(struct inquiry *inquiry, const struct part *proxy, json_t *answer)
{
    JSON_FOR_EACH (certificate, JSON_AT(answer, "certificates")) {
        struct spiffe_id id = {0};
        spiffe_parse(slice_of_text(JSON_TEXT(certificate, "identity")), &id);
        if (is_wanted(inquiry, id.namespace))
            add_row(inquiry, proxy, certificate);
    }
}

static void write_certificate(struct table *table, const json_t *row)
{
    const char *expiry = JSON_TEXT(json_array_get(JSON_AT(row, "certChain"), 0), "expirationTime");
    TABLE_ADD(table, JSON_TEXT(row, "node"), JSON_TEXT(row, "identity"), time_from_now(expiry).text,
              JSON_TEXT(row, "state"));
}

static json_t *name_workload(const struct workload *workload)
{
    return json_pack("{ss ss ss}", "namespace", workload->namespace, "name", workload->name, "workload",
                     text_or(workload->workload_name, workload->name));
}

/* Its other end, as far as the mesh knows that address. */
static json_t *name_peer(const struct mesh_index *mesh, const struct workload *own, const char *address)
{
    struct ip_port peer;
    if (!ip_port_parse(slice_of_text(address), &peer))
        return json_null();
    const struct workload *workload = mesh_workload_at(mesh, own ? own->network : "", &peer.ip);
    return workload ? name_workload(workload) : json_pack("{ss}", "ip", ip_addr_to_text(&peer.ip).text);
}

static void add_connections_of(struct inquiry *inquiry, const struct part *proxy, const json_t *pod)
{
    const char *namespace = JSON_TEXT(pod, "info", "namespace"), *name = JSON_TEXT(pod, "info", "name");
    const struct mesh_index *mesh = inquiry->view.mesh;
    const struct workload *own = mesh_local_workload(mesh, namespace, name, JSON_TEXT(pod, "info", "serviceAccount"));
    const char *direction;
    json_t *connections;
    json_object_foreach (JSON_AT(pod, "connections"), direction, connections) {
        JSON_FOR_EACH (row, connections) {
            const char *far = JSON_TEXT(row, text_equal(direction, "inbound") ? "src" : "actualDst");
            json_object_update_new(
                row, json_pack("{ss so so}", "direction", direction, "pod",
                               name_workload(own ? own : &(struct workload){.namespace = namespace, .name = name}),
                               "peer", name_peer(mesh, own, far)));
            add_row(inquiry, proxy, row);
        }
    }
}

static void add_connections(struct inquiry *inquiry, const struct part *proxy, json_t *answer)
{
    const char *uid;
    json_t *pod;
    json_object_foreach (JSON_AT(answer, "workloadState"), uid, pod) {
        if (is_wanted(inquiry, slice_of_text(JSON_TEXT(pod, "info", "namespace"))))
            add_connections_of(inquiry, proxy, pod);
    }
}

static char *name_end(const json_t *end)
{
    return JSON_AT(end, "name") ? xasprintf("%s/%s", JSON_TEXT(end, "namespace"), JSON_TEXT(end, "name"))
                                : xstrdup(JSON_TEXT(end, "ip"));
}

static void write_connection(struct table *table, const json_t *row)
{
    AUTO_FREE char *pod = name_end(JSON_AT(row, "pod")), *peer = name_end(JSON_AT(row, "peer"));
    bool is_inbound = text_equal(JSON_TEXT(row, "direction"), "inbound");
    const json_t *age = JSON_AT(row, "ageMs");
    TABLE_ADD(table, pod, JSON_TEXT(row, "direction"), peer, JSON_TEXT(row, "src"),
              JSON_TEXT(row, is_inbound ? "actualDst" : "originalDst"), JSON_TEXT(row, "protocol"),
              age ? duration_to_text(json_integer_value(age)).text : "");
}

static struct slice namespace_in(const char *workload)
{
    struct slice rest = slice_of_text(workload), namespace = {0};
    slice_take_until(&rest, '/', &namespace);
    return namespace;
}

static void add_denials(struct inquiry *inquiry, const struct part *proxy, json_t *answer)
{
    JSON_FOR_EACH (denial, answer) {
        if (is_wanted(inquiry, namespace_in(JSON_TEXT(denial, "srcWorkload"))) ||
            is_wanted(inquiry, namespace_in(JSON_TEXT(denial, "dstWorkload"))))
            add_row(inquiry, proxy, denial);
    }
}

static void write_denial(struct table *table, const json_t *row)
{
    AUTO_FREE char *count = xasprintf("%lld", (long long)json_integer_value(JSON_AT(row, "count")));
    TABLE_ADD(table, text_or(JSON_TEXT(row, "srcWorkload"), JSON_TEXT(row, "src")),
              text_or(JSON_TEXT(row, "dstWorkload"), JSON_TEXT(row, "dstService")), JSON_TEXT(row, "dst"), count,
              time_from_now(JSON_TEXT(row, "lastSeen")).text, JSON_TEXT(row, "reason"));
}

static struct error *collect_rows(struct inquiry *inquiry, const struct report *report)
{
    const struct site_flags *flags = &inquiry->options->site;
    TRY(report->needs_mesh && flags->files.len == 0 ? view_load(&inquiry->view, flags, &(struct translator_settings){0})
                                                    : site_open(&inquiry->view.site, flags));
    TRY(parts_find(&inquiry->parts, &inquiry->view.site));
    const char *node = inquiry->options->node;
    AUTO_VECTOR struct part_list proxies = parts_select(&inquiry->parts, PART_PROXY, node);
    if (proxies.len == 0)
        return error_new(ENOENT, "no proxy is running %s %s; 'lateen status' says more", node ? "on" : "in",
                         node ? node : inquiry->view.site.system_namespace);
    AUTO_JSON json_t *answers = report->path ? parts_gather(&inquiry->parts, &proxies, report->path, inquiry->errors)
                                             : sync_gather(&inquiry->parts, inquiry->errors);
    VECTOR_FOR_EACH (proxy, &proxies)
        report->add_rows(inquiry, *proxy, report->path ? json_object_get(answers, (*proxy)->name) : answers);
    return NULL;
}

static void print_rows(const struct inquiry *inquiry, const struct report *report)
{
    const struct site_flags *flags = &inquiry->options->site;
    if (text_equal(flags->output, "dot")) {
        AUTO_BUFFER struct buffer graph = {0};
        graph_write(inquiry->rows, &graph);
        command_print(&graph);
    } else if (site_flags_want_json(flags)) {
        command_print_json(inquiry->rows);
    } else if (json_array_size(inquiry->rows) > 0) {
        AUTO_TABLE struct table table = {0};
        table_add_header(&table, report->header);
        JSON_FOR_EACH (row, inquiry->rows)
            report->write_row(&table, row);
        table_sort(&table);
        table_print(&table);
    } else if (json_object_size(inquiry->errors) == 0) {
        get_warn_of_none(inquiry->options);
    }
}

static void inquiry_done(struct inquiry *inquiry)
{
    json_decref(inquiry->rows);
    json_decref(inquiry->errors);
    parts_done(&inquiry->parts);
    view_done(&inquiry->view);
}

static struct error *print_report(const struct get_options *options, const struct report *report)
{
    __attribute__((cleanup(inquiry_done))) struct inquiry inquiry = {options, .rows = json_array(),
                                                                     .errors = json_object()};
    TRY(collect_rows(&inquiry, report));
    print_rows(&inquiry, report);
    return get_check_complete(inquiry.errors);
}

struct error *get_proxies(const struct get_options *options)
{
    static const struct report report = {
        .add_rows = add_proxy,
        .header = {"NODE", "NAME", "VERSION", "READY", "SYNC", "CONTROL"},
        .write_row = write_proxy,
    };
    return print_report(options, &report);
}

struct error *get_certificates(const struct get_options *options)
{
    static const struct report report = {
        .path = "/config_dump?only=certificates",
        .add_rows = add_certificates,
        .header = {"NODE", "IDENTITY", "EXPIRES", "STATE"},
        .write_row = write_certificate,
    };
    return print_report(options, &report);
}

struct error *get_connections(const struct get_options *options)
{
    static const struct report report = {
        .path = "/config_dump?only=workloadState",
        .needs_mesh = true,
        .add_rows = add_connections,
        .header = {"POD", "DIRECTION", "PEER", "FROM", "TO", "PROTOCOL", "AGE"},
        .write_row = write_connection,
    };
    return print_report(options, &report);
}

struct error *get_denials(const struct get_options *options)
{
    static const struct report report = {
        .path = "/denials",
        .add_rows = add_denials,
        .header = {"CLIENT", "SERVER", "ADDRESS", "COUNT", "LAST", "REASON"},
        .write_row = write_denial,
    };
    return print_report(options, &report);
}
