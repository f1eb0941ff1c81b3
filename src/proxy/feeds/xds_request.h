/* The delta xDS requests that the proxy sends. Each function appends one to `out`. No I/O. */
#pragma once

#include "proxy/feeds/xds_update.h"

/* What istiod accepts. */
#define XDS_MAX_REQUEST_SIZE (4 * MIB)

struct xds_subscriber {
    const char *id;
    struct slice metadata; /* A google.protobuf.Struct. */
    const struct mesh_index *mesh;
    bool is_on_demand;
};

/* A stream's first of that type. Returns whether it has room to say which versions the mesh holds. */
bool xds_request_add_first(const struct xds_subscriber *client, enum xds_type type, struct buffer *out);
/* These two name addresses and services, for on-demand xDS. */
void xds_request_add_subscription(char **names, size_t count, struct buffer *out);
void xds_request_add_unsubscription(char **names, size_t count, bool server_is_lateen, struct buffer *out);
/* With `rejections`, a NACK. */
void xds_request_add_answer(const Xds__DeltaResponse *response, const char *rejections, struct buffer *out);
