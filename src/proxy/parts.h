/* The parts of a running proxy. proxy.c makes and frees them; the admin routes look at them. */
#pragma once

#include "proxy/settings/settings.h"

struct proxy_parts {
    const struct proxy_settings *settings;
    struct mesh_index *mesh;
    struct datapath *datapath;
    struct identities *identities;
    struct dns_proxy *dns;
    struct revocation_file *revocations; /* NULL without CRL_PATH. */
    struct pods *pods;
    struct xds_client *xds;
    struct handover *handover; /* NULL until the mesh has arrived, and again once the drain begins. */
    struct zds_client *zds;    /* NULL unless this process is the one that serves the node. */
    struct app_relay *relay;   /* NULL unless it is a sidecar. */
    bool has_mesh;
    bool is_leaving; /* A sidecar's pod is ending. It serves on, for the application's last calls. */
    bool draining;
};
