/* The control plane: objects from the store go through the translator to the proxies, which also get their
 * certificates here. All of it runs on one event loop. */
#pragma once

#include "control/settings.h"

struct control {
    const struct control_settings *settings;
    struct event_base *loop;
    struct store *store;
    struct source *source;
    struct gate *gate;
    struct xds_server *xds;
    struct writers *writers;
    struct webhook *webhook; /* NULL if there is none. */
    struct http_server *http;

    /* These two are made once the store is read, and calls are accepted once there is a certificate too: a proxy that
     * was told of only part of the mesh would send plaintext to the rest. */
    struct keeper *keeper;
    struct ca_service *ca;
    int grpc_fd;
    struct http2_server *grpc;

    bool is_ready, is_stopping;
    struct error *failure;
};

/* Returns after SIGTERM or SIGINT, or if it cannot start. */
struct error *control_run(const struct control_settings *settings) MUST_USE;
