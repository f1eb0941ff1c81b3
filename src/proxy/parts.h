/* The parts of a running proxy. proxy.c makes and frees them; the admin routes look at them. */
#pragma once

#include "proxy/settings/settings.h"

struct proxy_parts {
    const struct proxy_settings *settings;
    struct mesh_index *mesh;
    struct datapath *datapath;
    struct identities *identities;
    struct dns_proxy *dns; /* NULL if DNS is turned off. */
    struct pods *pods;
    struct xds_client *xds;
    struct zds_client *zds; /* NULL until the mesh has arrived, and again once the drain begins. */
    bool has_mesh;
    bool draining;
};
