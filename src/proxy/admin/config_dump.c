#include "proxy/admin/config_dump.h"

#include "mesh/dump.h"
#include "proxy/feeds/identities.h"
#include "proxy/pods.h"

static json_t *server_to_json(const struct channel_settings *channel)
{
    const char *host = channel->server.host;
    return json_sprintf(strchr(host, ':') ? "[%s]:%u" : "%s:%u", host, channel->server.port);
}

/* Tokens and extra headers are left out, because they are or may be secrets. */
static json_t *settings_to_json(const struct proxy_settings *settings)
{
    const struct datapath_settings *path = &settings->path;
    const struct {
        const char *key;
        json_t *value;
    } fields[] = {
        {"xdsAddress", server_to_json(&settings->xds)},
        {"caAddress", server_to_json(&settings->ca)},
        {"clusterId", json_string(settings->xds.cluster_id)},
        {"clusterDomain", json_string(settings->dns.cluster_domain)},
        {"network", json_string(path->network)},
        {"localNode", json_string(path->node_name)},
        {"inpodUds", json_string(settings->agent_socket)},
        {"numWorkerThreads", json_integer(path->workers)},
        {"packetMark", json_integer(path->packet_mark)},
        {"ipv6Enabled", json_boolean(path->ipv6)},
        {"dnsProxy", json_boolean(settings->dns.enabled)},
        {"xdsOnDemand", json_boolean(settings->xds_on_demand)},
        {"crlPath", settings->revocations_file ? json_string(settings->revocations_file) : json_null()},
        {"certificateLifeMs", json_integer(settings->certificate_life_ms)},
        {"drainMs", json_integer(settings->drain_ms)},
        {"halfClosedTimeoutMs", json_integer(path->half_closed_idle_ms)},
    };
    json_t *object = must_allocate(json_object());
    for (size_t i = 0; i < ARRAY_LEN(fields); i++)
        json_object_set_new(object, fields[i].key, fields[i].value);
    return object;
}

/* Takes `value`. */
static void add_member(struct buffer *out, const char *key, json_t *value)
{
    buffer_printf(out, ",\n\"%s\":", key);
    json_add_to_buffer(out, value, JSON_COMPACT);
    json_decref(value);
}

void config_dump_write(const struct proxy_parts *parts, struct buffer *out)
{
    buffer_add_text(out, "{\"workloads\":");
    mesh_dump(parts->mesh, MESH_WORKLOADS, NULL, JSON_COMPACT, out);
    buffer_add_text(out, ",\n\"services\":");
    mesh_dump(parts->mesh, MESH_SERVICES, NULL, JSON_COMPACT, out);
    buffer_add_text(out, ",\n\"policies\":");
    mesh_dump(parts->mesh, MESH_POLICIES, NULL, JSON_COMPACT, out);
    add_member(out, "certificates", identities_to_json(parts->identities));
    add_member(out, "workloadState", pods_to_json(parts->pods));
    add_member(out, "config", settings_to_json(parts->settings));
    add_member(out, "version", must_allocate(json_pack("{ss ss}", "product", "lateen", "version", LATEEN_VERSION)));
    buffer_add_text(out, "}\n");
}
