/* What the injector and the node agree on about a pod that has a sidecar: its names, and which traffic is captured.
 * Pure. */
#pragma once

#include "base/address.h"
#include "base/json.h"

#include <net/if.h>

#define SIDECAR_CONTAINER "istio-proxy"
#define SIDECAR_INIT_CONTAINER "istio-init"
#define SIDECAR_VALIDATION_CONTAINER "istio-validation"
#define SIDECAR_STATUS_ANNOTATION "sidecar.istio.io/status"
#define SIDECAR_INJECT_KEY "sidecar.istio.io/inject" /* A label, or else an annotation. */

enum {
    SIDECAR_DEFAULT_ID = 1337, /* The proxy's user and group. */
    SIDECAR_DEFAULT_STATUS_PORT = 15020,
    SIDECAR_READINESS_PORT = 15021,
    SIDECAR_EXIT_UNCAPTURED = 126, /* The validation container's exit code when it finds no rules. */
    MAX_CAPTURE_ITEMS = 128,       /* In each list. */
};

enum interception { INTERCEPTION_REDIRECT, INTERCEPTION_TPROXY, INTERCEPTION_NONE };

struct capture_numbers {
    bool all;
    size_t count;
    uint32_t items[MAX_CAPTURE_ITEMS];
};

struct capture_ranges {
    bool all;
    size_t count;
    struct ip_range items[MAX_CAPTURE_ITEMS];
};

struct capture_interfaces {
    size_t count;
    char items[MAX_CAPTURE_ITEMS][IFNAMSIZ];
};

struct sidecar_capture {
    enum interception mode;
    uint32_t uid, gid;
    uint32_t status_port; /* 0 for none. */
    bool dns, drops_invalid;
    struct capture_numbers inbound_ports, excluded_inbound_ports, outbound_ports, excluded_outbound_ports;
    struct capture_numbers groups, excluded_groups;
    struct capture_ranges ranges, excluded_ranges; /* Outbound. */
    struct capture_interfaces virtual_interfaces, excluded_interfaces;
};

/* Among init containers and others. Borrowed; NULL if there is none. */
const json_t *pod_container(const json_t *pod, const char *name);

/* Whether the pod has Lateen's sidecar, which gets its configuration or certificates from an address with this start.
 */
bool sidecar_depends_on(const json_t *pod, const char *address_prefix);

/* Whether the pod counts on its node for its sidecar's rules. */
bool sidecar_needs_node_capture(const json_t *pod);

/* All that the pod says about capture, from its annotations and its proxy's container, as a map from name to text. */
json_t *sidecar_capture_settings(const json_t *pod) ALLOCATES;
/* Reads such a map. The error names the annotation or the variable. */
struct error *sidecar_capture_read(const json_t *settings, struct sidecar_capture *ret) MUST_USE;
