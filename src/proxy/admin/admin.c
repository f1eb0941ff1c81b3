#include "proxy/admin/admin.h"

#include "base/metrics.h"
#include "base/process.h"
#include "net/log_route.h"
#include "proxy/admin/config_dump.h"
#include "proxy/dns/dns_proxy.h"
#include "proxy/feeds/identities.h"
#include "proxy/feeds/revocation_file.h"
#include "proxy/feeds/xds_client.h"
#include "proxy/feeds/zds_client.h"
#include "proxy/settings/log_scopes.h"
#include "proxy/sidecar/app_relay.h"

enum port { PORT_ADMIN, PORT_METRICS, PORT_READINESS };
enum { PORT_COUNT = PORT_READINESS + 1 };

struct admin {
    const struct proxy_parts *parts;
    struct admin_listener listener;
    struct http_server *servers[PORT_COUNT];
    bool has_been_ready; /* As far as /healthz/serving has been asked. */
};

static void serve_index(void *context UNUSED, struct http_request *request)
{
    http_reply_text(request, 200,
                    "GET  /config_dump   the mesh, certificates, pods and settings, as JSON; ?only=KEYS picks\n"
                    "GET  /denials       recent refusals, as JSON\n"
                    "POST /logging       show the log filter; ?level=LIST adds to it, ?reset restores it\n"
                    "POST /quitquitquit  drain and exit\n");
}

static void serve_config_dump(void *context, struct http_request *request)
{
    const struct admin *admin = context;
    AUTO_TEXT_LIST struct text_list only = {0};
    text_list_add_fields(&only, slice_of_text(http_request_query(request, "only")), ',');
    AUTO_BUFFER struct buffer body = {0};
    config_dump_write(admin->parts, &only, &body);
    http_reply(request, 200, HTTP_TYPE_JSON, buffer_slice(&body));
}

static void serve_denials(void *context, struct http_request *request)
{
    const struct admin *admin = context;
    AUTO_JSON json_t *denials = datapath_list_denials(admin->parts->datapath);
    AUTO_BUFFER struct buffer body = {0};
    json_add_to_buffer(&body, denials, JSON_COMPACT);
    buffer_add_byte(&body, '\n');
    http_reply(request, 200, HTTP_TYPE_JSON, buffer_slice(&body));
}

static void serve_logging(void *context UNUSED, struct http_request *request)
{
    AUTO_BUFFER struct buffer asked = {0}, notes = {0};
    log_scopes_translate(text_or(http_request_query(request, "level"), ""), &asked, &notes);
    log_route_reply(request, buffer_text(&asked), buffer_text(&notes));
}

static void serve_quit(void *context, struct http_request *request)
{
    const struct admin *admin = context;
    http_reply_text(request, 200, "shutdown now\n");
    admin->listener.on_quit(admin->listener.context);
}

static void refuse_profile(void *context UNUSED, struct http_request *request)
{
    http_reply_text(request, 501, "this proxy has no built-in profiler; run perf on the node\n");
}

static void write_build(const struct proxy_settings *settings, struct buffer *out)
{
    const struct {
        struct metric metric;
        const char *component;
        const char *tag;
    } builds[] = {
        {{"istio_build", METRIC_GAUGE, "The Istio part that this stands in for."}, "ztunnel", settings->istio_version},
        {{"lateen_build", METRIC_GAUGE, "Lateen's role and version."}, "proxy", LATEEN_VERSION},
    };
    for (size_t i = 0; i < ARRAY_LEN(builds); i++) {
        AUTO_BUFFER struct buffer labels = {0};
        metrics_add_label(&labels, "component", builds[i].component);
        metrics_add_label(&labels, "tag", builds[i].tag);
        metrics_write_header(out, &builds[i].metric);
        metrics_write_sample(out, &builds[i].metric, buffer_slice(&labels), 1);
    }
}

/* All but those of the process, whose names an application's metrics have too. */
static void write_metrics(const struct proxy_parts *parts, struct buffer *out)
{
    write_build(parts->settings, out);
    xds_client_write_metrics(parts->xds, out);
    identities_write_metrics(parts->identities, out);
    if (parts->revocations)
        revocation_file_write_metrics(parts->revocations, out);
    if (parts->handover)
        handover_write_metrics(parts->handover, out);
    if (parts->relay)
        app_relay_write_metrics(parts->relay, out);
    pods_write_metrics(parts->pods, out);
    dns_proxy_write_metrics(parts->dns, out);
    /* Zeros before a hand-over would make all that the old proxy ever counted look like a sudden increase. */
    if (parts->zds || parts->draining || parts->relay)
        datapath_write_metrics(parts->datapath, out);
}

static void serve_metrics(void *context, struct http_request *request)
{
    AUTO_BUFFER struct buffer body = {0};
    process_write_metrics(&body);
    write_metrics(((const struct admin *)context)->parts, &body);
    metrics_write_end(&body);
    http_reply_metrics(request, buffer_slice(&body));
}

/* What stands between the proxy and readiness, or NULL. Losing the control plane later does not count: the last
 * configuration stays in force. */
static const char *find_pending(const struct proxy_parts *parts)
{
    if (parts->draining || parts->is_leaving)
        return "shutdown";
    if (parts->settings->sidecar.enabled)
        return parts->has_mesh ? pods_describe_lack(parts->pods) : "control plane";
    if (!parts->has_mesh)
        return "control plane, node agent";
    if (!parts->zds)
        return handover_obstacle(parts->handover);
    if (!zds_client_is_synced(parts->zds))
        return "node agent";
    return pods_count_pending(parts->pods) > 0 ? "pods that failed to start" : NULL;
}

static void reply_readiness(struct http_request *request, const char *pending)
{
    if (pending)
        http_reply_text(request, 500, "not ready, pending: %s\n", pending);
    else
        http_reply_text(request, 200, "ready\n");
}

static void serve_readiness(void *context, struct http_request *request)
{
    reply_readiness(request, find_pending(((const struct admin *)context)->parts));
}

/* A DaemonSet that is being updated deletes an unready pod at once, without waiting for its successor. So a proxy that
 * carries its node's traffic must not look unready because the agent is being updated too. */
static void serve_serving(void *context, struct http_request *request)
{
    struct admin *admin = context;
    const char *pending = find_pending(admin->parts);
    admin->has_been_ready = admin->has_been_ready || !pending;
    bool has_the_node = admin->has_been_ready && admin->parts->zds && !admin->parts->draining;
    reply_readiness(request, has_the_node ? NULL : pending);
}

static void serve_merged_metrics(void *context, struct http_request *request)
{
    const struct proxy_parts *parts = ((const struct admin *)context)->parts;
    if (parts->settings->sidecar.scrape_port == 0) {
        serve_metrics(context, request);
        return;
    }
    AUTO_BUFFER struct buffer own = {0};
    write_metrics(parts, &own);
    app_relay_serve_metrics(parts->relay, request, buffer_slice(&own));
}

static void serve_probe(void *context, struct http_request *request)
{
    app_relay_serve_probe(((const struct admin *)context)->parts->relay, request);
}

/* Not just any loopback address: what comes from the mesh is delivered from another. */
static bool admit_own_pod(struct http_request *request)
{
    struct ip_addr peer = http_request_peer(request).ip, localhost = ip_addr_loopback(ip_addr_family(&peer));
    if (ip_addr_equal(&peer, &localhost))
        return true;
    http_reply_text(request, 403, "this path serves only localhost\n");
    return false;
}

static void serve_own_quit(void *context, struct http_request *request)
{
    if (admit_own_pod(request))
        serve_quit(context, request);
}

static void serve_drain(void *context, struct http_request *request)
{
    const struct admin *admin = context;
    if (!admit_own_pod(request))
        return;
    http_reply_text(request, 200, "draining\n");
    admin->listener.on_leaving(admin->listener.context);
}

static const struct http_route admin_routes[] = {
    {"/", HTTP_METHOD_GET, serve_index},
    {"/config_dump", HTTP_METHOD_GET | HTTP_METHOD_POST, serve_config_dump},
    {"/denials", HTTP_METHOD_GET, serve_denials},
    {"/logging", HTTP_METHOD_POST, serve_logging},
    {"/quitquitquit", HTTP_METHOD_POST, serve_quit},
    {"/debug/pprof/profile", HTTP_METHOD_GET, refuse_profile},
    {"/debug/pprof/heap", HTTP_METHOD_GET, refuse_profile},
    {"/debug/pprof/heap/profiling", HTTP_METHOD_GET | HTTP_METHOD_POST, refuse_profile},
};

static const struct http_route metrics_routes[] = {
    {"/metrics", HTTP_METHOD_GET, serve_metrics},
    {"/stats/prometheus", HTTP_METHOD_GET, serve_metrics},
};

/* A sidecar's, in place of the metrics routes. */
static const struct http_route status_routes[] = {
    {"/metrics", HTTP_METHOD_GET, serve_metrics},         {"/stats/prometheus", HTTP_METHOD_GET, serve_merged_metrics},
    {"/healthz/ready", HTTP_METHOD_GET, serve_readiness}, {"/app-health/*", HTTP_METHOD_GET, serve_probe},
    {"/app-lifecycle/*", HTTP_METHOD_GET, serve_probe},   {"/drain", HTTP_METHOD_POST, serve_drain},
    {"/quitquitquit", HTTP_METHOD_POST, serve_own_quit},
};

static const struct http_route readiness_routes[] = {
    {"/healthz/ready", HTTP_METHOD_GET, serve_readiness},
    {"/healthz/serving", HTTP_METHOD_GET, serve_serving},
};

static struct error *listen_on(struct http_server *server, const char *address)
{
    TRY(http_server_listen(server, address));
    struct slice port = slice_of_text(address);
    if (slice_take_prefix(&port, "localhost:")) { /* Clients may try either family; the kernel may lack this one. */
        AUTO_FREE char *ipv6 = xasprintf("[::1]:%.*s", SLICE_ARGS(port));
        log_failure(LOG_LEVEL_DEBUG, "admin", http_server_listen(server, ipv6));
    }
    return NULL;
}

struct error *admin_new(struct event_base *loop, const struct proxy_parts *parts, const struct admin_listener *listener,
                        struct admin **ret)
{
    const struct proxy_settings *settings = parts->settings;
    const struct {
        const char *name;
        const char *address;
        const struct http_route *routes;
        size_t route_count;
    } ports[PORT_COUNT] = {
        [PORT_ADMIN] = {"admin", settings->admin_address, admin_routes, ARRAY_LEN(admin_routes)},
        [PORT_METRICS] = {"metrics", settings->metrics_address, parts->relay ? status_routes : metrics_routes,
                          parts->relay ? ARRAY_LEN(status_routes) : ARRAY_LEN(metrics_routes)},
        [PORT_READINESS] = {"readiness", settings->readiness_address, readiness_routes, ARRAY_LEN(readiness_routes)},
    };

    struct admin *admin = NEW(struct admin);
    *admin = (struct admin){.parts = parts, .listener = *listener};
    for (size_t i = 0; i < PORT_COUNT; i++) {
        struct http_server_options options = {ports[i].routes, ports[i].route_count, .context = admin,
                                              .only_loopback = i == PORT_ADMIN};
        admin->servers[i] = http_server_new(loop, &options);
        struct error *error = listen_on(admin->servers[i], ports[i].address);
        if (error) {
            admin_free(admin);
            return error_wrap(error, "the %s address", ports[i].name);
        }
    }
    *ret = admin;
    return NULL;
}

void admin_free(struct admin *admin)
{
    if (!admin)
        return;
    for (size_t i = 0; i < PORT_COUNT; i++)
        http_server_free(admin->servers[i]);
    free(admin);
}
