/* Workloads and services: what the mesh knows about addresses. Enum values are those on the wire.
 *
 * Each struct has two uses. A draft is filled in by hand, wherever its author likes, and may leave any string NULL.
 * A sealed one comes from *_seal or a decoder: it is immutable, no string in it is NULL, defaults are filled in, and
 * any thread may hold or release it. Only the encoders and *_seal accept drafts. */
#pragma once

#include "base/address.h"
#include "base/memory.h"
#include "base/spiffe.h"

#define MESH_DEFAULT_TRUST_DOMAIN "cluster.local"
#define MESH_DEFAULT_SERVICE_ACCOUNT "default"
#define MESH_DEFAULT_CLUSTER "Kubernetes"
/* Ends the name of a waypoint that is never to be found, so that connections are refused. */
#define MESH_MISSING_WAYPOINT_DOMAIN ".missing-waypoint.invalid"

enum { MESH_MAX_HOSTNAME_LEN = 255 };

enum app_protocol {
    APP_PROTOCOL_UNKNOWN,
    APP_PROTOCOL_HTTP11,
    APP_PROTOCOL_HTTP2,
    APP_PROTOCOL_GRPC,
    APP_PROTOCOL_TCP,
    APP_PROTOCOL_TLS,
};

struct port_mapping {
    uint16_t service_port;
    uint16_t target_port; /* In a service, 0 means that each endpoint supplies it. */
    enum app_protocol app_protocol : 8;
};

/* One host if the prefix has the full length. */
struct network_address {
    const char *network;
    struct ip_range range;
};

/* A waypoint or a network gateway: by host name if it has one, else by address. */
struct gateway {
    const char *namespace;
    const char *hostname;
    const char *network;
    struct ip_addr ip;
    uint16_t hbone_port;
};

/* A workload's place in a service. */
struct membership {
    const char *service_key; /* "<namespace>/<hostname>" */
    const struct port_mapping *ports;
    uint32_t port_count;
};

struct locality {
    const char *region;
    const char *zone;
    const char *subzone;
};

enum workload_type { WORKLOAD_DEPLOYMENT, WORKLOAD_CRONJOB, WORKLOAD_POD, WORKLOAD_JOB };

/* What becomes of a workload's connections to addresses that the mesh does not know. */
enum outbound_policy { OUTBOUND_ALLOW_ANY, OUTBOUND_AUDIT, OUTBOUND_REGISTRY_ONLY };

/* How a waypoint that does not speak HBONE itself wants its traffic. */
struct application_tunnel {
    bool present;
    bool proxy_protocol;
    uint16_t port; /* 0 keeps the port that was asked for. */
};

struct workload {
    const char *uid;
    const char *name;
    const char *namespace;
    const char *hostname; /* Resolved by DNS when no address fits. */
    const char *network;
    const char *trust_domain;
    const char *service_account;
    const char *node;
    const char *cluster_id;
    const char *canonical_name;
    const char *canonical_revision;
    const char *workload_name; /* Of the object that owns it. */
    struct locality locality;
    const struct gateway *waypoint;        /* Or NULL. For traffic to the workload's own address. */
    const struct gateway *network_gateway; /* Or NULL. The way in from other networks. */
    const struct ip_addr *addresses;
    const struct membership *services; /* Once sealed: sorted by key, and no key twice. */
    const char *const *policies;       /* Keys of the policies that select it. */
    uint32_t address_count;
    uint32_t service_count;
    uint32_t policy_count;
    uint32_t capacity; /* Its weight in balancing. Sealing makes it 1 unless has_capacity is set. */
    struct application_tunnel application_tunnel;
    enum workload_type type : 8;
    enum outbound_policy outbound : 2;
    bool has_capacity : 1;
    bool hbone : 1; /* It is in the mesh. */
    bool native_tunnel : 1;
    bool unhealthy : 1;
    bool host_network : 1;

    /* These are not part of the encoding. */
    const char *version;
    int64_t received_ms;
};

enum balancing_scope { SCOPE_REGION = 1, SCOPE_ZONE, SCOPE_SUBZONE, SCOPE_NODE, SCOPE_CLUSTER, SCOPE_NETWORK };
enum balancing_mode { BALANCING_STANDARD, BALANCING_STRICT, BALANCING_FAILOVER, BALANCING_PASSTHROUGH };

/* Zeroed is the default, which is not encoded. */
struct balancing {
    enum balancing_mode mode;
    bool allow_unhealthy;
    const enum balancing_scope *preferences;
    uint32_t preference_count;
};

enum ip_families { IP_FAMILIES_ANY, IP_FAMILIES_V4, IP_FAMILIES_V6, IP_FAMILIES_DUAL };

struct weighted_waypoint {
    struct gateway gateway;
    uint32_t weight;
};

struct service {
    const char *name;
    const char *namespace;
    const char *hostname;                    /* May start with "*.". */
    const struct network_address *addresses; /* None if it is headless. Sealing masks the ranges. */
    const struct port_mapping *ports;
    const char *const *subject_alt_names; /* More identities that its endpoints may present. */
    const struct gateway *waypoint;       /* Or NULL. */
    const struct weighted_waypoint *weighted_waypoints;
    uint32_t address_count;
    uint32_t port_count;
    uint32_t subject_alt_name_count;
    uint32_t weighted_waypoint_count;
    struct balancing balancing;
    enum ip_families ip_families;
    bool canonical; /* It wins among services that share a host name or an address. */
    bool ingress_use_waypoint;
    bool namespace_only;  /* Other namespaces do not see it. */
    bool client_affinity; /* The client's address picks the endpoint. */
    bool is_global;       /* Other clusters may use it, so an east-west gateway relays to it. */

    /* These are not part of the encoding. */
    const char *version;
    const char *key; /* "<namespace>/<hostname>"; sealing sets it. */
};

/* Each returns a deep copy with one reference. */
const struct workload *workload_seal(const struct workload *draft) ALLOCATES;
const struct service *service_seal(const struct service *draft) ALLOCATES;
/* A smaller copy, which shares what it can with the sealed `replica`. */
const struct workload *workload_seal_like(const struct workload *draft, const struct workload *replica) ALLOCATES;

/* All four accept NULL; a hold returns its argument. */
const struct workload *workload_hold(const struct workload *workload);
void workload_release(const struct workload *workload);
const struct service *service_hold(const struct service *service);
void service_release(const struct service *service);

DEFINE_AUTO(const struct workload *, workload_release)
DEFINE_AUTO(const struct service *, service_release)

struct spiffe_id workload_identity(const struct workload *workload); /* Borrows from the workload. */
bool workload_has_identity(const struct workload *workload, const struct spiffe_id *identity);
bool workload_has_address(const struct workload *workload, const struct ip_addr *ip);
const struct ip_addr *workload_address(const struct workload *workload, int family); /* The first, or NULL. */
/* NULL if the workload is no endpoint of that service. */
const struct membership *workload_membership(const struct workload *workload, const char *service_key);
bool workload_is_pod(const struct workload *workload);
/* Of another cluster on this network. Lateen's control plane gives its node as "<cluster>/<node>". */
bool workload_is_remote(const struct workload *workload);
const char *workload_type_name(enum workload_type type); /* In lower case: "deployment". */

/* NULL if the service has no such port. */
const struct port_mapping *service_port(const struct service *service, uint16_t port);
/* Where a port of the service leads on one endpoint, or 0 for nowhere. `membership` may be NULL. */
uint16_t service_target_port(const struct service *service, const struct membership *membership, uint16_t port);
/* Whether any port of the service leads to this one. */
bool service_targets_port(const struct service *service, const struct membership *membership, uint16_t port);
/* As one host, not within a range. */
bool service_has_address(const struct service *service, const char *network, const struct ip_addr *ip);
/* Rather than of a ServiceEntry, as far as its name tells. */
bool service_is_of_kubernetes(const struct service *service);
bool service_allows_family(const struct service *service, int family);
bool service_admits_health(const struct service *service, const struct workload *endpoint);
bool service_is_visible(const struct service *service, const char *client_namespace);

static inline bool network_address_is_host(const struct network_address *address)
{
    return address->range.prefix_len == address->range.addr.len * 8;
}

static inline bool balancing_is_default(const struct balancing *balancing)
{
    return balancing->mode == BALANCING_STANDARD && !balancing->allow_unhealthy && balancing->preference_count == 0;
}

static inline bool locality_is_empty(const struct locality *sealed)
{
    return !*sealed->region && !*sealed->zone && !*sealed->subzone;
}
