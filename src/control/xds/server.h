/* Serves workloads, services and policies over delta xDS. */
#pragma once

#include "control/settings.h"
#include "kube/store.h"
#include "net/grpc/server.h"

#define XDS_METHOD "/envoy.service.discovery.v3.AggregatedDiscoveryService/DeltaAggregatedResources"

struct xds_server;

struct xds_counters {
    uint64_t addresses, policies;
    uint64_t open_streams, limited_proxies;
    uint64_t responses, sent_resources, sent_bytes;
    uint64_t rejections;
    uint64_t refused_streams, stalled_streams;
};

struct xds_server *xds_server_new(struct event_base *loop, const struct control_settings *settings) ALLOCATES;
void xds_server_free(struct xds_server *server); /* Ends its streams. Accepts NULL. */

/* Takes the translator's changes, and sends them: at once, unless others have only just gone out. If `is_new`, all
 * that it gives replaces all that there was, and the proxies are sent the difference. */
void xds_server_update(struct xds_server *server, struct translator *translator, bool is_new);
/* A gate_admit_fn. */
void xds_server_admit(void *server, struct grpc_call *call, const struct token_owner *caller);

const struct xds_shared *xds_server_shared(const struct xds_server *server); /* For xds/report.h. */
struct xds_counters xds_server_counters(const struct xds_server *server);
