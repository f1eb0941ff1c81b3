#include "cli/debug/commands.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/message.h"
#include "kube/api/forward/conversation.h"
#include "mesh/codec.h"
#include "net/grpc/client.h"
#include "net/loop.h"
#include "proto/xds.pb-c.h"

#define MAX_CREDENTIAL_BYTES MIB

struct fetch {
    struct event_base *loop;
    struct buffer *out;
    struct error *failure;
};

static struct error *read_reply(struct slice reply, struct buffer *out)
{
    Xds__Response *response = xds__response__unpack(NULL, reply.len, reply.data);
    if (!response)
        return error_new(EBADMSG, "the answer is not a DiscoveryResponse");
    struct slice page = response->n_resources > 0 ? message_slice(response->resources[0]->value) : (struct slice){0};
    struct error *error = NULL;
    uint64_t status; /* Lateen's control plane gives the page's HTTP status as its version. */
    if (slice_parse_uint(slice_of_text(response->version_info), 599, &status) && status >= 400)
        error = error_new(status == 400 ? EINVAL : ENOENT, "%.*s", SLICE_ARGS(slice_trim(page)));
    else
        buffer_add(out, page);
    xds__response__free_unpacked(response, NULL);
    return error;
}

static void on_reply(void *context, const struct grpc_status *status, struct slice reply)
{
    struct fetch *fetch = context;
    fetch->failure = status->code == GRPC_OK ? read_reply(reply, fetch->out)
                                             : error_new(EIO, "%s: %s", grpc_code_name(status->code), status->message);
    loop_stop(fetch->loop);
}

static struct error *read_credentials(const struct direct_access *access, struct buffer *authorization,
                                      struct buffer *identity)
{
    if (access->token_file) {
        AUTO_SECRET_BUFFER struct buffer token = {0};
        TRY(file_read(access->token_file, MAX_CREDENTIAL_BYTES, &token));
        buffer_printf(authorization, "Bearer %.*s", SLICE_ARGS(slice_trim(buffer_slice(&token))));
        return error_wrap(http2_header_check(&(struct http2_header){"authorization", buffer_text(authorization)}), "%s",
                          access->token_file);
    }
    static const char *const names[] = {"cert-chain.pem", "key.pem"};
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        AUTO_FREE char *path = xasprintf("%s/%s", access->certificate_directory, names[i]);
        TRY(file_read(path, MAX_CREDENTIAL_BYTES, identity));
        buffer_add_byte(identity, '\n');
    }
    return NULL;
}

struct error *direct_fetch(const struct direct_access *access, const char *page, struct buffer *out)
{
    struct slice host;
    struct http2_client_options options = {0};
    if (!host_port_split(slice_of_text(access->address), &host, &options.port))
        return error_new(EINVAL, "--address takes HOST:PORT, not \"%s\"", access->address);
    AUTO_SECRET_BUFFER struct buffer authorization = {0}, identity = {0};
    TRY(read_credentials(access, &authorization, &identity));
    AUTO_ARENA struct arena arena = {0};
    options.host = arena_dup(&arena, host);
    options.expected_host =
        text_or(access->server_name, arena_printf(&arena, "istiod.%s.svc", access->system_namespace));
    options.roots_file = access->roots_file ? access->roots_file
                                            : arena_printf(&arena, "%s/root-cert.pem", access->certificate_directory);
    Xds__Request message = XDS__REQUEST__INIT;
    message.type_url = (char *)MESH_DEBUG_TYPE_URL;
    MESSAGE_APPEND(&arena, &message, resource_names, (char *)page);
    AUTO_BUFFER struct buffer packed = {0};
    message_add_packed(&packed, &message.base);

    AUTO(loop_free) struct event_base *loop = loop_new();
    struct http2_client *client = http2_client_new(loop, &options);
    http2_client_set_identity(client, buffer_slice(&identity));
    const struct http2_header header = {"authorization", buffer_text(&authorization)};
    const struct grpc_request request = {
        MESH_DEBUG_METHOD, {&header, authorization.len > 0}, FORWARD_MAX_ANSWER_BYTES, MINUTES(2)};
    struct fetch fetch = {.loop = loop, .out = out};
    struct grpc_call *call UNUSED = grpc_call_unary(client, &request, buffer_slice(&packed), on_reply, &fetch);
    event_base_dispatch(loop);
    http2_client_free(client);
    return error_wrap(fetch.failure, "%s", access->address);
}
