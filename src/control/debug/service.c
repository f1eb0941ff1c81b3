#include "control/debug/service.h"

#include "base/clock.h"
#include "base/message.h"
#include "control/ca/keeper.h"
#include "control/debug/pages.h"
#include "control/gate.h"
#include "control/xds/report.h"
#include "mesh/codec.h"
#include "mesh/struct_codec.h"
#include "proto/xds.pb-c.h"

#define STATUS_TYPE_URL MESH_DEBUG_TYPE_URL "/syncz"
#define CLIENT_CONFIG_TYPE_URL "type.googleapis.com/envoy.service.status.v3.ClientConfig"
#define NONCE "lateen-debug"
#define CALL_LIMIT_MS MINUTES(2)

static bool may_read(const struct control *control, const struct token_owner *caller)
{
    const struct translator_settings *mesh = debug_mesh_in_effect(control);
    return text_equal(caller->namespace, mesh->system_namespace) ||
           text_equal(caller->namespace, mesh->root_namespace) ||
           text_list_contains(&control->settings->debug_namespaces, caller->namespace);
}

static void reply_with_page(const struct control *control, struct http_request *request)
{
    const struct debug_question question = {http_request_path(request) + strlen("/debug/"),
                                            http_request_query(request, "proxyID"),
                                            http_request_query(request, "pretty")};
    AUTO_BUFFER struct buffer body = {0};
    int status = debug_answer(control, &question, &body);
    http_reply(request, status, status == 200 ? HTTP_TYPE_JSON : HTTP_TYPE_TEXT, buffer_slice(&body));
}

static void serve_to(void *control, struct http_request *request, const struct token_owner *caller)
{
    if (may_read(control, caller))
        reply_with_page(control, request);
    else
        http_reply_text(request, 403, "accounts of namespace %s may not read this\n", caller->namespace);
}

void debug_serve_http(void *control, struct http_request *request)
{
    struct ip_port peer = http_request_peer(request);
    if (ip_addr_is_loopback(&peer.ip))
        reply_with_page(control, request);
    else
        gate_check_request(((struct control *)control)->gate, request, serve_to, control);
}

static void add_resource(struct arena *arena, Xds__Response *response, const char *type_url, struct slice content)
{
    Xds__Any *any = message_new(arena, &xds__any__descriptor);
    any->type_url = (char *)type_url;
    any->value = message_copy_bytes(arena, content);
    MESSAGE_APPEND(arena, response, resources, any);
}

static void add_page(const struct control *control, const char *name, struct arena *arena, Xds__Response *response)
{
    struct slice query = slice_of_text(name), page = {0};
    slice_take_field(&query, '?', &page);
    struct debug_question question = {.page = arena_dup(arena, page)};
    for (struct slice parameter; slice_take_field(&query, '&', &parameter);) {
        question.pretty |= slice_starts_with(parameter, "pretty");
        if (slice_take_prefix(&parameter, "proxyID="))
            question.proxy = arena_dup(arena, parameter);
    }
    AUTO_BUFFER struct buffer body = {0};
    int status = debug_answer(control, &question, &body);
    response->version_info = arena_printf(arena, "%d", status);
    add_resource(arena, response, MESH_DEBUG_TYPE_URL, buffer_slice(&body));
}

static Xds__TypeStatus *convert_type(struct arena *arena, const char *type_url, const json_t *state)
{
    Xds__TypeStatus *status = message_new(arena, &xds__type_status__descriptor);
    status->type_url = (char *)type_url;
    status->state =
        protobuf_c_enum_descriptor_get_value_by_name(&xds__type_status__state__descriptor, JSON_TEXT(state, "status"))
            ->value;
    int64_t sent_ms;
    if (time_parse(slice_of_text(JSON_TEXT(state, "sentTime")), &sent_ms)) {
        status->last_updated = message_new(arena, &xds__timestamp__descriptor);
        status->last_updated->seconds = sent_ms / 1000;
    }
    if (JSON_AT(state, "lastError")) {
        status->error_state = message_new(arena, &xds__update_failure__descriptor);
        status->error_state->details = (char *)JSON_TEXT(state, "lastError");
    }
    return status;
}

/* `proxy` is an entry of syncz. */
static void add_proxy(const json_t *proxy, struct arena *arena, Xds__Response *response)
{
    AUTO_JSON json_t *fields =
        json_pack("{ss ss ss}", "CLUSTER_ID", JSON_TEXT(proxy, "cluster_id"), "NAMESPACE",
                  JSON_TEXT(proxy, "namespace"), "ISTIO_VERSION", JSON_TEXT(proxy, "istio_version"));
    AUTO_BUFFER struct buffer metadata = {0}, packed = {0};
    error_free(struct_encode(fields, &metadata)); /* Each field has a limit already. */
    Xds__Node node = XDS__NODE__INIT;
    node.id = (char *)JSON_TEXT(proxy, "proxy");
    node.metadata = message_bytes(buffer_slice(&metadata));
    Xds__ClientConfig *config = message_new(arena, &xds__client_config__descriptor);
    config->node = &node;
    const char *type_url;
    json_t *state;
    json_object_foreach (JSON_AT(proxy, "resources"), type_url, state)
        MESSAGE_APPEND(arena, config, types, convert_type(arena, type_url, state));
    message_add_packed(&packed, &config->base);
    add_resource(arena, response, CLIENT_CONFIG_TYPE_URL, buffer_slice(&packed));
}

struct debug_call {
    const struct control *control;
    struct grpc_call *call;
};

static void answer(const struct debug_call *self, const Xds__Request *request)
{
    AUTO_ARENA struct arena arena = {0};
    Xds__Response *response = message_new(&arena, &xds__response__descriptor);
    response->type_url = request->type_url;
    response->nonce = response->version_info = (char *)NONCE;
    if (text_equal(request->type_url, STATUS_TYPE_URL)) {
        AUTO_JSON json_t *proxies = xds_report_syncz(self->control->xds);
        for (size_t i = 0; i < json_array_size(proxies); i++)
            add_proxy(json_array_get(proxies, i), &arena, response);
    } else {
        add_page(self->control, request->resource_names[0], &arena, response);
    }
    struct slice replica = slice_of_text(self->control->settings->replica_name), pod = {0};
    slice_take_field(&replica, '_', &pod);
    AUTO_JSON json_t *identity = json_pack("{ss ss% s{ss}}", "Component", "istiod", "ID", (const char *)pod.data,
                                           pod.len, "Info", "version", "lateen-" LATEEN_VERSION);
    AUTO_BUFFER struct buffer identifier = {0}, packed = {0};
    json_add_to_buffer(&identifier, identity, JSON_COMPACT);
    response->control_plane = message_new(&arena, &xds__control_plane__descriptor);
    response->control_plane->identifier = (char *)buffer_text(&identifier);
    message_add_packed(&packed, &response->base);
    grpc_call_send(self->call, buffer_slice(&packed));
    grpc_call_set_paused(self->call, true); /* So that answers do not pile up. */
}

static void finish(struct debug_call *self, enum grpc_code code, const char *message)
{
    grpc_call_finish(self->call, code, message);
    free(self);
}

static void on_message(void *context, struct slice message)
{
    Xds__Request *request = xds__request__unpack(NULL, message.len, message.data);
    if (!request) {
        finish(context, GRPC_INVALID_ARGUMENT, "not a DiscoveryRequest");
        return;
    }
    bool is_new = !text_equal(request->response_nonce, NONCE);
    bool wants_page = text_equal(request->type_url, MESH_DEBUG_TYPE_URL);
    if (!wants_page && !text_equal(request->type_url, STATUS_TYPE_URL))
        finish(context, GRPC_UNIMPLEMENTED, "this method serves only the debug types; Envoy needs istiod");
    else if (is_new && wants_page && request->n_resource_names != 1)
        finish(context, GRPC_INVALID_ARGUMENT, "a debug request names exactly one page");
    else if (is_new)
        answer(context, request);
    xds__request__free_unpacked(request, NULL);
}

static void on_drained(void *context)
{
    grpc_call_set_paused(((struct debug_call *)context)->call, false);
}

static void on_client_finished(void *context)
{
    finish(context, GRPC_OK, "");
}

static void on_end(void *context, const struct grpc_status *status UNUSED)
{
    free(context);
}

static void admit(void *control, struct grpc_call *call, const struct token_owner *caller)
{
    static const struct grpc_handler handler = {on_message, on_drained, on_client_finished, on_end};
    if (!may_read(control, caller)) {
        AUTO_FREE char *refusal = xasprintf("accounts of namespace %s may not read this", caller->namespace);
        grpc_call_finish(call, GRPC_PERMISSION_DENIED, refusal);
        return;
    }
    grpc_call_attach(call, &handler, xmemdup(&(struct debug_call){control, call}, sizeof(struct debug_call)));
    grpc_call_set_timeout(call, CALL_LIMIT_MS);
}

void debug_serve_grpc(void *context, struct grpc_call *call)
{
    struct control *control = context;
    gate_check_token_or_certificate(control->gate, call, keeper_authority(control->keeper)->roots,
                                    debug_mesh_in_effect(control)->trust_domain, admit, control);
}
