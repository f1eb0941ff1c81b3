/* Kubernetes Services, and the places of workloads in them. */
#pragma once

#include "translate/workload.h"

extern const struct reader_of_kind service_reader;

struct memberships VECTOR_BODY(struct membership);

/* The lists of ports go into `arena`. */
void services_of_workload(const struct workload_record *workload, struct arena *arena, struct memberships *out);
void services_touch(struct translator *translator, const struct scope *scope);
