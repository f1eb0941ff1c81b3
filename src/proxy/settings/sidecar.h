/* What a proxy that serves only the pod it runs in is told beside the usual. */
#pragma once

#include "base/arena.h"
#include "proxy/path/datapath.h"

struct sidecar_settings {
    bool enabled;
    bool is_captured;  /* By a sidecar's rules, which know the proxy by its user. */
    bool keeps_source; /* It has the privilege to reach the application from the client's address. */
    struct pod_name pod;
    struct ip_addr ip;
    uint32_t status_port;
    json_t *probes;       /* From a path on the status port to the probe that it stands for. May be NULL. */
    uint16_t scrape_port; /* Zero if the application's metrics are not merged. */
    const char *scrape_path;
};

/* `was_asked` is for `lateen proxy sidecar`; PROXY_MODE=dedicated enables it too. The caller releases `probes`. */
struct error *sidecar_settings_read(bool was_asked, struct arena *arena, struct sidecar_settings *settings) MUST_USE;

struct error *sidecar_status_port(uint32_t *ret) MUST_USE;
/* A probe's httpGet, grpc or tcpSocket, or NULL. */
const json_t *sidecar_probe_action(const json_t *probe);
