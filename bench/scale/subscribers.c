/* Many xDS clients in one process, each with a connection and a line of TOKENS_FILE. They subscribe to everything, or
 * on demand to their node's addresses, and acknowledge every response, as node proxies do. They keep nothing.
 *
 * Once each has had its first addresses and policies, this prints "synced RESOURCES BYTES", of the client that got the
 * fewest. From then on it prints "NAME NANOSECONDS" whenever a resource has reached every client, by CLOCK_MONOTONIC.
 * It fails if a stream ends, and ends with its stdin. */
#include "base/arena.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/map.h"
#include "base/message.h"
#include "base/process.h"
#include "base/text.h"
#include "bench/must.h"
#include "mesh/codec.h"
#include "mesh/struct_codec.h"
#include "net/grpc/client.h"
#include "net/loop.h"
#include "proto/xds.pb-c.h"

#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define METHOD "/envoy.service.discovery.v3.AggregatedDiscoveryService/DeltaAggregatedResources"
#define MAX_RESPONSE_BYTES (1024 * MIB)
#define MAX_TOKENS_BYTES (64 * MIB)

static const char usage[] = "usage: lateen-subscribers PORT ROOTS_FILE TOKENS_FILE [on-demand]";
static const char *const type_urls[] = {MESH_ADDRESS_TYPE_URL, MESH_POLICY_TYPE_URL};

struct crowd {
    struct event_base *loop;
    struct http2_client_options server;
    bool is_on_demand;
    size_t count, synced_count;
    size_t fewest_resources, fewest_bytes;
    struct map arrivals;
};

struct subscriber {
    struct crowd *crowd;
    struct grpc_call *call;
    bool has_type[ARRAY_LEN(type_urls)];
    size_t resources, bytes;
};

struct arrival {
    char *name;
    size_t count;
};

static void send_request(struct subscriber *subscriber, const Xds__DeltaRequest *request)
{
    AUTO_BUFFER struct buffer bytes = {0};
    message_add_packed(&bytes, &request->base);
    grpc_call_send(subscriber->call, buffer_slice(&bytes));
}

static void note_arrival(struct crowd *crowd, const char *name)
{
    struct arrival *arrival = map_get_text(&crowd->arrivals, name);
    if (!arrival) {
        arrival = NEW(struct arrival);
        arrival->name = xstrdup(name);
        map_put_text(&crowd->arrivals, arrival->name, arrival);
    }
    if (++arrival->count % crowd->count != 0)
        return;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("%s %lld%09ld\n", name, (long long)now.tv_sec, now.tv_nsec);
}

static void note_first_response(struct subscriber *subscriber, size_t resources, size_t bytes)
{
    struct crowd *crowd = subscriber->crowd;
    subscriber->resources += resources;
    subscriber->bytes += bytes;
    if (!subscriber->has_type[0] || !subscriber->has_type[1])
        return;
    crowd->fewest_resources = min_size(crowd->fewest_resources, subscriber->resources);
    crowd->fewest_bytes = min_size(crowd->fewest_bytes, subscriber->bytes);
    if (++crowd->synced_count == crowd->count)
        printf("synced %zu %zu\n", crowd->fewest_resources, crowd->fewest_bytes);
}

static void *allocate_in(void *arena, size_t size)
{
    return arena_alloc(arena, 1, size);
}

static void leave_to_arena(void *arena UNUSED, void *memory UNUSED)
{
}

static void on_message(void *context, struct slice message)
{
    struct subscriber *subscriber = context;
    AUTO_ARENA struct arena arena = {0};
    const Xds__DeltaResponse *response = xds__delta_response__unpack(
        &(ProtobufCAllocator){allocate_in, leave_to_arena, &arena}, message.len, message.data);
    if (!response)
        errx(1, "not a DeltaDiscoveryResponse");
    bool *has_type = &subscriber->has_type[text_equal(response->type_url, type_urls[1])];
    if (!*has_type) {
        *has_type = true;
        note_first_response(subscriber, response->n_resources, message.len);
    } else if (subscriber->crowd->synced_count == subscriber->crowd->count) {
        for (size_t i = 0; i < response->n_resources; i++)
            note_arrival(subscriber->crowd, response->resources[i]->name);
    }
    Xds__DeltaRequest acknowledgement = XDS__DELTA_REQUEST__INIT;
    acknowledgement.type_url = response->type_url;
    acknowledgement.response_nonce = response->nonce;
    send_request(subscriber, &acknowledgement);
}

static void on_end(void *context UNUSED, const struct grpc_status *status)
{
    errx(1, "a stream ended with %s: %s", grpc_code_name(status->code), status->message);
}

/* The names are those of population.py. */
static void subscribe(struct subscriber *subscriber, size_t number, struct slice token)
{
    static const struct grpc_handler handler = {.on_message = on_message, .on_end = on_end};
    struct crowd *crowd = subscriber->crowd;
    AUTO_FREE char *bearer = xasprintf("Bearer %.*s", SLICE_ARGS(token));
    const struct http2_header headers[] = {{"authorization", bearer}, {"clusterid", "Kubernetes"}};
    const struct grpc_request call = {METHOD, {headers, ARRAY_LEN(headers)}, MAX_RESPONSE_BYTES, 0};
    subscriber->call = grpc_call_start(http2_client_new(crowd->loop, &crowd->server), &call, &handler, subscriber);

    AUTO_FREE char *pod = xasprintf("ztunnel-%zu", number), *node_name = xasprintf("node-%zu", number);
    AUTO_FREE char *id = xasprintf("ztunnel~10.127.%zu.%zu~%s.istio-system~istio-system.svc.cluster.local",
                                   number / 256, number % 256, pod);
    AUTO_JSON json_t *fields = json_pack("{s:s, s:s, s:s, s:s, s:s}", "NAME", pod, "NAMESPACE", "istio-system",
                                         "NODE_NAME", node_name, "CLUSTER_ID", "Kubernetes", "ISTIO_VERSION", "1.30.3");
    AUTO_BUFFER struct buffer metadata = {0};
    must_succeed(struct_encode(fields, &metadata));
    Xds__Node node = XDS__NODE__INIT;
    node.id = id;
    node.metadata = (ProtobufCBinaryData){metadata.len, metadata.data};
    for (size_t i = 0; i < ARRAY_LEN(type_urls); i++) {
        Xds__DeltaRequest request = XDS__DELTA_REQUEST__INIT;
        request.node = &node;
        request.type_url = (char *)type_urls[i];
        request.subscribe = request.unsubscribe = (char *[]){(char *)"*"};
        request.n_subscribe = request.n_unsubscribe = crowd->is_on_demand && i == 0;
        send_request(subscriber, &request);
    }
}

static void on_stdin(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
    _exit(0);
}

int main(int argc, char **argv)
{
    uint64_t port;
    bool is_on_demand = argc == 5 && text_equal(argv[4], "on-demand");
    if (argc != 4 + is_on_demand || !slice_parse_uint(slice_of_text(argv[1]), UINT16_MAX, &port))
        errx(2, "%s", usage);
    AUTO_BUFFER struct buffer tokens = {0};
    must_succeed(file_read(argv[3], MAX_TOKENS_BYTES, &tokens));
    must_succeed(process_raise_file_limit());
    setlinebuf(stdout);
    struct crowd crowd = {
        .loop = loop_new(),
        .server = {"127.0.0.1", (uint16_t)port, "istiod.istio-system.svc", argv[2], .connect_timeout_ms = MINUTES(1),
                   .ping_after_ms = MINUTES(5)},
        .is_on_demand = is_on_demand,
        .fewest_resources = SIZE_MAX,
        .fewest_bytes = SIZE_MAX,
    };
    for (struct slice rest = slice_trim(buffer_slice(&tokens)), token; slice_take_field(&rest, '\n', &token);) {
        struct subscriber *subscriber = NEW(struct subscriber);
        subscriber->crowd = &crowd;
        subscribe(subscriber, crowd.count++, token);
    }
    event_base_once(crowd.loop, STDIN_FILENO, EV_READ, on_stdin, NULL, NULL);
    loop_run(crowd.loop, NULL, NULL);
    return 0;
}
