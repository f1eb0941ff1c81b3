#include "proxy/feeds/xds_client.h"

#include "base/backoff.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/metrics.h"
#include "net/loop.h"
#include "proxy/feeds/xds_demand.h"
#include "proxy/feeds/xds_request.h"

#define XDS_METHOD "/envoy.service.discovery.v3.AggregatedDiscoveryService/DeltaAggregatedResources"

/* The whole mesh arrives in one message. */
#define MAX_RESPONSE_SIZE (200 * MIB)
/* A server that takes no answers is not read from either. */
#define MAX_UNSENT_SIZE (4 * XDS_MAX_REQUEST_SIZE)
/* Only a stream that lasts this long ends the back-off, or a server that fails just after sending the mesh would be
 * asked for it again and again. */
#define STEADY_STREAM_MS SECONDS(1)
/* Reading this much leaves enough free memory behind to be worth returning. */
#define LARGE_PUSH_SIZE MIB

enum { NAMES_IN_ONE_REQUEST = 1000 };

enum ending { ENDING_CONNECTION_ERROR, ENDING_ERROR, ENDING_RECONNECT, ENDING_COMPLETE };
static const char *const ending_names[] = {"ConnectionError", "Error", "Reconnect", "Complete"};

struct subscription {
    bool answered; /* On this stream, as is the next. */
    bool accepted;
    bool expects_whole; /* The server was not told what is held, so it cannot say what has gone. */
    uint64_t messages;
    uint64_t bytes;
    uint64_t rejected;
};

struct xds_client {
    struct xds_client_options options;
    struct http2_client *http2;
    struct grpc_call *call;    /* NULL between streams. */
    int64_t first_response_ms; /* Zero until this stream has had one. */
    struct timer *connect_timer;
    struct xds_push push;
    struct timer *push_timer;
    struct timer *tidy_timer;
    bool is_synced; /* On this stream. */
    bool server_is_lateen;
    struct xds_demand demand;
    struct timer *demand_timer; /* NULL unless addresses are fetched on demand. */
    struct backoff backoff;
    struct subscription subscriptions[XDS_TYPE_COUNT];
    uint64_t endings[ARRAY_LEN(ending_names)];
};

static void subscribe(struct xds_client *client, enum xds_type type)
{
    const struct xds_client_options *options = &client->options;
    const struct xds_subscriber subscriber = {options->node_id, options->node_metadata, options->mesh,
                                              .is_on_demand = client->demand_timer != NULL};
    AUTO_BUFFER struct buffer request = {0};
    struct subscription *subscription = &client->subscriptions[type];
    subscription->answered = subscription->accepted = false;
    subscription->expects_whole = !xds_request_add_first(&subscriber, type, &request);
    grpc_call_send(client->call, buffer_slice(&request));
}

static void change_subscription(struct xds_client *client, const struct xds_demand_review *review)
{
    const struct text_list *removed = &review->unsubscribe, *added = &review->subscribe;
    for (size_t first = 0; first < removed->len; first += NAMES_IN_ONE_REQUEST) {
        AUTO_BUFFER struct buffer request = {0};
        xds_request_add_unsubscription(removed->items + first, min_size(removed->len - first, NAMES_IN_ONE_REQUEST),
                                       client->server_is_lateen, &request);
        grpc_call_send(client->call, buffer_slice(&request));
    }
    for (size_t first = 0; first < added->len; first += NAMES_IN_ONE_REQUEST) {
        AUTO_BUFFER struct buffer request = {0};
        xds_request_add_subscription(added->items + first, min_size(added->len - first, NAMES_IN_ONE_REQUEST),
                                     &request);
        grpc_call_send(client->call, buffer_slice(&request));
    }
}

static void review_demand(void *context)
{
    struct xds_client *client = context;
    struct xds_demand_review review = {
        .now_ms = clock_monotonic_ms(),
        .is_connected = client->first_response_ms > 0 && grpc_call_queued_bytes(client->call) <= MAX_UNSENT_SIZE,
        .server_reports_newcomers = client->server_is_lateen,
    };
    xds_demand_review(&client->demand, &review);
    change_subscription(client, &review);
    text_list_done(&review.unsubscribe);
    text_list_done(&review.subscribe);
    if (!client->server_is_lateen)
        timer_start(client->demand_timer, XDS_UNKNOWN_HOLDS_MS);
}

static void review_demand_soon(struct xds_client *client)
{
    if (client->demand_timer)
        timer_start(client->demand_timer, 0);
}

void xds_client_add_demand(struct xds_client *client, const char *address)
{
    xds_demand_add(&client->demand, address);
    review_demand_soon(client);
}

void xds_client_remove_demand(struct xds_client *client, const char *address)
{
    xds_demand_remove(&client->demand, address);
    review_demand_soon(client);
}

/* With `rejections`, a NACK. */
static void answer(struct xds_client *client, const Xds__DeltaResponse *response, const char *rejections)
{
    AUTO_BUFFER struct buffer request = {0};
    xds_request_add_answer(response, rejections, &request);
    grpc_call_send(client->call, buffer_slice(&request));
    if (grpc_call_queued_bytes(client->call) > MAX_UNSENT_SIZE)
        grpc_call_set_paused(client->call, true);
}

static void end_stream(struct xds_client *client, enum ending ending, const char *cause)
{
    if (client->first_response_ms > 0 && clock_monotonic_ms() - client->first_response_ms >= STEADY_STREAM_MS)
        backoff_reset(&client->backoff);
    client->call = NULL;
    client->first_response_ms = 0;
    client->is_synced = false;
    /* The rest of it will not come. The next stream is told only of what was applied, and brings all the rest. */
    xds_push_done(&client->push);
    timer_stop(client->push_timer);
    review_demand_soon(client);
    client->endings[ending]++;
    /* A new connection may reach another replica, and reads the roots again. */
    http2_client_retire_connection(client->http2);
    int64_t delay_ms = backoff_next_ms(&client->backoff);
    timer_start(client->connect_timer, delay_ms);
    const struct http2_client_options *server = &client->options.channel->server;
    log_printf(ending == ENDING_COMPLETE || ending == ENDING_RECONNECT ? LOG_LEVEL_INFO : LOG_LEVEL_WARN, "xds",
               "no stream to %s:%u: %s; trying again in %lld ms", server->host, server->port, cause,
               (long long)delay_ms);
}

static void tidy(void *context UNUSED)
{
    memory_give_back();
}

static void apply_push(void *context)
{
    struct xds_client *client = context;
    timer_stop(client->push_timer);
    if (client->push.is_incomplete)
        log_warn("xds", "applying part of a push, because the rest has not come");
    if (!xds_push_is_empty(&client->push))
        client->options.on_push(client->options.context, &client->push);
    VECTOR_FOR_EACH (update, &client->push.updates)
        xds_demand_note_answers(&client->demand, update, clock_monotonic_ms());
    if (client->push.size >= LARGE_PUSH_SIZE)
        timer_start(client->tidy_timer, 0); /* By then the response has been freed too. */
    xds_push_done(&client->push);
    review_demand_soon(client);
    if (!client->is_synced && client->subscriptions[XDS_ADDRESSES].accepted &&
        client->subscriptions[XDS_POLICIES].accepted) {
        client->is_synced = true;
        log_info("xds", "in sync with %s:%u", client->options.channel->server.host,
                 client->options.channel->server.port);
        client->options.on_synced(client->options.context);
    }
}

static enum xds_sequel sequel_of(const struct xds_client *client, const Xds__DeltaResponse *response,
                                 const struct xds_update *update)
{
    /* Whatever the server, the first answers of a stream are one change: all that happened since the last stream. */
    if (!client->subscriptions[XDS_ADDRESSES].answered || !client->subscriptions[XDS_POLICIES].answered ||
        text_equal(response->system_version, MESH_PUSH_CONTINUES))
        return XDS_SEQUEL_PROMISED;
    if (!client->server_is_lateen && xds_update_moves_policy(update, client->options.mesh, client->options.node_name))
        return XDS_SEQUEL_POSSIBLE;
    return XDS_SEQUEL_NONE;
}

static bool handle_response(struct xds_client *client, enum xds_type type, struct xds_response *packed, size_t size)
{
    struct subscription *subscription = &client->subscriptions[type];
    const Xds__DeltaResponse *response = packed->head;
    const struct xds_receipt receipt = {client->options.mesh, client->options.own_namespace, clock_monotonic_ms(),
                                        .is_whole = subscription->expects_whole && !subscription->answered};
    AUTO_XDS_UPDATE struct xds_update update = {.type = type};
    if (!xds_update_decode(&update, packed, &receipt))
        return false;
    subscription->messages++;
    subscription->bytes += size;
    log_debug("xds", "%s: %zu changed, %zu removed", response->type_url, packed->resource_count, update.removed.len);
    AUTO_FREE char *rejections = update.rejected_count > 0 ? buffer_take_text(&update.rejections) : NULL;
    if (rejections)
        log_warn("xds", "rejected %s", rejections);
    subscription->rejected += update.rejected_count;
    subscription->accepted |= !rejections;
    subscription->answered = true;
    client->server_is_lateen = text_equal(response->system_version, MESH_PUSH_CONTINUES) ||
                               text_equal(response->system_version, MESH_PUSH_ENDS);

    enum xds_sequel sequel = sequel_of(client, response, &update);
    int64_t wait_ms = xds_push_add(&client->push, &update, size, sequel, clock_monotonic_ms());
    if (wait_ms > 0)
        timer_start(client->push_timer, wait_ms);
    else
        apply_push(client);
    answer(client, response, rejections);
    return true;
}

static bool handle_message(struct xds_client *client, struct slice message)
{
    AUTO_XDS_RESPONSE struct xds_response response = {0};
    if (!xds_response_open(message, &response))
        return false;
    if (client->first_response_ms == 0)
        client->first_response_ms = clock_monotonic_ms();
    enum xds_type type;
    if (xds_type_from_url(response.head->type_url, &type))
        return handle_response(client, type, &response, message.len);
    answer(client, response.head, NULL);
    return true;
}

static void on_message(void *context, struct slice message)
{
    struct xds_client *client = context;
    if (!handle_message(client, message)) { /* It may have no nonce with which to reject it. */
        grpc_call_cancel(client->call);
        end_stream(client, ENDING_ERROR, "a response cannot be decoded");
    }
}

static void on_drained(void *context)
{
    struct xds_client *client = context;
    grpc_call_set_paused(client->call, false);
    review_demand_soon(client);
}

static void on_end(void *context, const struct grpc_status *status)
{
    enum ending ending = ENDING_ERROR;
    if (status->code == GRPC_OK)
        ending = ENDING_COMPLETE;
    else if (status->code == GRPC_UNAVAILABLE || status->code == GRPC_CANCELLED)
        ending = status->opened ? ENDING_RECONNECT : ENDING_CONNECTION_ERROR;
    AUTO_FREE char *cause = xasprintf("%s: %s", grpc_code_name(status->code), status->message);
    end_stream(context, ending, status->code == GRPC_OK ? "the server ended it" : cause);
}

static void start_stream(void *context)
{
    static const struct grpc_handler handler = {.on_message = on_message, .on_drained = on_drained, .on_end = on_end};
    struct xds_client *client = context;
    AUTO_CALL_METADATA struct call_metadata metadata = {0};
    AUTO_ERROR struct error *error = call_metadata_read(client->options.channel, &metadata);
    if (error) {
        end_stream(client, ENDING_CONNECTION_ERROR, error->text);
        return;
    }
    struct grpc_request request = {
        .method = XDS_METHOD,
        .metadata = call_metadata_headers(&metadata),
        .max_message_bytes = MAX_RESPONSE_SIZE,
    };
    client->call = grpc_call_start(client->http2, &request, &handler, client);
    subscribe(client, XDS_ADDRESSES);
    subscribe(client, XDS_POLICIES);
    xds_demand_restart(&client->demand, !client->subscriptions[XDS_ADDRESSES].expects_whole);
    review_demand_soon(client);
}

struct xds_client *xds_client_new(struct event_base *loop, const struct xds_client_options *options)
{
    struct xds_client *client = NEW(struct xds_client);
    client->options = *options;
    client->http2 = http2_client_new(loop, &options->channel->server);
    client->backoff = (struct backoff){.first_ms = 20, .longest_ms = SECONDS(15)};
    client->connect_timer = timer_new(loop, start_stream, client);
    client->push_timer = timer_new(loop, apply_push, client);
    client->tidy_timer = timer_new(loop, tidy, NULL);
    client->demand = (struct xds_demand){
        .mesh = options->mesh,
        .node = options->node_name,
        .on_change = options->on_demand_change,
        .context = options->context,
    };
    xds_demand_init(&client->demand);
    client->demand_timer = options->on_demand_change ? timer_new(loop, review_demand, client) : NULL;
    timer_start(client->connect_timer, 0);
    return client;
}

void xds_client_free(struct xds_client *client)
{
    if (!client)
        return;
    grpc_call_cancel(client->call);
    http2_client_free(client->http2);
    timer_free(client->connect_timer);
    timer_free(client->push_timer);
    timer_free(client->tidy_timer);
    timer_free(client->demand_timer);
    xds_demand_done(&client->demand);
    xds_push_done(&client->push);
    free(client);
}

static void write_by_type(struct buffer *out, const char *name, const char *help, uint64_t addresses, uint64_t policies)
{
    const struct metric metric = {name, METRIC_COUNTER, help};
    metrics_write_header(out, &metric);
    metrics_write_sample(out, &metric, SLICE_LITERAL("url=\"" MESH_ADDRESS_TYPE_URL "\""), addresses);
    metrics_write_sample(out, &metric, SLICE_LITERAL("url=\"" MESH_POLICY_TYPE_URL "\""), policies);
}

void xds_client_write_metrics(const struct xds_client *client, struct buffer *out)
{
    static const struct metric connected = {"lateen_xds_connected", METRIC_GAUGE,
                                            "1 while a stream to the control plane is open and has answered."};
    static const struct metric endings = {"istio_xds_connection_terminations", METRIC_COUNTER,
                                          "xDS streams that ended or could not be opened."};
    metrics_write_single(out, &connected, client->first_response_ms > 0);
    metrics_write_by_label(out, &endings, "reason", ending_names, client->endings, ARRAY_LEN(ending_names));
    const struct subscription *addresses = &client->subscriptions[XDS_ADDRESSES];
    const struct subscription *policies = &client->subscriptions[XDS_POLICIES];
    write_by_type(out, "istio_xds_message", "xDS responses received.", addresses->messages, policies->messages);
    write_by_type(out, "istio_xds_message_bytes", "Size of the xDS responses received.", addresses->bytes,
                  policies->bytes);
    write_by_type(out, "lateen_xds_rejected_resources", "xDS resources that could not be read.", addresses->rejected,
                  policies->rejected);
}
