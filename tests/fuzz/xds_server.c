/* A caller's delta requests to the xDS server, while objects come and go. A proxy that behaves shares the server. */
#include "fuzz.h"

#include "base/clock.h"
#include "base/message.h"
#include "control/xds/report.h"
#include "kube/manifest.h"
#include "mesh/codec.h"
#include "net/grpc/private.h"
#include "net/http2/connection.h"
#include "proto/xds.pb-c.h"

enum action { REQUEST, READ, WAIT, PUT, DELETE, HALF_CLOSE, RECONNECT, ACTION_COUNT };

static const char objects_yaml[] =
    "{apiVersion: v1, kind: Pod, metadata: {name: a, labels: {app: a}},\n"
    " spec: {nodeName: n1, containers: [{name: a, image: a}]},\n"
    " status: {phase: Running, podIP: 10.0.0.1, conditions: [{type: Ready, status: 'True'}]}}\n---\n"
    "{apiVersion: v1, kind: Pod, metadata: {name: b, labels: {app: a}},\n"
    " spec: {nodeName: n2, containers: [{name: a, image: a}]},\n"
    " status: {phase: Running, podIP: 10.0.0.2, conditions: [{type: Ready, status: 'True'}]}}\n---\n"
    "{apiVersion: v1, kind: Service, metadata: {name: a},\n"
    " spec: {clusterIP: 10.1.0.1, selector: {app: a}, ports: [{port: 80}]}}\n---\n"
    "{apiVersion: networking.istio.io/v1, kind: ServiceEntry, metadata: {name: e},\n"
    " spec: {hosts: [e.test], addresses: [10.2.0.0/16], ports: [{number: 1, name: t, protocol: TCP}]}}\n---\n"
    "{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: p},\n"
    " spec: {selector: {matchLabels: {app: a}}}}\n";

struct proxy {
    struct http2_stream *stream; /* Lasts as long as the connection, since nothing is ever sent on that. */
    struct grpc_call *call;
    bool has_finished;
    struct map held; /* Names, which it owns. */
};

static void connect_proxy(struct proxy *proxy, struct http2_connection *connection, struct xds_server *server)
{
    struct grpc_call *call = proxy->call = grpc_call_new(connection->loop, 0);
    proxy->stream = call->stream = http2_stream_new(connection);
    proxy->stream->id = 1;
    proxy->has_finished = false;
    call->is_server = call->opened = true;
    http2_stream_use(proxy->stream);
    http2_stream_attach(proxy->stream, &grpc_stream_handler, call);
    xds_server_admit(server, call, &(struct token_owner){"mesh", "proxy", "proxy", "1"});
}

static void send_request(struct proxy *proxy, struct slice message)
{
    AUTO_BUFFER struct buffer framed = {0};
    buffer_add_be(&framed, 5, message.len);
    buffer_add(&framed, message);
    if (proxy->stream->is_used && !proxy->has_finished)
        grpc_stream_handler.on_data(proxy->call, buffer_slice(&framed));
}

static void apply(struct proxy *proxy, const Xds__DeltaResponse *response)
{
    AUTO_MAP struct map seen = {0};
    for (size_t i = 0; i < response->n_resources; i++) {
        char *name = xstrdup(response->resources[i]->name);
        CHECK(!map_put_text(&seen, name, name));
        free(map_put_text(&proxy->held, name, name));
    }
    for (size_t i = 0; i < response->n_removed; i++)
        free(map_remove_text(&proxy->held, response->removed[i]));
}

static void read_responses(struct proxy *proxy)
{
    size_t len = http2_stream_queued_bytes(proxy->stream);
    AUTO_FREE uint8_t *bytes = xmalloc(len + 1);
    for (struct slice rest = slice_of(bytes, http2_stream_take_output(proxy->stream, bytes, len)); rest.len > 0;) {
        uint64_t prefix;
        struct slice message;
        CHECK(slice_take_be(&rest, 5, &prefix) && slice_take(&rest, prefix, &message));
        Xds__DeltaResponse *response = xds__delta_response__unpack(NULL, message.len, message.data);
        CHECK(response && (rest.len > 0 || text_equal(response->system_version, MESH_PUSH_ENDS)));
        apply(proxy, response);
        xds__delta_response__free_unpacked(response, NULL);
    }
}

static void subscribe_to_all(struct proxy *proxy, const char *type_url)
{
    Xds__Node node = XDS__NODE__INIT;
    node.id = (char *)"ztunnel~10.0.0.9~good.mesh~mesh.svc";
    Xds__DeltaRequest request = XDS__DELTA_REQUEST__INIT;
    request.node = &node;
    request.type_url = (char *)type_url;
    AUTO_BUFFER struct buffer message = {0};
    message_add_packed(&message, &request.base);
    send_request(proxy, buffer_slice(&message));
}

static void forget(struct proxy *proxy)
{
    MAP_FOR_EACH (char, name, &proxy->held)
        free(name);
    map_done(&proxy->held);
}

struct world {
    struct http2_connection *connection;
    struct translator *translator;
    struct xds_server *server;
    struct proxy caller, good;
};

static void change_object(struct world *world, const struct step *step)
{
    static struct manifest_set set;
    if (set.objects.len == 0)
        CHECK_OK(manifest_set_parse(&set, "objects", slice_of_text(objects_yaml)));
    const struct manifest *manifest = set.objects.items[step->action / ACTION_COUNT % set.objects.len];
    if (step->action % ACTION_COUNT == PUT)
        CHECK_OK(translator_put(world->translator, manifest->kind, manifest->object));
    else
        translator_delete(world->translator, object_ref_of(manifest->kind, manifest->object));
    xds_server_update(world->server, world->translator, false);
}

static void perform(struct world *world, const struct step *step)
{
    struct proxy *caller = &world->caller;
    switch (step->action % ACTION_COUNT) {
    case REQUEST:
        send_request(caller, step->data);
        break;
    case READ:
        read_responses(caller);
        break;
    case WAIT:
        skip_to_next_timer(world->connection->loop);
        break;
    case HALF_CLOSE:
        if (caller->stream->is_used && !caller->has_finished)
            grpc_stream_handler.on_peer_finished(caller->call);
        caller->has_finished = true;
        break;
    case RECONNECT:
        http2_stream_leave_session(caller->stream, error_new(ECANCELED, "cancelled"));
        connect_proxy(caller, world->connection, world->server);
        break;
    default:
        change_object(world, step);
    }
}

static void settle(struct world *world)
{
    do {
        read_responses(&world->good);
        run_loop(world->connection->loop);
    } while (http2_stream_queued_bytes(world->good.stream) > 0);
}

void fuzz(struct slice input)
{
    static const struct control_settings settings = {.stall_limit_ms = HOURS(1), .mesh.cluster_id = "Kubernetes"};
    static const struct http2_connection_options options = {.is_server = true, .max_streams = 1, .stream_window = KIB};
    AUTO(loop_free) struct event_base *loop = loop_new();
    struct world world = {.connection = http2_connection_new(loop, &options, NULL),
                          .translator = translator_new(&(struct translator_settings){0}),
                          .server = xds_server_new(loop, &settings)};
    connect_proxy(&world.good, world.connection, world.server);
    connect_proxy(&world.caller, world.connection, world.server);
    subscribe_to_all(&world.good, MESH_ADDRESS_TYPE_URL);
    subscribe_to_all(&world.good, MESH_POLICY_TYPE_URL);
    AUTO_STEP struct step step = {0};
    for (settle(&world); take_step(&input, &step); settle(&world))
        perform(&world, &step);

    for (int i = 0; i < 2; i++) { /* The pause between pushes, and the wait for a request for policies. */
        skip_to_next_timer(loop);
        settle(&world);
    }
    struct xds_counters counters = xds_server_counters(world.server);
    CHECK(world.good.stream->is_used && world.good.held.len == counters.addresses + counters.policies);
    AUTO_JSON json_t *proxies = xds_report_syncz(world.server);
    CHECK(json_array_size(proxies) > 0);

    xds_server_free(world.server);
    http2_connection_close(world.connection);
    translator_free(world.translator);
    forget(&world.good);
    forget(&world.caller);
}
