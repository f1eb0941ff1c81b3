/* What all workloads have in common, whichever kind of object they come from. */
#pragma once

#include "mesh/model.h"
#include "translate/cluster.h"

struct named_port {
    const char *name;
    uint16_t number;
};

uint16_t named_port_find(const struct named_port *ports, uint32_t count, const char *name); /* Or 0. */

/* A record that gives a workload embeds one of these. */
struct workload_record {
    struct selectable selectable;
    const struct scope *scope;
    const struct named_port *ports;
    uint32_t port_count;
    bool captured; /* The node agent says so. */
};

/* Completes `draft` with what follows from the workload's labels and from the mesh: its canonical name, its tunnel,
 * further services, and its policies. Then encodes it. */
void workload_record_encode(const struct translator *translator, const struct workload_record *workload,
                            struct workload draft, struct buffer *out);
