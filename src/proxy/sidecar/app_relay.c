#include "proxy/sidecar/app_relay.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/list.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/protobuf_field.h"
#include "base/text.h"
#include "mesh/ports.h"
#include "net/grpc/client.h"
#include "net/socket.h"
#include "proxy/sidecar/app_call.h"

enum {
    MAX_OPEN_PROBES = 128,
    MAX_OPEN_HOOKS = 64, /* Apart from probes, since one may wait for an hour. */
    MAX_OPEN_SCRAPES = 4,
    MAX_PROBE_BODY_BYTES = 10 * KIB, /* All that the kubelet reads. */
    MAX_SCRAPE_BYTES = 32 * MIB,
    MAX_FORWARDED_HEADERS = 128,
};

/* Of grpc.health.v1. */
enum {
    TAG_HEALTH_SERVICE = PROTOBUF_TAG(1, PROTOBUF_BYTES),
    TAG_HEALTH_STATUS = PROTOBUF_TAG(1, PROTOBUF_VARINT),
    HEALTH_SERVING = 1,
};

#define SCRAPE_TIMEOUT_MS SECONDS(9) /* Within Prometheus's default, so that the proxy's own metrics still arrive. */
#define LONGEST_WAIT_MS HOURS(1)

struct app_relay {
    struct event_base *loop;
    const struct sidecar_settings *settings;
    struct list errands;
    size_t open_probes, open_hooks, open_scrapes;
    uint64_t failed_probes, failed_scrapes;
};

struct errand {
    struct list link;
    struct app_relay *relay;
    size_t *open_count;
    struct http_request *request;
    struct app_call *http;
    struct event *connected;
    struct http2_client *http2;
    struct grpc_call *grpc;
    struct buffer metrics;
};

static struct errand *errand_new(struct app_relay *relay, struct http_request *request, size_t *open_count)
{
    struct errand *errand = NEW(struct errand);
    *errand = (struct errand){.relay = relay, .open_count = open_count, .request = request};
    list_append(&relay->errands, &errand->link);
    ++*open_count;
    return errand;
}

static void answer(struct errand *errand, int status, struct slice body)
{
    http_reply(errand->request, status, HTTP_TYPE_TEXT, body);
    app_call_cancel(errand->http);
    if (errand->connected) {
        close(event_get_fd(errand->connected));
        event_free(errand->connected);
    }
    grpc_call_cancel(errand->grpc);
    http2_client_free(errand->http2);
    buffer_done(&errand->metrics);
    --*errand->open_count;
    list_remove(&errand->link);
    free(errand);
}

/* `failure` is NULL for a probe that passed. */
static void conclude(struct errand *errand, const char *failure)
{
    if (failure) {
        errand->relay->failed_probes++;
        log_info("probes", "%s failed: %s", http_request_path(errand->request), failure);
    }
    answer(errand, failure ? 500 : 200, slice_of_text(failure));
}

static void on_http_answer(void *context, const struct error *error, const struct app_response *response)
{
    struct errand *errand = context;
    errand->http = NULL;
    if (error) {
        conclude(errand, error->text);
        return;
    }
    errand->relay->failed_probes += response->status >= 400;
    answer(errand, response->status >= 300 && response->status < 400 ? 200 : response->status, response->body);
}

static bool is_forwarded(const char *name)
{
    static const char *const own[] = {"Host", "Connection", "Content-Length", "Transfer-Encoding", "Upgrade", "Expect"};
    for (size_t i = 0; i < ARRAY_LEN(own); i++) {
        if (strcasecmp(name, own[i]) == 0)
            return false;
    }
    return true;
}

static void probe_http(struct errand *errand, const json_t *action, struct app_request request)
{
    struct http2_header headers[MAX_FORWARDED_HEADERS];
    request.headers.items = headers;
    struct http2_header header;
    for (size_t i = 0;
         i < ARRAY_LEN(headers) && http_request_header_at(errand->request, i, &header.name, &header.value); i++) {
        if (is_forwarded(header.name))
            headers[request.headers.len++] = header;
    }
    /* A Host that names the status port is the kubelet's default, and any other is the user's. */
    const char *host = http_request_header(errand->request, "Host");
    struct slice name;
    uint16_t port;
    bool is_default =
        host_port_split(slice_of_text(host), &name, &port) && port == errand->relay->settings->status_port;
    request.host = is_default ? NULL : host;
    request.uses_tls = text_equal(JSON_TEXT(action, "scheme"), "HTTPS");
    request.path = JSON_TEXT(action, "path");
    request.max_body_bytes = MAX_PROBE_BODY_BYTES;
    errand->http = app_call_start(errand->relay->loop, &request, on_http_answer, errand);
}

static void on_connected(evutil_socket_t fd, short what, void *context)
{
    int code = ETIMEDOUT;
    if (what & EV_WRITE)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){sizeof(code)});
    conclude(context, code ? strerror(code) : NULL);
}

static void probe_tcp(struct errand *errand, const struct app_request *request)
{
    int fd;
    AUTO_ERROR struct error *error = connect_tcp(&request->source, &request->server, &fd);
    if (error) {
        conclude(errand, error->text);
        return;
    }
    errand->connected = must_allocate(event_new(errand->relay->loop, fd, EV_WRITE, on_connected, errand));
    event_add(errand->connected, &(struct timeval){.tv_sec = request->timeout_ms / 1000});
}

static void on_health(void *context, const struct grpc_status *status, struct slice reply)
{
    struct errand *errand = context;
    errand->grpc = NULL;
    uint64_t health = 0;
    for (struct protobuf_field field; protobuf_take_field(&reply, &field);) {
        if (field.tag == TAG_HEALTH_STATUS)
            health = field.varint;
    }
    AUTO_FREE char *failure = xasprintf("%s: %s", grpc_code_name(status->code), status->message);
    conclude(errand, status->code != GRPC_OK    ? failure
                     : health == HEALTH_SERVING ? NULL
                                                : "the service is not SERVING");
}

static void probe_grpc(struct errand *errand, const json_t *action, const struct app_request *request)
{
    AUTO_BUFFER struct buffer message = {0};
    protobuf_add_bytes(&message, TAG_HEALTH_SERVICE, slice_of_text(JSON_TEXT(action, "service")));

    struct address_text host = ip_addr_to_text(&request->server.ip);
    const struct http2_client_options server = {host.text, request->server.port, .plaintext_from = request->source};
    const struct grpc_request check = {"/grpc.health.v1.Health/Check", .max_message_bytes = MAX_PROBE_BODY_BYTES,
                                       .timeout_ms = request->timeout_ms};
    errand->http2 = http2_client_new(errand->relay->loop, &server);
    errand->grpc = grpc_call_unary(errand->http2, &check, buffer_slice(&message), on_health, errand);
}

void app_relay_serve_probe(struct app_relay *relay, struct http_request *request)
{
    const struct sidecar_settings *settings = relay->settings;
    const json_t *probe = JSON_AT(settings->probes, http_request_path(request)), *action = sidecar_probe_action(probe);
    if (!action) {
        http_reply_text(request, 400, "the pod has no such probe\n");
        return;
    }
    bool is_hook = slice_starts_with(slice_of_text(http_request_path(request)), "/app-lifecycle/");
    size_t *open_count = is_hook ? &relay->open_hooks : &relay->open_probes;
    if (*open_count == (is_hook ? MAX_OPEN_HOOKS : MAX_OPEN_PROBES)) {
        http_reply_text(request, 503, "%zu %s are waiting for the application already\n", *open_count,
                        is_hook ? "hooks" : "probes");
        return;
    }
    json_int_t seconds = json_integer_value(JSON_AT(probe, "timeoutSeconds"));
    const struct app_request target = {
        .source = settings->is_captured ? mesh_sidecar_source(ip_addr_family(&settings->ip)) : settings->ip,
        .server = ip_port_of(settings->ip, (uint16_t)json_integer_value(JSON_AT(action, "port"))),
        .timeout_ms =
            is_hook || seconds > LONGEST_WAIT_MS / 1000 ? LONGEST_WAIT_MS : SECONDS(seconds > 0 ? seconds : 1),
    };
    struct errand *errand = errand_new(relay, request, open_count);
    if (JSON_AT(probe, "httpGet") == action)
        probe_http(errand, action, target);
    else if (JSON_AT(probe, "grpc") == action)
        probe_grpc(errand, action, &target);
    else
        probe_tcp(errand, &target);
}

static void on_scraped(void *context, const struct error *error, const struct app_response *response)
{
    struct errand *errand = context;
    errand->http = NULL;
    if (error)
        log_warn("probes", "scrape the application: %s", error->text);
    else if (response->is_cut)
        log_warn("probes", "scrape the application: it gives more than %d MiB", (int)(MAX_SCRAPE_BYTES / MIB));
    else if (response->status != 200)
        log_warn("probes", "scrape the application: it answers with %d", response->status);
    bool has_failed = error || response->is_cut || response->status != 200;
    errand->relay->failed_scrapes += has_failed;
    if (!has_failed)
        buffer_add(&errand->metrics, response->body);
    answer(errand, 200, buffer_slice(&errand->metrics));
}

void app_relay_serve_metrics(struct app_relay *relay, struct http_request *request, struct slice own)
{
    if (relay->open_scrapes == MAX_OPEN_SCRAPES) {
        http_reply_text(request, 503, "%d scrapes are waiting for the application already\n", MAX_OPEN_SCRAPES);
        return;
    }
    const struct app_request scrape = {
        .server = ip_port_of(ip_addr_loopback(ip_addr_family(&relay->settings->ip)), relay->settings->scrape_port),
        .path = relay->settings->scrape_path,
        .headers = HTTP2_HEADERS({"Accept", "text/plain;version=0.0.4"}),
        .max_body_bytes = MAX_SCRAPE_BYTES,
        .timeout_ms = SCRAPE_TIMEOUT_MS,
    };
    struct errand *errand = errand_new(relay, request, &relay->open_scrapes);
    buffer_add(&errand->metrics, own);
    errand->http = app_call_start(relay->loop, &scrape, on_scraped, errand);
}

void app_relay_write_metrics(const struct app_relay *relay, struct buffer *out)
{
    static const struct metric failures = {"lateen_sidecar_relay_failures", METRIC_COUNTER,
                                           "Probes and scrapes of the application that failed."};
    metrics_write_by_label(out, &failures, "kind", (const char *const[]){"probe", "scrape"},
                           (const uint64_t[]){relay->failed_probes, relay->failed_scrapes}, 2);
}

struct app_relay *app_relay_new(struct event_base *loop, const struct sidecar_settings *settings)
{
    struct app_relay *relay = NEW(struct app_relay);
    *relay = (struct app_relay){.loop = loop, .settings = settings};
    list_init(&relay->errands);
    return relay;
}

void app_relay_free(struct app_relay *relay)
{
    if (!relay)
        return;
    LIST_FOR_EACH (struct errand, errand, &relay->errands, link)
        answer(errand, 503, SLICE_LITERAL("the sidecar is shutting down\n"));
    free(relay);
}
