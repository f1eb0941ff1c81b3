#include "control/webhook/webhook.h"

#include "base/fd.h"
#include "base/log.h"
#include "control/webhook/bundles.h"
#include "control/webhook/injector.h"
#include "control/webhook/object_review.h"
#include "net/http_server.h"
#include "net/listener.h"
#include "translate/places.h"

#define INJECT_PATH "/inject"

enum {
    /* A review holds an object twice, and etcd stores none over 1.5 MiB. */
    MAX_REVIEW_BYTES = 4 * MIB,
    /* Anyone can call, and a parsed value takes up to a hundred times the room of its text. */
    MAX_REVIEW_VALUES = 250000,
};

struct webhook {
    const struct source *source;
    int listening_fd; /* Until there is a certificate. */
    struct http_server *server;
    struct bundles *bundles;
    struct injector *injector; /* NULL if it is off. */
    struct webhook_counters counters;
};

static bool has_too_many_values(struct slice json)
{
    size_t count = 0;
    for (uint8_t byte; slice_take_u8(&json, &byte);)
        count += byte == ',' || byte == '[' || byte == '{';
    return count > MAX_REVIEW_VALUES;
}

static struct error *parse_review(struct slice body, json_t **ret)
{
    if (has_too_many_values(body))
        return error_new(E2BIG, "the review has more than %d values", MAX_REVIEW_VALUES);
    return json_parse(body, ret);
}

static struct error *answer_review(struct webhook *webhook, struct slice body, struct buffer *out)
{
    AUTO_JSON json_t *review = NULL;
    AUTO_JSON json_t *answer = NULL;
    TRY(parse_review(body, &review));
    TRY(object_review(translator_get_settings(source_state(webhook->source).translator), review, &answer));
    if (json_is_true(JSON_AT(answer, "response", "allowed"))) {
        webhook->counters.allowed++;
    } else {
        webhook->counters.refused++;
        log_debug("webhook", "refused %s", JSON_TEXT(answer, "response", "status", "message"));
    }
    json_add_to_buffer(out, answer, JSON_COMPACT);
    return NULL;
}

static int status_of(const struct error *error)
{
    if (error->code == E2BIG)
        return 413;
    return error->code == EMEDIUMTYPE ? 415 : 400;
}

static void reply(struct http_request *request, const struct error *error, const struct buffer *answer)
{
    if (error)
        http_reply_text(request, status_of(error), "%s\n", error->text);
    else
        http_reply(request, 200, HTTP_TYPE_JSON, buffer_slice(answer));
}

static void serve_validate(void *context, struct http_request *request)
{
    AUTO_BUFFER struct buffer answer = {0};
    AUTO_ERROR struct error *error = answer_review(context, http_request_body(request), &answer);
    reply(request, error, &answer);
}

static struct error *answer_pod_review(struct webhook *webhook, const struct http_request *request, struct buffer *out)
{
    AUTO_JSON json_t *review = NULL, *answer = NULL;
    if (http_request_body(request).len == 0)
        return error_new(EINVAL, "the request has no body");
    if (!text_equal(http_request_header(request, "Content-Type"), HTTP_TYPE_JSON))
        return error_new(EMEDIUMTYPE, "the Content-Type must be " HTTP_TYPE_JSON);
    TRY(parse_review(http_request_body(request), &review));
    TRY(injector_review(webhook->injector, local_network(source_state(webhook->source).translator),
                        http_request_path(request) + strlen(INJECT_PATH), review, &answer));
    json_add_to_buffer(out, answer, JSON_COMPACT);
    return NULL;
}

static void serve_inject(void *context, struct http_request *request)
{
    struct webhook *webhook = context;
    if (!webhook->injector) {
        http_reply_text(request, 404, "this control plane injects no sidecars; see the chart's sidecar.enabled\n");
    } else if (!injector_is_synced(webhook->injector)) {
        http_reply_text(request, 503, "the injector has not read the cluster yet\n");
    } else {
        AUTO_BUFFER struct buffer answer = {0};
        AUTO_ERROR struct error *error = answer_pod_review(webhook, request, &answer);
        if (error)
            injector_count_bad_request(webhook->injector);
        reply(request, error, &answer);
    }
}

bool webhook_is_registered(const struct webhook *webhook)
{
    return bundles_are_filled(webhook->bundles) && (!webhook->injector || injector_is_synced(webhook->injector));
}

void webhook_set_certificate(struct webhook *webhook, SSL_CTX *tls, const char *roots_pem)
{
    http_server_set_tls(webhook->server, tls);
    if (webhook->listening_fd >= 0)
        http_server_adopt(webhook->server, take_fd(&webhook->listening_fd));
    bundles_set_roots(webhook->bundles, roots_pem);
}

void webhook_set_leading(struct webhook *webhook, bool is_leading)
{
    bundles_set_leading(webhook->bundles, is_leading);
}

struct error *webhook_open(struct event_base *loop, struct store *store, const struct control_settings *settings,
                           const struct source *source, struct webhook **ret)
{
    static const struct http_route routes[] = {
        {"/validate", HTTP_METHOD_POST, serve_validate},
        {INJECT_PATH, HTTP_METHOD_POST, serve_inject},
        {INJECT_PATH "/*", HTTP_METHOD_POST, serve_inject},
    };
    int fd;
    TRY(listen_tcp(settings->webhook_address, &fd));
    struct webhook *webhook = *ret = NEW(struct webhook);
    const struct http_server_options options = {routes, ARRAY_LEN(routes), webhook, .max_body_bytes = MAX_REVIEW_BYTES};
    *webhook = (struct webhook){
        .source = source,
        .listening_fd = fd,
        .server = http_server_new(loop, &options),
        .bundles = bundles_new(loop, store, settings),
        .injector = settings->injector ? injector_new(store, settings) : NULL,
    };
    return NULL;
}

void webhook_free(struct webhook *webhook)
{
    if (!webhook)
        return;
    http_server_free(webhook->server);
    bundles_free(webhook->bundles);
    injector_free(webhook->injector);
    close_fd(&webhook->listening_fd);
    free(webhook);
}

struct webhook_counters webhook_counters(const struct webhook *webhook)
{
    return webhook->counters;
}

void webhook_write_injector_metrics(const struct webhook *webhook, struct buffer *out)
{
    if (webhook && webhook->injector)
        injector_write_metrics(webhook->injector, out);
}
