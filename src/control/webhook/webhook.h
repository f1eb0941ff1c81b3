/* The webhooks' HTTPS server: POST /validate for Istio's objects, and POST /inject for pods. */
#pragma once

#include "control/source/source.h"
#include "net/tls/context.h"

struct webhook;

struct webhook_counters {
    uint64_t allowed, refused;
};

/* Binds its port, but accepts nothing until it has a certificate, by when `source` must have a translator. */
struct error *webhook_open(struct event_base *loop, struct store *store, const struct control_settings *settings,
                           const struct source *source, struct webhook **ret) MUST_USE;
void webhook_free(struct webhook *webhook); /* Accepts NULL. */

/* Both arguments are borrowed for the call. */
void webhook_set_certificate(struct webhook *webhook, SSL_CTX *tls, const char *roots_pem);
void webhook_set_leading(struct webhook *webhook, bool is_leading);

/* Whether the API server can call it and get an answer. */
bool webhook_is_registered(const struct webhook *webhook);
struct webhook_counters webhook_counters(const struct webhook *webhook);
void webhook_write_injector_metrics(const struct webhook *webhook, struct buffer *out); /* Accepts NULL. */
