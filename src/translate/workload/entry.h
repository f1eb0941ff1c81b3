/* WorkloadEntry, and the endpoints of a ServiceEntry, which have the same fields. */
#pragma once

#include "translate/service/service.h"

extern const struct reader_of_kind workload_entry_reader;

struct entry_workload {
    struct workload_record workload;
    const struct record *owner;
    const char *uid_suffix; /* Tells a ServiceEntry's endpoints apart. */
    const char *workload_name;
    struct ip_addr ip;
    const char *hostname;
    const char *network; /* Empty for the local one. */
    const char *service_account;
    struct locality locality;
    uint32_t weight;
    const struct service_host *hosts; /* Of its ServiceEntry: those that it serves. */
    uint32_t host_count;
};

/* `labels` are those that selectors see. */
void entry_workload_init(struct entry_workload *entry, const struct record *owner, struct scope *scope,
                         const json_t *object, const json_t *labels);
/* `spec` is valid, and `labels` are those that name its waypoint. */
void entry_workload_read(struct entry_workload *entry, struct arena *arena, const json_t *spec, const json_t *labels);
void entry_workload_claim(struct translator *translator, struct entry_workload *entry);
void entry_workload_notices(const struct translator *translator, const struct entry_workload *entry, notice_fn *visit,
                            void *context);

/* If it is not, the record gets a notice. */
bool entry_address_is_usable(struct record *record, const char *address, const char *field);
