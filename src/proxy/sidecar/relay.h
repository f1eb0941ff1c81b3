/* What a sidecar's status port asks the application on behalf of those who have no certificate: the kubelet's probes
 * and hooks, and Prometheus's scrapes. */
#pragma once

#include "net/http_server.h"
#include "proxy/settings/sidecar.h"

struct relay;

/* `settings` is borrowed. */
struct relay *relay_new(struct event_base *loop, const struct sidecar_settings *settings) ALLOCATES;
void relay_free(struct relay *relay); /* Accepts NULL. Answers what is open, so it goes before the server. */

void relay_serve_probe(struct relay *relay, struct http_request *request);
/* Answers with `own` and then the application's metrics, if they can be had. */
void relay_serve_metrics(struct relay *relay, struct http_request *request, struct slice own);
void relay_write_metrics(const struct relay *relay, struct buffer *out);
