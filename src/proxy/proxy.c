#include "proxy/proxy.h"

#include "base/clock.h"
#include "base/process.h"
#include "net/kernel/netns.h"
#include "net/loop.h"
#include "proxy/admin/admin.h"
#include "proxy/dns/dns_proxy.h"
#include "proxy/feeds/identities.h"
#include "proxy/feeds/revocation_file.h"
#include "proxy/feeds/xds_client.h"
#include "proxy/feeds/zds_client.h"
#include "proxy/sidecar/app_relay.h"

enum {
    DRAIN_CHECK_INTERVAL_MS = 25,
    DRAIN_DNS_PATIENCE_MS = 2000, /* A name server that takes longer is most likely not there. */
};

struct proxy {
    struct event_base *loop;
    struct proxy_parts parts;
    struct admin *admin;
    struct timer *drain_timer;
    int64_t drain_began_ms;
    bool was_signalled;
    struct error *failure;
};

static void on_mesh_push(void *context, struct xds_push *push)
{
    struct proxy_parts *parts = &((struct proxy *)context)->parts;
    AUTO_REACH struct reach reach = {0};
    datapath_mesh_change_begin(parts->datapath);
    xds_push_apply(push, parts->mesh, parts->settings->path.node_name, &reach);
    datapath_mesh_change_end(parts->datapath, &reach);
    if (reach.workloads.len > 0)
        pods_follow_mesh(parts->pods);
}

static void add_demand(void *context, const char *address)
{
    xds_client_add_demand(((struct proxy *)context)->parts.xds, address);
}

static void remove_demand(void *context, const char *address)
{
    xds_client_remove_demand(((struct proxy *)context)->parts.xds, address);
}

static void on_demand_change(void *context, const char *address, bool is_met)
{
    datapath_meet_demand(((struct proxy *)context)->parts.datapath, address, is_met);
}

static void on_serving(void *context, bool serving)
{
    struct proxy *proxy = context;
    struct proxy_parts *parts = &proxy->parts;
    zds_client_free(parts->zds);
    parts->zds = serving ? zds_client_new(proxy->loop, parts->settings->agent_socket, parts->pods) : NULL;
}

static void serve_own_pod(struct proxy *proxy)
{
    const struct pod_name *name = &proxy->parts.settings->sidecar.pod;
    proxy->failure = pods_add(proxy->parts.pods, name->name, name, NETNS_CURRENT);
    if (proxy->failure)
        loop_stop(proxy->loop);
}

/* No pod is served before the mesh has arrived, because an unknown address means plaintext, and no policy means that
 * everything is allowed. */
static void on_mesh_synced(void *context)
{
    struct proxy *proxy = context;
    struct proxy_parts *parts = &proxy->parts;
    struct handover_options handover = {
        .mode = parts->settings->handover_mode,
        .socket_path = parts->settings->handover_socket,
        .datapath = parts->datapath,
        .pods = parts->pods,
        .on_serving = on_serving,
        .context = proxy,
    };
    bool begins_serving = !parts->has_mesh && !parts->draining;
    if (begins_serving && parts->settings->sidecar.enabled)
        serve_own_pod(proxy);
    else if (begins_serving)
        parts->handover = handover_new(proxy->loop, &handover);
    parts->has_mesh = true;
    identities_retry_now(parts->identities);
}

static void check_drain(void *context)
{
    struct proxy *proxy = context;
    const struct proxy_parts *parts = &proxy->parts;
    size_t connections = datapath_count_sockets(parts->datapath);
    int64_t elapsed_ms = clock_monotonic_ms() - proxy->drain_began_ms;
    bool lingers = !parts->draining;
    bool awaits_dns = dns_proxy_count_unanswered(parts->dns) > 0 && elapsed_ms < DRAIN_DNS_PATIENCE_MS;
    if ((connections > 0 || awaits_dns || lingers) && elapsed_ms < parts->settings->drain_ms) {
        timer_start(proxy->drain_timer, DRAIN_CHECK_INTERVAL_MS);
        return;
    }
    if (connections > 0)
        log_warn("proxy", "the drain's time is up; resetting %zu connections", connections);
    loop_stop(proxy->loop);
}

/* xDS and the CA go on, so that the connections that are left still follow policy. */
static void begin_drain(void *context)
{
    struct proxy *proxy = context;
    struct proxy_parts *parts = &proxy->parts;
    if (parts->draining)
        return;
    parts->draining = true;
    log_info("proxy", "draining for up to %lld ms", (long long)parts->settings->drain_ms);
    handover_free(TAKE_PTR(parts->handover));
    zds_client_free(TAKE_PTR(parts->zds));
    pods_drop_pending(parts->pods);
    datapath_drain(parts->datapath);
    dns_proxy_drain(parts->dns);
    proxy->drain_began_ms = clock_monotonic_ms();
    timer_start(proxy->drain_timer, DRAIN_CHECK_INTERVAL_MS);
}

/* A sidecar that is signalled together with its application must outlast it. One that has been told of the end
 * beforehand is a native one, and the kubelet has waited for the application. */
static void linger(struct proxy *proxy)
{
    log_info("proxy", "serving for %lld ms more", (long long)proxy->parts.settings->drain_ms);
    proxy->parts.is_leaving = true;
    proxy->drain_began_ms = clock_monotonic_ms();
    timer_start(proxy->drain_timer, DRAIN_CHECK_INTERVAL_MS);
}

static void on_signal(void *context)
{
    struct proxy *proxy = context;
    if (proxy->was_signalled)
        loop_stop(proxy->loop);
    proxy->was_signalled = true;
    const struct proxy_parts *parts = &proxy->parts;
    bool has_application = parts->settings->sidecar.enabled && !parts->settings->path.is_gateway;
    if (has_application && parts->has_mesh && !parts->is_leaving && !parts->draining)
        linger(proxy);
    else
        begin_drain(proxy);
}

static void note_leaving(void *context)
{
    ((struct proxy *)context)->parts.is_leaving = true;
}

static void prepare_for_pods(struct proxy *proxy)
{
    struct proxy_parts *parts = &proxy->parts;
    const struct proxy_settings *settings = parts->settings;
    parts->identities =
        identities_new(proxy->loop, &settings->ca, settings->certificate_life_ms, settings->sidecar.enabled);
    struct dns_proxy_options dns = {
        .mesh = parts->mesh,
        .cluster_domain = settings->dns.cluster_domain,
        .preferred_namespace = settings->dns.preferred_namespace,
        .network = settings->path.network,
        .packet_mark = settings->path.packet_mark,
        .only_relays = !settings->dns.enabled,
        .ipv6 = settings->path.ipv6,
    };
    parts->dns = dns_proxy_new(proxy->loop, &dns);
    struct pods_options pods = {
        .datapath = parts->datapath,
        .identities = parts->identities,
        .dns = parts->dns,
        .mesh = parts->mesh,
    };
    parts->pods = pods_new(proxy->loop, &pods);
}

static void follow_control_plane(struct proxy *proxy)
{
    struct proxy_parts *parts = &proxy->parts;
    const struct proxy_settings *settings = parts->settings;
    struct xds_client_options xds = {
        .channel = &settings->xds,
        .node_id = settings->node_id,
        .node_metadata = buffer_slice(&settings->node_metadata),
        .node_name = settings->path.node_name,
        .own_namespace = settings->own_namespace,
        .mesh = parts->mesh,
        .on_push = on_mesh_push,
        .on_synced = on_mesh_synced,
        .on_demand_change = settings->xds_on_demand ? on_demand_change : NULL,
        .context = proxy,
    };
    parts->xds = xds_client_new(proxy->loop, &xds);
}

static struct error *start(struct proxy *proxy, const struct proxy_settings *settings)
{
    struct proxy_parts *parts = &proxy->parts;
    parts->settings = settings;
    parts->mesh = mesh_index_new_for_node(settings->path.node_name);
    proxy->drain_timer = timer_new(proxy->loop, check_drain, proxy);
    if (settings->sidecar.enabled)
        parts->relay = app_relay_new(proxy->loop, &settings->sidecar);
    TRY(admin_new(proxy->loop, parts, &(struct admin_listener){begin_drain, note_leaving, proxy}, &proxy->admin));
    struct datapath_demand demand = {settings->xds_on_demand ? add_demand : NULL, remove_demand, proxy};
    TRY(datapath_start(proxy->loop, &settings->path, parts->mesh, &demand, &parts->datapath));
    if (settings->revocations_file)
        TRY(revocation_file_new(proxy->loop, settings->revocations_file, parts->datapath, &parts->revocations));
    prepare_for_pods(proxy);
    follow_control_plane(proxy);
    return NULL;
}

static void stop(struct proxy *proxy)
{
    struct proxy_parts *parts = &proxy->parts;
    app_relay_free(parts->relay);
    admin_free(proxy->admin);
    handover_free(parts->handover);
    zds_client_free(parts->zds);
    xds_client_free(parts->xds);
    pods_free(parts->pods);
    dns_proxy_free(parts->dns);
    identities_free(parts->identities);
    revocation_file_free(parts->revocations);
    datapath_stop(parts->datapath);
    mesh_index_free(parts->mesh);
    timer_free(proxy->drain_timer);
    loop_free(proxy->loop);
}

struct error *proxy_run(const struct proxy_settings *settings)
{
    log_failure(LOG_LEVEL_WARN, "proxy", process_raise_file_limit());
    struct proxy proxy = {.loop = loop_new()};
    struct error *error = start(&proxy, settings);
    if (!error) {
        log_info("proxy", "lateen %s on node %s, with %u workers", LATEEN_VERSION,
                 text_or(settings->path.node_name, "(any)"), settings->path.workers);
        loop_run(proxy.loop, on_signal, &proxy);
    }
    stop(&proxy);
    return error ? error : proxy.failure;
}
