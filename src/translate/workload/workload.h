/* What pods, WorkloadEntries and the endpoints of ServiceEntries have in common. */
#pragma once

#include "mesh/model.h"
#include "translate/cluster.h"
#include "translate/workload/named_ports.h"

struct waypoint_wish;

struct policy_keys VECTOR_BODY(const char *);

/* A workload on its way to being encoded. */
struct workload_draft {
    struct workload workload;
    VECTOR(struct membership) services;
    struct policy_keys policies;
    struct arena arena;
};

/* A record that gives a workload embeds one of these. */
struct workload_record {
    struct selectable selectable;
    const struct scope *scope;
    /* Starts the draft with what only its kind knows; the rest follows from the labels and the mesh. Fails if there is
     * no workload for now. */
    bool (*describe)(const struct translator *translator, const struct workload_record *record,
                     struct workload_draft *draft);
    const struct waypoint_wish *waypoint;
    const struct named_port *ports;
    uint32_t port_count;
    enum kind kind : 8;
    bool captured; /* The node agent says so. */
};

void workload_record_claim(struct translator *translator, struct workload_record *record, const char *uid);
/* Also takes its labels out of the index. */
void workload_record_release(struct scope *scope, struct workload_record *record);
const struct workload_record *workload_record_find(const struct translator *translator, const char *uid); /* Or NULL. */
/* Of its waypoint and its services. `name` is that of its object. */
void workload_record_notices(const struct translator *translator, const struct workload_record *record,
                             const char *name, notice_fn *visit, void *context);
