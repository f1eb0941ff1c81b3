/* What the proxy is told at start: ztunnel's environment variables, with flags laid over the common ones. */
#pragma once

#include "base/arena.h"
#include "base/log.h"
#include "proxy/feeds/channel.h"
#include "proxy/handover/handover.h"
#include "proxy/settings/sidecar.h"

/* NULL or zero where the flag was not given. */
struct proxy_flags {
    const char *xds_address;
    const char *ca_address;
    const char *root_ca;
    const char *token_file;
    const char *node;
    const char *agent_socket;
    const char *admin_address;
    const char *metrics_address;
    const char *readiness_address;
    const char *log_level;
    const char *log_format;
    uint32_t workers;
    bool is_sidecar, is_gateway;
};

struct dns_settings {
    bool enabled;
    const char *cluster_domain;
    const char *preferred_namespace; /* May be NULL. */
};

/* Borrows from the flags and the environment. */
struct proxy_settings {
    struct datapath_settings path;
    struct dns_settings dns;
    struct sidecar_settings sidecar;
    struct channel_settings xds;
    struct channel_settings ca;
    bool xds_on_demand;
    const char *revocations_file; /* May be NULL. */
    const char *own_namespace;
    const char *node_id;
    struct buffer node_metadata; /* A google.protobuf.Struct. */
    const char *istio_version;
    int64_t certificate_life_ms;
    int64_t drain_ms;
    const char *agent_socket;
    const char *handover_socket;
    enum handover_mode handover_mode;
    const char *admin_address;
    const char *metrics_address;
    const char *readiness_address;
    struct arena arena;
};

/* `settings` starts zeroed, and needs proxy_settings_done even after a failure. */
struct error *proxy_settings_read(const struct proxy_flags *flags, struct proxy_settings *settings) MUST_USE;
void proxy_settings_done(struct proxy_settings *settings);
#define AUTO_PROXY_SETTINGS __attribute__((cleanup(proxy_settings_done)))
