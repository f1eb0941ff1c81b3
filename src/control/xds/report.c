#include "control/xds/report.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/message.h"
#include "control/xds/stream.h"
#include "mesh/dump.h"

#include <inttypes.h>

static bool is_answered(const struct type_state *state)
{
    return subscription_is_current(&state->subscription) && state->answered_nonce == state->sent_nonce;
}

static json_t *describe_briefly(const struct xds_stream *stream)
{
    bool answered = true, rejected = false;
    for (size_t type = 0; type < XDS_TYPE_COUNT; type++) {
        answered &= is_answered(&stream->types[type]);
        rejected |= stream->types[type].rejection != NULL;
    }
    return json_pack("{s:s, s:s, s:s, s:b, s:b}", "node", stream->node.node_name, "name", stream->node.name, "version",
                     stream->node.version, "synced", answered && !rejected, "rejected", rejected);
}

static json_t *describe_type(const struct type_state *state)
{
    const char *status = state->rejection         ? "ERROR"
                         : state->sent_nonce == 0 ? "NOT_SENT"
                         : is_answered(state)     ? "SYNCED"
                                                  : "STALE";
    return json_pack("{s:s, s:o, s:o, s:s*, s:s*}", "status", status, "sent",
                     json_sprintf("%" PRIu64, state->sent_nonce), "acked",
                     json_sprintf("%" PRIu64, state->answered_nonce), "sentTime",
                     state->sent_nonce ? time_to_text(state->sent_ms).text : NULL, "lastError", state->rejection);
}

static json_t *describe_as_istiod(const struct xds_stream *stream)
{
    json_t *resources = json_object();
    for (size_t type = 0; type < XDS_TYPE_COUNT; type++) {
        if (stream->types[type].subscription.is_open)
            json_object_set_new(resources, stream->shared->catalogs[type].type_url,
                                describe_type(&stream->types[type]));
    }
    const struct xds_node *node = &stream->node;
    json_t *version = node->is_lateen ? json_sprintf("lateen-%s", node->lateen_version) : json_string(node->version);
    return json_pack("{s:s, s:s, s:s, s:s, s:o, s:o}", "cluster_id", stream->shared->settings->mesh.cluster_id, "proxy",
                     node->name, "namespace", stream->namespace, "proxy_type", "ztunnel", "istio_version", version,
                     "resources", resources);
}

static json_t *describe_each(const struct xds_server *server, json_t *(*describe)(const struct xds_stream *stream))
{
    json_t *proxies = must_allocate(json_array());
    LIST_FOR_EACH (struct xds_stream, stream, &xds_server_shared(server)->streams, link) {
        if (stream->node.name)
            json_array_append_new(proxies, describe(stream));
    }
    return proxies;
}

json_t *xds_report_sync(const struct xds_server *server)
{
    return describe_each(server, describe_briefly);
}

json_t *xds_report_syncz(const struct xds_server *server)
{
    return describe_each(server, describe_as_istiod);
}

static const struct xds_stream *find_stream(const struct xds_shared *shared, const char *proxy)
{
    LIST_FOR_EACH (struct xds_stream, stream, &shared->streams, link) {
        if (stream->node.name && strstr(stream->node.name, proxy))
            return stream;
    }
    return NULL;
}

static void add_resource(struct mesh_index *mesh, enum xds_type type, const struct resource *resource)
{
    struct slice bytes = blob_slice(resource->encoding);
    Xds__DeltaResponse *alone = must_allocate(xds__delta_response__unpack(NULL, bytes.len, bytes.data));
    struct error *error =
        mesh_put_encoded(mesh, type == XDS_POLICIES, message_slice(alone->resources[0]->resource->value));
    log_failure(LOG_LEVEL_WARN, "xds", error_wrap(error, "proxies reject %s", resource->name));
    xds__delta_response__free_unpacked(alone, NULL);
}

bool xds_report_resources(const struct xds_server *server, const char *proxy, size_t json_flags, struct buffer *out)
{
    const struct xds_shared *shared = xds_server_shared(server);
    const struct xds_stream *stream = proxy ? find_stream(shared, proxy) : NULL;
    if (proxy && !stream)
        return false;
    AUTO(mesh_index_free) struct mesh_index *mesh = mesh_index_new();
    for (size_t type = 0; type < XDS_TYPE_COUNT; type++) {
        const struct subscription *wanted = stream ? &stream->types[type].subscription : NULL;
        LIST_FOR_EACH (struct resource, resource, &shared->catalogs[type].by_age, link) {
            if (!wanted || wanted->is_wildcard || map_get_text(&wanted->names, resource->name))
                add_resource(mesh, type, resource);
        }
    }
    for (enum mesh_collection collection = 0; collection <= MESH_POLICIES; collection++) {
        buffer_printf(out, "%s\"%s\":", collection == 0 ? "{" : ",\n", mesh_collection_name(collection));
        mesh_dump(mesh, collection, NULL, json_flags, out);
    }
    buffer_add_byte(out, '}');
    return true;
}
