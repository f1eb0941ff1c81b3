#include "proxy/settings/settings.h"

#include "base/clock.h"
#include "base/environment.h"
#include "base/text.h"
#include "hbone/h2/frame.h"
#include "mesh/ports.h"
#include "proxy/path/telemetry/series.h"
#include "proxy/settings/control_plane.h"
#include "proxy/settings/log_scopes.h"
#include "proxy/settings/proxy_config.h"
#include "proxy/settings/workers.h"

enum {
    /* The kernel's limits. */
    MAX_KEEPALIVE_SECONDS = 32767,
    MAX_KEEPALIVE_PROBES = 127,
};

#define LONGEST_DURATION_MS HOURS(24 * 365 * 10)

static const char *variable_or(const char *name, const char *fallback)
{
    return text_or(getenv(name), fallback);
}

/* What ztunnel takes and Go does not: a bare number of seconds, days, and longer names for units. */
static bool parse_ztunnel_duration(const char *text, int64_t *ret_ms)
{
    static const struct {
        const char *name;
        int64_t ms;
    } units[] = {{"", SECONDS(1)},       {"sec", SECONDS(1)}, {"second", SECONDS(1)}, {"min", MINUTES(1)},
                 {"minute", MINUTES(1)}, {"hr", HOURS(1)},    {"hour", HOURS(1)},     {"d", HOURS(24)},
                 {"day", HOURS(24)},     {"w", HOURS(168)},   {"week", HOURS(168)}};
    for (size_t i = 0; i < ARRAY_LEN(units); i++) {
        struct slice digits = slice_of_text(text);
        uint64_t count;
        if (slice_take_suffix(&digits, units[i].name) && slice_parse_uint(digits, UINT32_MAX, &count)) {
            *ret_ms = (int64_t)count * units[i].ms;
            return true;
        }
    }
    return false;
}

static struct error *read_duration(const char *name, int64_t min_ms, int64_t max_ms, int64_t *value_ms)
{
    if (!parse_ztunnel_duration(variable_or(name, ""), value_ms))
        TRY(environment_duration(name, value_ms));
    if (*value_ms < min_ms || *value_ms > max_ms)
        return error_new(EINVAL, "%s=%s: expected a duration from %llds to %llds", name, variable_or(name, ""),
                         (long long)min_ms / 1000, (long long)max_ms / 1000);
    return NULL;
}

static struct error *read_sockets(struct datapath_settings *path)
{
    TRY(environment_uint("PACKET_MARK", 1, UINT32_MAX, &path->packet_mark));
    TRY(environment_bool("IPV6_ENABLED", &path->ipv6));
    TRY(environment_bool("INPOD_PORT_REUSE", &path->reuse_port));
    if (variable_or("ENABLE_ORIG_SRC", NULL)) {
        bool required = false;
        TRY(environment_bool("ENABLE_ORIG_SRC", &required));
        path->original_source = required ? ORIGINAL_SOURCE_REQUIRED : ORIGINAL_SOURCE_NEVER;
    }
    TRY(environment_bool("KEEPALIVE_ENABLED", &path->keepalive.enabled));
    TRY(environment_bool("USER_TIMEOUT_ENABLED", &path->keepalive.limits_unacknowledged));
    TRY(read_duration("KEEPALIVE_TIME", SECONDS(1), SECONDS(MAX_KEEPALIVE_SECONDS), &path->keepalive.idle_ms));
    TRY(read_duration("KEEPALIVE_INTERVAL", SECONDS(1), SECONDS(MAX_KEEPALIVE_SECONDS), &path->keepalive.interval_ms));
    TRY(environment_uint("KEEPALIVE_RETRIES", 1, MAX_KEEPALIVE_PROBES, &path->keepalive.probes));
    return read_duration("LATEEN_HALF_CLOSED_TIMEOUT", SECONDS(1), LONGEST_DURATION_MS, &path->half_closed_idle_ms);
}

static struct error *read_tunnels(struct datapath_settings *path)
{
    TRY(environment_uint("POOL_MAX_STREAMS_PER_CONNECTION", 1, UINT16_MAX, &path->pool_streams));
    TRY(read_duration("POOL_UNUSED_RELEASE_TIMEOUT", SECONDS(1), LONGEST_DURATION_MS, &path->pool_idle_ms));
    TRY(environment_uint("HTTP2_STREAM_WINDOW_SIZE", 1, H2_MAX_WINDOW, &path->stream_window));
    TRY(environment_uint("HTTP2_CONNECTION_WINDOW_SIZE", H2_DEFAULT_WINDOW, H2_MAX_WINDOW, &path->tunnel_window));
    return environment_uint("HTTP2_FRAME_SIZE", H2_DEFAULT_FRAME_SIZE, H2_MAX_FRAME_SIZE, &path->max_frame_size);
}

static struct error *read_inbound(struct datapath_settings *path)
{
    bool proxy_header_to_loopback = true, baggage = true;
    TRY(environment_bool("LOCALHOST_APP_TUNNEL", &proxy_header_to_loopback));
    TRY(environment_bool("ENABLE_RESPONSE_BAGGAGE", &baggage));
    path->proxy_header_to_pod_ip = !proxy_header_to_loopback;
    path->no_response_baggage = !baggage;
    return environment_bool("AUTHZ_POLICY_INFO_LOGGING", &path->logs_decisions);
}

static struct error *read_datapath(const struct proxy_flags *flags, const struct sidecar_settings *sidecar,
                                   struct datapath_settings *path)
{
    *path = (struct datapath_settings){
        .workers = flags->workers,
        .node_name = text_or(flags->node, variable_or("NODE_NAME", "")),
        .network = variable_or("NETWORK", ""),
        .packet_mark = MESH_PACKET_MARK,
        .is_gateway = flags->is_gateway,
        .ipv6 = true,
        .reuse_port = true,
        .original_source = ORIGINAL_SOURCE_IF_POSSIBLE,
        .keepalive = {.enabled = true, .idle_ms = SECONDS(180), .interval_ms = SECONDS(180), .probes = 9},
        .pool_streams = 100,
        .pool_idle_ms = MINUTES(5),
        .stream_window = 4 * MIB,
        .tunnel_window = 16 * MIB,
        .max_frame_size = MIB,
        .half_closed_idle_ms = HOURS(1),
    };
    if (sidecar->enabled) {
        path->packet_mark = sidecar->keeps_source ? MESH_PACKET_MARK : 0;
        path->original_source = sidecar->keeps_source ? ORIGINAL_SOURCE_REQUIRED : ORIGINAL_SOURCE_NEVER;
        path->uses_sidecar_source = sidecar->is_captured;
        path->reuse_port = false;
        if (path->workers == 0 && !path->is_gateway && !variable_or("ZTUNNEL_WORKER_THREADS", NULL))
            path->workers = 1;
    }
    if (path->workers == 0)
        TRY(workers_choose(cpu_supply_measure(), &path->workers));
    TRY(read_sockets(path));
    TRY(read_inbound(path));
    TRY(error_wrap(series_parse_labels(variable_or("LATEEN_DROP_LABELS", ""), &path->dropped_labels),
                   "LATEEN_DROP_LABELS"));
    return read_tunnels(path);
}

/* The drain ends a little before the kubelet would kill the process. */
static struct error *read_drain(int64_t *drain_ms)
{
    *drain_ms = SECONDS(5);
    if (variable_or("TERMINATION_GRACE_PERIOD_SECONDS", NULL)) {
        uint32_t grace = 0;
        TRY(environment_uint("TERMINATION_GRACE_PERIOD_SECONDS", 0, LONGEST_DURATION_MS / 1000, &grace));
        *drain_ms = SECONDS(grace > 10 ? grace - 5 : max_size(grace, 2) - 1);
    }
    return read_duration("CONNECTION_TERMINATION_DEADLINE", 0, LONGEST_DURATION_MS, drain_ms);
}

static struct error *read_logging(const struct proxy_flags *flags)
{
    const char *source = flags->log_level ? "--log-level" : "RUST_LOG";
    AUTO_BUFFER struct buffer filter = {0}, notes = {0};
    log_scopes_translate(text_or(flags->log_level, variable_or("RUST_LOG", "info")), &filter, &notes);
    const char *format = text_or(flags->log_format, variable_or("LOG_FORMAT", "text"));
    bool is_json = text_equal(format, "json");
    if (!is_json && !text_equal(format, "text") && !text_equal(format, "plain"))
        return error_new(EINVAL, "%s=%s: expected text or json", flags->log_format ? "--log-format" : "LOG_FORMAT",
                         format);
    log_set_style(is_json ? LOG_STYLE_JSON : LOG_STYLE_TEXT);
    for (struct slice rest = buffer_slice(&notes), note; slice_take_until(&rest, '\n', &note);)
        log_warn("proxy", "%s: %.*s", source, SLICE_ARGS(note));
    return error_wrap(log_filter_start(buffer_text(&filter)), "%s", source);
}

/* Settings of ztunnel that this proxy does not act on. Going on without one is refused if that would be less safe than
 * what was asked for, or a different job altogether. */
static struct error *check_unsupported(void)
{
    static const struct {
        const char *name;
        const char *harmless_value;
        bool refused;
        const char *instead;
    } variables[] = {
        {"ENABLE_PROXY", "true", true, "DNS cannot be served alone"},
        {"COMPLIANCE_POLICY", "", true, "ciphers and key exchanges cannot be restricted"},
        {"FAKE_CA", "false", true, "certificates come from CA_ADDRESS"},
        {"LOCAL_XDS", "", true, "the mesh comes from XDS_ADDRESS"},
        {"LOCAL_XDS_PATH", "", true, "the mesh comes from XDS_ADDRESS"},
        {"TLS12_ENABLED", "false", false, "tunnels use TLS 1.3 only"},
        {"UNSTABLE_ENABLE_SOCKS5", "false", false, "there is no SOCKS5 listener"},
        {"TRUST_DOMAIN", "", false, "the proxy's own pod has no identity; scrape its metrics in plaintext"},
        {"ISTIO_META_DNS_PROXY_ADDR", "localhost:15053", false, "DNS is served on localhost:15053"},
    };
    for (size_t i = 0; i < ARRAY_LEN(variables); i++) {
        if (text_equal(variable_or(variables[i].name, variables[i].harmless_value), variables[i].harmless_value))
            continue;
        if (variables[i].refused)
            return error_new(EINVAL, "%s is not supported: %s", variables[i].name, variables[i].instead);
        log_warn("proxy", "%s is ignored: %s", variables[i].name, variables[i].instead);
    }
    return NULL;
}

static struct error *read_handover(struct proxy_settings *settings)
{
    static const char *const modes[] = {
        [HANDOVER_REQUIRED] = "required", [HANDOVER_OR_DRAIN] = "or-drain", [HANDOVER_OFF] = "off"};
    const char *slash = strrchr(settings->agent_socket, '/');
    int directory_len = slash ? (int)(slash + 1 - settings->agent_socket) : 0;
    settings->handover_socket =
        variable_or("LATEEN_HANDOVER_SOCKET",
                    arena_printf(&settings->arena, "%.*slateen-handover.sock", directory_len, settings->agent_socket));
    const char *mode = variable_or("LATEEN_HANDOVER", modes[HANDOVER_REQUIRED]);
    for (settings->handover_mode = 0; settings->handover_mode < ARRAY_LEN(modes); settings->handover_mode++) {
        if (text_equal(mode, modes[settings->handover_mode]))
            return NULL;
    }
    return error_new(EINVAL, "LATEEN_HANDOVER=%s: expected required, or-drain or off", mode);
}

static bool is_on_loopback(const char *address)
{
    struct ip_port parsed;
    return slice_starts_with(slice_of_text(address), "localhost:") ||
           (ip_port_parse(slice_of_text(address), &parsed) && ip_addr_is_loopback(&parsed.ip));
}

static struct error *settle_addresses(const struct proxy_flags *flags, struct proxy_settings *settings)
{
    const struct sidecar_settings *sidecar = &settings->sidecar;
    const char *usual = sidecar->enabled ? arena_printf(&settings->arena, ":%u", sidecar->status_port) : ":15020";
    /* The pod's probes and rules name the status port, so `statsPort` does not move it. */
    settings->metrics_address = text_or(flags->is_sidecar ? flags->metrics_address : settings->metrics_address, usual);
    settings->admin_address = text_or(settings->admin_address, "localhost:15000");
    if (sidecar->enabled && !flags->is_gateway && !is_on_loopback(settings->admin_address))
        return error_new(EINVAL, "a sidecar's admin port must be on localhost: every client of the pod's own address "
                                 "is delivered from a loopback address");
    return NULL;
}

struct error *proxy_settings_read(const struct proxy_flags *flags, struct proxy_settings *settings)
{
    *settings = (struct proxy_settings){
        .dns = {.cluster_domain = variable_or("CLUSTER_DOMAIN", "cluster.local"),
                .preferred_namespace = variable_or("PREFERED_SERVICE_NAMESPACE", NULL)}, /* Istio's spelling. */
        .revocations_file = variable_or("CRL_PATH", NULL),
        .certificate_life_ms = HOURS(24),
        .agent_socket = text_or(flags->agent_socket, variable_or("INPOD_UDS", "/var/run/ztunnel/ztunnel.sock")),
        .admin_address = text_or(flags->admin_address, NULL),
        .metrics_address = text_or(flags->metrics_address, NULL),
        .readiness_address = text_or(flags->readiness_address, ":15021"),
    };
    TRY(read_logging(flags));
    TRY(proxy_config_apply(PROXY_CONFIG_MESH_FILE, settings));
    TRY(sidecar_settings_read(flags->is_sidecar || flags->is_gateway, &settings->arena, &settings->sidecar));
    const struct sidecar_settings *sidecar = &settings->sidecar;
    if (!sidecar->enabled && variable_or("PROXY_WORKLOAD_INFO", NULL))
        log_warn("proxy", "PROXY_WORKLOAD_INFO is ignored: the proxy serves the pods that the node agent announces");
    settings->dns.enabled = !sidecar->enabled;
    TRY(settle_addresses(flags, settings));
    settings->istio_version = variable_or("ISTIO_META_ISTIO_VERSION", "unknown");
    TRY(check_unsupported());
    TRY(read_datapath(flags, sidecar, &settings->path));
    TRY(environment_bool("ISTIO_META_DNS_CAPTURE", &settings->dns.enabled));
    TRY(environment_bool("XDS_ON_DEMAND", &settings->xds_on_demand));
    if (settings->xds_on_demand && flags->is_gateway)
        return error_new(EINVAL, "XDS_ON_DEMAND is not supported here: a gateway needs every service's name");
    if (settings->xds_on_demand && settings->dns.enabled)
        return error_new(EINVAL, "XDS_ON_DEMAND needs ISTIO_META_DNS_CAPTURE=false: DNS needs every service's name");
    TRY(read_duration("SECRET_TTL", SECONDS(1), LONGEST_DURATION_MS, &settings->certificate_life_ms));
    TRY(read_handover(settings));
    TRY(read_drain(&settings->drain_ms));
    return control_plane_settings_read(flags, settings);
}

void proxy_settings_done(struct proxy_settings *settings)
{
    json_decref(settings->sidecar.probes);
    buffer_done(&settings->node_metadata);
    arena_done(&settings->arena);
}
