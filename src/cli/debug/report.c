/* The archive holds what the parts make of users' objects, and never those objects, which may have secrets in any
 * field. Of the parts' own pods it keeps only the variables that the chart itself sets. */
#include "cli/debug/commands.h"

#include "base/fd.h"
#include "base/file.h"
#include "cli/analyze/analysis.h"
#include "cli/debug/archive.h"
#include "cli/status/health.h"
#include "cli/view/pods.h"
#include "kube/schema/formats.h"
#include "sandbox/location.h"

#include <fcntl.h>
#include <stdio.h>

#define TOP "lateen-report"
#define SHOWN_VARIABLES                                                                                                \
    "REVISION CLUSTER_ID CA_TRUSTED_NODE_ACCOUNTS PILOT_CA_CERT_CONFIGMAP ISTIOD_CUSTOM_HOST EXCLUDE_NAMESPACES "      \
    "AMBIENT_DNS_CAPTURE AMBIENT_IPV6 AMBIENT_ENABLEMENT_SELECTOR CHAINED_CNI_PLUGIN ISTIO_OWNED_CNI_CONFIG "          \
    "CNI_CONF_NAME XDS_ADDRESS CA_ADDRESS ISTIO_META_CLUSTER_ID CLUSTER_DOMAIN IPV6_ENABLED RUST_LOG NETWORK"

enum { MAX_LOG_BYTES = 8 * MIB, MAX_LOG_LINES = 10000 };
enum log_age { LOG_OF_THIS_RUN, LOG_OF_PREVIOUS_RUN };

struct report {
    const char *path;
    int fd;
    struct error *failure; /* Of writing. */
    struct buffer gaps;
    const char *file_name; /* For the answers that are being gathered. */
};

static void write_out(struct report *report, const struct buffer *bytes)
{
    if (!report->failure)
        report->failure = file_write_fd(report->fd, report->path, buffer_slice(bytes));
}

/* With an error, the file is named among the gaps instead. */
static void add_file(struct report *report, const struct part *part, const char *name, const struct error *error,
                     struct slice content)
{
    AUTO_FREE char *directory = part ? xasprintf(TOP "/%s", part->name) : xstrdup(TOP);
    AUTO_BUFFER struct buffer bytes = {0};
    if (error)
        buffer_printf(&report->gaps, "%s/%s: %s\n", directory, name, error->text);
    else
        archive_add_file(&bytes, directory, name, content);
    write_out(report, &bytes);
}

/* Takes both `error` and `value`. */
static void add_json(struct report *report, const struct part *part, const char *name, struct error *error,
                     json_t *value)
{
    AUTO_BUFFER struct buffer text = {0};
    if (value)
        json_add_to_buffer(&text, value, JSON_INDENT(2));
    add_file(report, part, name, error, buffer_slice(&text));
    error_free(error);
    json_decref(value);
}

static json_t *redact_pod(const json_t *pod)
{
    json_t *copy = json_deep_copy(pod);
    json_object_del(JSON_AT(copy, "metadata"), "annotations");
    json_object_del(JSON_AT(copy, "spec"), "initContainers");
    json_object_del(JSON_AT(copy, "spec"), "ephemeralContainers");
    JSON_FOR_EACH (container, JSON_AT(copy, "spec", "containers")) {
        JSON_FOR_EACH (variable, JSON_AT(container, "env")) {
            if (JSON_AT(variable, "value") && !words_include(SHOWN_VARIABLES, JSON_TEXT(variable, "name")))
                json_object_set_new(variable, "value", json_string("(left out)"));
        }
    }
    return copy;
}

static struct error *read_sandbox_log(const struct part *part, struct buffer *out)
{
    AUTO_FREE char *directory = NULL;
    TRY(sandbox_locate(&directory));
    AUTO_FREE char *path =
        sandbox_log_path(directory, part_role_name(part->role), part->role == PART_CONTROL ? NULL : part->node);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_from_errno(errno, "open %s", path);
    lseek(fd, -MAX_LOG_BYTES, SEEK_END); /* A shorter one is read from its start. */
    return file_read_fd(fd, path, (size_t)2 * MAX_LOG_BYTES, out);
}

static void add_log(struct report *report, const struct site *site, const struct part *part, enum log_age age)
{
    bool previous = age == LOG_OF_PREVIOUS_RUN;
    AUTO_BUFFER struct buffer log = {0};
    AUTO_FREE char *pod = cluster_path_of((struct object_ref){KIND_POD, part->namespace, part->name});
    AUTO_FREE char *path = xasprintf("%s/log?tailLines=%d&limitBytes=%d&previous=%s", pod, MAX_LOG_LINES, MAX_LOG_BYTES,
                                     previous ? "true" : "false");
    AUTO_ERROR struct error *error =
        site->cluster ? cluster_get_text(site->cluster, path, &log) : read_sandbox_log(part, &log);
    add_file(report, part, previous ? "previous.log" : "current.log", error, buffer_slice(&log));
}

static void on_answer(void *report, const struct part *part, const struct error *error, struct slice body)
{
    add_file(report, part, ((struct report *)report)->file_name, error, body);
}

static void add_pages(struct report *report, const struct parts *parts, const struct part_list *chosen)
{
    static const struct {
        enum part_role role;
        uint16_t port;
        const char *file_name, *path;
    } pages[] = {
        {PART_CONTROL, 0, "metrics.txt", "/metrics"},
        {PART_CONTROL, 0, "mesh.json", "/debug/mesh?pretty"},
        {PART_CONTROL, 0, "syncz.json", "/debug/syncz?pretty"},
        {PART_CONTROL, 0, "ambientz.json", "/debug/ambientz"},
        {PART_AGENT, 0, "metrics.txt", "/metrics"},
        {PART_PROXY, PROXY_METRICS_PORT, "metrics.txt", "/metrics"},
        {PART_PROXY, 0, "config_dump.json", "/config_dump?only=certificates,workloadState,config"},
        {PART_PROXY, 0, "denials.json", "/denials"},
        {PART_GATEWAY, PROXY_METRICS_PORT, "metrics.txt", "/metrics"},
        {PART_GATEWAY, 0, "config_dump.json", "/config_dump?only=certificates,config"},
    };
    for (size_t i = 0; i < ARRAY_LEN(pages); i++) {
        AUTO_VECTOR struct part_list whom = {0};
        VECTOR_FOR_EACH (part, chosen) {
            if ((*part)->role == pages[i].role && (*part)->is_running)
                VECTOR_PUSH(&whom, *part);
        }
        report->file_name = pages[i].file_name;
        parts_ask(parts, &whom, &(struct part_question){"GET", pages[i].path, pages[i].port, on_answer, report});
    }
}

static void add_parts(struct report *report, const struct parts *parts, const struct text_list *nodes)
{
    AUTO_VECTOR struct part_list chosen = {0};
    VECTOR_FOR_EACH (item, &parts->all) {
        const struct part *part = *item;
        if (!part->is_lateen || (part_serves_node(part) && nodes->len > 0 && !text_list_contains(nodes, part->node)))
            continue;
        VECTOR_PUSH(&chosen, part);
        add_log(report, parts->site, part, LOG_OF_THIS_RUN);
        if (JSON_AT(part_container_status(part->pod), "lastState", "terminated"))
            add_log(report, parts->site, part, LOG_OF_PREVIOUS_RUN);
        if (part->pod)
            add_json(report, part, "pod.json", NULL, redact_pod(part->pod));
    }
    add_pages(report, parts, &chosen);
}

static struct error *write_report(const struct site_flags *flags, const struct text_list *nodes, const char *path)
{
    AUTO_SITE struct site site = {0};
    AUTO_PARTS struct parts parts = {0};
    TRY(site_open(&site, flags));
    TRY(parts_find(&parts, &site));
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_from_errno(errno, "create %s", path);
    struct report report = {.path = path, .fd = fd};
    json_t *health = NULL, *findings = NULL, *version = NULL;
    struct error *error = health_examine(&parts, &health);
    add_json(&report, NULL, "status.json", error, health);
    error = analyze(flags, &(struct text_list){0}, &findings);
    add_json(&report, NULL, "analysis.json", error, findings);
    if (site.cluster) {
        error = cluster_get(site.cluster, "/version", &version);
        add_json(&report, NULL, "kubernetes.json", error, version);
    }
    add_parts(&report, &parts, nodes);
    if (report.gaps.len > 0) {
        command_warn("some files could not be had; the archive's gaps.txt says why");
        add_file(&report, NULL, "gaps.txt", NULL, buffer_slice(&report.gaps));
    }
    buffer_done(&report.gaps);
    AUTO_BUFFER struct buffer end = {0};
    archive_add_end(&end);
    write_out(&report, &end);
    if (!report.failure)
        puts(path);
    return report.failure;
}

int debug_command_report(int argc, char **argv)
{
    AUTO_SITE_FLAGS struct site_flags site = {0};
    AUTO_TEXT_LIST struct text_list nodes = {0};
    const struct flag flags[] = {
        LIVE_SITE_FLAGS(&site),
        {"node", 0, "NODE", "Take only this node's agent and proxy; repeatable", .list = &nodes},
        {0},
    };
    const struct usage usage = {
        .name = "lateen debug report",
        .operands = "[FILE]",
        .description = "Writes the parts' logs, metrics and state to a new tar file, by default " TOP ".tar.\n"
                       "It has the names and addresses in your cluster, but no key, token or Secret.",
        .example = "lateen debug report --node node1",
        .flags = flags,
        .max_operands = 1,
    };
    struct arguments arguments;
    if (!site_command_parse(&usage, argc, argv, &site, &arguments))
        return arguments.exit_code;
    return command_failed(write_report(&site, &nodes, operand_or(&arguments, 0, TOP ".tar")));
}
