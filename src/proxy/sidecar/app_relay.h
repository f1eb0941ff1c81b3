/* What a sidecar's status port asks the application on behalf of those who have no certificate: the kubelet's probes
 * and hooks, and Prometheus's scrapes. */
#pragma once

#include "net/http_server.h"
#include "proxy/settings/sidecar.h"

struct app_relay;

/* `settings` is borrowed. */
struct app_relay *app_relay_new(struct event_base *loop, const struct sidecar_settings *settings) ALLOCATES;
void app_relay_free(struct app_relay *relay); /* Accepts NULL. Answers what is open, so it goes before the server. */

void app_relay_serve_probe(struct app_relay *relay, struct http_request *request);
/* Answers with `own` and then the application's metrics, if they can be had. */
void app_relay_serve_metrics(struct app_relay *relay, struct http_request *request, struct slice own);
void app_relay_write_metrics(const struct app_relay *relay, struct buffer *out);
