#include "control/webhook/webhook.h"

#include "base/base64.h"
#include "base/fd.h"
#include "base/log.h"
#include "control/kept_object.h"
#include "control/webhook/admission.h"
#include "net/http_server.h"
#include "net/listener.h"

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
    struct kept_object *configuration;
    struct buffer bundle; /* In base64. */
    bool is_leading;
    struct webhook_counters counters;
};

static bool has_too_many_values(struct slice json)
{
    size_t count = 0;
    for (uint8_t byte; slice_take_u8(&json, &byte);)
        count += byte == ',' || byte == '[' || byte == '{';
    return count > MAX_REVIEW_VALUES;
}

static struct error *answer_review(struct webhook *webhook, struct slice body, struct buffer *out)
{
    AUTO_JSON json_t *review = NULL;
    AUTO_JSON json_t *answer = NULL;
    if (has_too_many_values(body))
        return error_new(E2BIG, "the review has more than %d values", MAX_REVIEW_VALUES);
    TRY(json_parse(body, &review));
    TRY(admission_review(translator_get_settings(source_state(webhook->source).translator), review, &answer));
    if (json_is_true(JSON_AT(answer, "response", "allowed"))) {
        webhook->counters.allowed++;
    } else {
        webhook->counters.refused++;
        log_debug("webhook", "refused %s", JSON_TEXT(answer, "response", "status", "message"));
    }
    json_add_to_buffer(out, answer, JSON_COMPACT);
    return NULL;
}

static void serve_validate(void *context, struct http_request *request)
{
    AUTO_BUFFER struct buffer answer = {0};
    AUTO_ERROR struct error *error = answer_review(context, http_request_body(request), &answer);
    if (error)
        http_reply_text(request, error->code == E2BIG ? 413 : 400, "%s\n", error->text);
    else
        http_reply(request, 200, HTTP_TYPE_JSON, buffer_slice(&answer));
}

static json_t *reconsider_configuration(void *context, const json_t *current)
{
    const struct webhook *webhook = context;
    if (!current || webhook->bundle.len == 0)
        return NULL;
    AUTO_JSON json_t *wanted = json_deep_copy(current);
    const json_t *entries = JSON_AT(wanted, "webhooks");
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *client = JSON_AT(json_array_get(entries, i), "clientConfig");
        if (webhook->is_leading || text_is_empty(JSON_TEXT(client, "caBundle")))
            json_object_set_new(client, "caBundle", json_string(buffer_text(&webhook->bundle)));
    }
    return json_equal(wanted, current) ? NULL : TAKE_PTR(wanted);
}

bool webhook_is_registered(const struct webhook *webhook)
{
    const json_t *entries = JSON_AT(kept_object_current(webhook->configuration), "webhooks");
    for (size_t i = 0; i < json_array_size(entries); i++) {
        if (text_is_empty(JSON_TEXT(json_array_get(entries, i), "clientConfig", "caBundle")))
            return false;
    }
    return kept_object_is_known(webhook->configuration);
}

void webhook_set_certificate(struct webhook *webhook, SSL_CTX *tls, const char *roots_pem)
{
    http_server_set_tls(webhook->server, tls);
    if (webhook->listening_fd >= 0)
        http_server_adopt(webhook->server, take_fd(&webhook->listening_fd));
    buffer_truncate(&webhook->bundle, 0);
    base64_encode(&webhook->bundle, slice_of_text(roots_pem));
    kept_object_reconsider(webhook->configuration);
}

void webhook_set_leading(struct webhook *webhook, bool is_leading)
{
    webhook->is_leading = is_leading;
    kept_object_reconsider(webhook->configuration);
}

struct error *webhook_open(struct event_base *loop, struct store *store, const struct control_settings *settings,
                           const struct source *source, struct webhook **ret)
{
    static const struct http_route routes[] = {{"/validate", HTTP_METHOD_POST, serve_validate}};
    int fd;
    TRY(listen_tcp(settings->webhook_address, &fd));
    struct webhook *webhook = *ret = NEW(struct webhook);
    const struct http_server_options options = {routes, ARRAY_LEN(routes), webhook, .max_body_bytes = MAX_REVIEW_BYTES};
    const struct object_ref ref = {KIND_VALIDATING_WEBHOOK_CONFIGURATION, "", settings->webhook_config};
    *webhook = (struct webhook){
        .source = source,
        .listening_fd = fd,
        .server = http_server_new(loop, &options),
        .configuration = kept_object_new(loop, store, ref, reconsider_configuration, webhook),
    };
    return NULL;
}

void webhook_free(struct webhook *webhook)
{
    if (!webhook)
        return;
    http_server_free(webhook->server);
    kept_object_free(webhook->configuration);
    close_fd(&webhook->listening_fd);
    buffer_done(&webhook->bundle);
    free(webhook);
}

struct webhook_counters webhook_counters(const struct webhook *webhook)
{
    return webhook->counters;
}
