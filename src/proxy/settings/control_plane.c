#include "proxy/settings/control_plane.h"

#include "base/text.h"
#include "mesh/model.h"
#include "mesh/struct_codec.h"

#include <unistd.h>

/* Relative, as in ztunnel, whose image runs in "/". */
#define DEFAULT_ROOTS_FILE "./var/run/secrets/istio/root-cert.pem"
#define DEFAULT_TOKEN_FILE "./var/run/secrets/tokens/istio-token"

struct channel_names {
    const char *address_flag;
    const char *address;
    const char *roots;
    const char *expected_host;
    const char *header_prefix;
};

struct variable {
    struct slice name; /* Without the prefix. */
    const char *value;
};

/* Finds the next variable whose name starts with `prefix`. `*cursor` starts at zero. */
static bool next_variable(const char *prefix, size_t *cursor, struct variable *ret)
{
    while (environ && environ[*cursor]) {
        const char *entry = environ[(*cursor)++];
        struct slice rest = slice_of_text(entry);
        if (slice_take_prefix(&rest, prefix) && slice_take_until(&rest, '=', &ret->name)) {
            ret->value = strchr(entry, '=') + 1;
            return true;
        }
    }
    return false;
}

static struct error *read_address(const char *source, const char *address, struct arena *arena,
                                  struct http2_client_options *server)
{
    if (!address)
        address = getenv("KUBERNETES_SERVICE_HOST") ? "istiod.istio-system.svc:15012" : "localhost:15012";
    struct slice rest = slice_of_text(address), host;
    if (slice_starts_with(rest, "http://"))
        return error_new(EINVAL, "%s=%s: the control plane is reached only over TLS", source, address);
    slice_take_prefix(&rest, "https://");
    slice_take_suffix(&rest, "/");
    if (!host_port_split(rest, &host, &server->port) || slice_contains(host, '/'))
        return error_new(EINVAL, "%s=%s: expected HOST:PORT", source, address);
    server->host = arena_dup(arena, host);
    return NULL;
}

static void read_roots(const char *roots, struct http2_client_options *server)
{
    if (strstr(roots, "-----BEGIN"))
        server->roots_pem = roots;
    else if (!text_equal(roots, "SYSTEM"))
        server->roots_file = roots;
}

/* A path that does not exist yet is still a path: it must never be sent as a token. */
static void read_token(const char *flag, struct channel_settings *channel)
{
    const char *given = getenv("AUTH_TOKEN");
    if (flag)
        channel->token_file = flag;
    else if (text_is_empty(given))
        channel->token_file = access(DEFAULT_TOKEN_FILE, F_OK) == 0 ? DEFAULT_TOKEN_FILE : NULL;
    else if (given[0] == '/' || given[0] == '.' || access(given, F_OK) == 0)
        channel->token_file = given;
    else
        channel->token = given;
}

static struct error *read_headers(const char *prefix, struct arena *arena, struct http2_headers *ret)
{
    struct variable variable;
    size_t count = 0;
    for (size_t cursor = 0; next_variable(prefix, &cursor, &variable);)
        count++;
    struct http2_header *headers = ARENA_NEW(arena, struct http2_header, count), *header = headers;
    for (size_t cursor = 0; next_variable(prefix, &cursor, &variable); header++) {
        *header = (struct http2_header){arena_dup(arena, variable.name), variable.value};
        TRY(error_wrap(http2_header_check(header), "%s%s", prefix, header->name));
    }
    *ret = (struct http2_headers){headers, count};
    return NULL;
}

static struct error *read_channel(const struct channel_names *names, const char *address,
                                  const struct proxy_flags *flags, struct arena *arena,
                                  struct channel_settings *channel)
{
    TRY(read_address(address ? names->address_flag : names->address, address ? address : getenv(names->address), arena,
                     &channel->server));
    channel->server.expected_host = text_or(getenv(names->expected_host), NULL);
    read_roots(text_or(flags->root_ca, text_or(getenv(names->roots), DEFAULT_ROOTS_FILE)), &channel->server);
    read_token(flags->token_file, channel);
    channel->cluster_id = text_or(getenv("ISTIO_META_CLUSTER_ID"), text_or(getenv("CLUSTER_ID"), MESH_DEFAULT_CLUSTER));
    TRY(error_wrap(http2_header_check(&(struct http2_header){"clusterid", channel->cluster_id}), "the cluster's ID"));
    return read_headers(names->header_prefix, arena, &channel->headers);
}

/* Takes `value`, which is NULL if its text was not UTF-8. */
static struct error *set_metadata(json_t *metadata, struct slice key, json_t *value)
{
    AUTO_FREE char *name = slice_dup(key);
    if (json_object_set_new(metadata, name, value) != 0)
        return error_new(EINVAL, "the node metadata %s is not UTF-8", name);
    return NULL;
}

static struct error *read_node(struct proxy_settings *settings)
{
    const char *name = text_or(getenv("POD_NAME"), ""), *namespace = text_or(getenv("POD_NAMESPACE"), "");
    /* istiod wants some valid address here. */
    const char *ip = text_or(getenv("INSTANCE_IP"), "1.1.1.1");
    if (!ip_addr_parse(slice_of_text(ip), &(struct ip_addr){0}))
        return error_new(EINVAL, "INSTANCE_IP=%s: expected an IP address", ip);
    settings->own_namespace = namespace;
    settings->node_id =
        arena_printf(&settings->arena, "ztunnel~%s~%s.%s~%s.svc.cluster.local", ip, name, namespace, namespace);

    AUTO_JSON json_t *metadata = must_allocate(json_object());
    const char *const fixed[][2] = {
        {"NAME", name},
        {"NAMESPACE", namespace},
        {"INSTANCE_IPS", ip},
        {"NODE_NAME", settings->path.node_name},
        {"LATEEN_VERSION", LATEEN_VERSION},
    };
    for (size_t i = 0; i < ARRAY_LEN(fixed); i++)
        TRY(set_metadata(metadata, slice_of_text(fixed[i][0]), json_string(fixed[i][1])));
    struct variable variable;
    for (size_t cursor = 0; next_variable("ISTIO_META_", &cursor, &variable);)
        TRY(set_metadata(metadata, variable.name, json_string(variable.value)));
    for (size_t cursor = 0; next_variable("ISTIO_METAJSON_", &cursor, &variable);) {
        json_error_t problem;
        json_t *value = json_loads(variable.value, JSON_DECODE_ANY, &problem);
        if (!value)
            return error_new(EINVAL, "ISTIO_METAJSON_%.*s is not JSON: %s", SLICE_ARGS(variable.name), problem.text);
        TRY(set_metadata(metadata, variable.name, value));
    }
    return error_wrap(struct_encode(metadata, &settings->node_metadata), "the ISTIO_META variables");
}

struct error *control_plane_settings_read(const struct proxy_flags *flags, struct proxy_settings *settings)
{
    static const struct channel_names xds = {"--xds-address", "XDS_ADDRESS", "XDS_ROOT_CA", "ALT_XDS_HOSTNAME",
                                             "XDS_HEADER_"};
    static const struct channel_names ca = {"--ca-address", "CA_ADDRESS", "CA_ROOT_CA", "ALT_CA_HOSTNAME",
                                            "CA_HEADER_"};
    TRY(read_channel(&xds, flags->xds_address, flags, &settings->arena, &settings->xds));
    TRY(read_channel(&ca, flags->ca_address, flags, &settings->arena, &settings->ca));
    return read_node(settings);
}
