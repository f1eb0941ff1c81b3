/* A DNS server inside each pod. It answers the mesh's names, and relays everything else, unchanged, to the server that
 * the pod addressed. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "mesh/index.h"

#include <event2/event.h>

struct dns_proxy;
struct dns_server;

/* Whatever this points to must outlive the proxy. */
struct dns_proxy_options {
    const struct mesh_index *mesh;
    const char *cluster_domain;
    const char *preferred_namespace; /* May be NULL. */
    const char *network;
    uint32_t packet_mark;
    bool only_relays; /* The capture rules may bring queries whether or not the mesh's names are wanted. */
    bool ipv6;
};

struct dns_proxy *dns_proxy_new(struct event_base *loop, const struct dns_proxy_options *options) ALLOCATES;
void dns_proxy_free(struct dns_proxy *proxy); /* Accepts NULL. Its servers must be freed first. */
/* Leaves new queries to another process that listens in the same pods. Those that have arrived are still answered. */
void dns_proxy_drain(struct dns_proxy *proxy);
size_t dns_proxy_count_unanswered(const struct dns_proxy *proxy);
void dns_proxy_write_metrics(const struct dns_proxy *proxy, struct buffer *out);

/* Returns once it listens. `netns_fd` is borrowed for the server's life. */
struct error *dns_server_new(struct dns_proxy *proxy, int netns_fd, const char *namespace, struct dns_server **ret)
    MUST_USE;
void dns_server_free(struct dns_server *server); /* Accepts NULL. */
/* Until the pod's record is known, names are looked up for its namespace and the proxy's network. */
void dns_server_set_workload(struct dns_server *server, const struct workload *workload);
