/* The validating webhook: serves POST /validate over HTTPS, and keeps the CA's roots in the configuration that sends
 * the API server here. */
#pragma once

#include "control/source/source.h"
#include "net/tls.h"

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
/* Any replica fills in an empty caBundle, but only the leader changes one: replicas can differ for a moment. */
void webhook_set_leading(struct webhook *webhook, bool is_leading);

/* Whether the configuration has been read, and has no empty caBundle. One that does not exist has none. */
bool webhook_is_registered(const struct webhook *webhook);
struct webhook_counters webhook_counters(const struct webhook *webhook);
