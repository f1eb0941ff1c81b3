/* Network gateways: the ways into other networks. Each address of one gives a workload. */
#pragma once

#include "mesh/model.h"
#include "translate/cluster.h"

struct network_gateway {
    struct group_member on_network, with_uid;
    struct resource *resource;
    const char *cluster_id;
    const char *name; /* Of the Gateway. */
    const char *service_account;
    const char *address_text;
    struct gateway address; /* The port is 0 for one that a remote cluster told of. */
};

struct network_gateways {
    struct network_gateway *items;
    uint32_t count;
};

/* Those that a Gateway stands for, which is mostly none. They live in `arena`. A remote cluster's translator finds its
 * east-west gateways, and the local one those that are declared by the class istio-remote. */
struct network_gateways network_gateways_read(const struct translator *translator, struct arena *arena,
                                              const json_t *object);
/* From the workload that a remote cluster's translator gave, which it borrows from. */
struct network_gateways network_gateways_import(struct arena *arena, const struct workload *workload);
void network_gateways_enter(struct translator *translator, struct network_gateways gateways);
void network_gateways_leave(struct translator *translator, struct network_gateways gateways);

/* Both are consulted, and may give NULL. The second is for a workload that is sent by itself. */
const struct network_gateway *network_first_gateway(const struct translator *translator, const char *network);
const struct gateway *network_declared_gateway(const struct translator *translator, const char *network);
