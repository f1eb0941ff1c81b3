/* The control plane: objects from the store go through the translator to the proxies, which also get their
 * certificates here. All of it runs on one event loop. */
#pragma once

#include "control/settings.h"

struct control {
    const struct control_settings *settings;
    struct event_base *loop;
    struct store *store;
    struct translator *translator;
    struct keeper *keeper;
    struct gate *gate;
    struct xds_server *xds;
    struct ca_service *ca;
    struct http_server *http;

    /* Calls are accepted, and the control plane is ready, once the store is read and there is a certificate. */
    int grpc_fd;
    bool is_synced;
    struct ssl_ctx_st *tls;
    struct http2_server *grpc;

    uint64_t store_revision;
    uint64_t object_changes, invalid_objects;
    struct error *failure;
};

/* Returns after SIGTERM or SIGINT, or if it cannot start. */
struct error *control_run(const struct control_settings *settings) MUST_USE;
