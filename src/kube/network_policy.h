/* What NetworkPolicies say of a TCP connection, as Kubernetes defines them. Pure. */
#pragma once

#include "base/address.h"
#include "base/json.h"

enum network_direction { NETWORK_INGRESS, NETWORK_EGRESS };

struct network_end {
    const json_t *pod, *namespace; /* Both may be NULL. */
    struct ip_addr ip;
};

struct network_connection {
    struct network_end client, server;
    uint16_t port;
};

const char *network_direction_name(enum network_direction direction); /* "ingress" */
/* Whether a pod of the policy's namespace may have only the connections that this or another such policy admits. */
bool network_policy_isolates(const json_t *policy, enum network_direction direction, const json_t *pod);
bool network_policy_admits(const json_t *policy, enum network_direction direction,
                           const struct network_connection *connection);
/* Whether one of its rules does, whatever the peer. Named ports are those of `server`, which may be NULL. */
bool network_rule_admits_port(const json_t *rule, uint16_t port, const json_t *server);
