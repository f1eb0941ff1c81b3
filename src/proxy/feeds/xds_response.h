/* A delta response whose resources stay packed until they are taken. The whole mesh comes in one response, and unpacked
 * all at once it would take twice the memory that the mesh needs afterwards. */
#pragma once

#include "base/slice.h"
#include "proto/xds.pb-c.h"

struct xds_response {
    Xds__DeltaResponse *head; /* All but the resources. */
    struct slice unread;      /* Borrowed from the message. */
    size_t resource_count;
};

bool xds_response_open(struct slice message, struct xds_response *ret);
/* Gives the bytes of an Xds__Resource, or false at the end. */
bool xds_response_take_resource(struct xds_response *response, struct slice *ret);

void xds_response_done(struct xds_response *response);
#define AUTO_XDS_RESPONSE __attribute__((cleanup(xds_response_done)))
