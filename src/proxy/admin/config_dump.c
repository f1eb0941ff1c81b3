#include "proxy/admin/config_dump.h"

#include "mesh/dump.h"
#include "proxy/feeds/identities.h"
#include "proxy/pods/pods.h"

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

static bool begin_member(struct buffer *out, const struct text_list *only, const char *key)
{
    bool is_wanted = only->len == 0 || text_list_contains(only, key);
    if (is_wanted)
        buffer_printf(out, "\"%s\":", key);
    return is_wanted;
}

/* Takes `value`. */
static void end_member(struct buffer *out, json_t *value)
{
    json_add_to_buffer(out, value, JSON_COMPACT);
    json_decref(value);
    buffer_add_text(out, ",\n");
}

void config_dump_write(const struct proxy_parts *parts, const struct text_list *only, struct buffer *out)
{
    buffer_add_byte(out, '{');
    for (enum mesh_collection collection = 0; collection <= MESH_POLICIES; collection++) {
        if (!begin_member(out, only, mesh_collection_name(collection)))
            continue;
        mesh_dump(parts->mesh, collection, NULL, JSON_COMPACT, out);
        buffer_add_text(out, ",\n");
    }
    if (begin_member(out, only, "certificates"))
        end_member(out, identities_to_json(parts->identities));
    if (begin_member(out, only, "workloadState"))
        end_member(out, pods_to_json(parts->pods));
    if (begin_member(out, only, "config"))
        end_member(out, settings_to_json(parts->settings));
    buffer_add_text(out, "\"version\":{\"product\":\"lateen\",\"version\":\"" LATEEN_VERSION "\"}}\n");
}
