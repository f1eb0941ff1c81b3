/* Pods, as workloads and for the CA. */
#pragma once

#include "translate/workload/workload.h"

extern const struct reader_of_kind pod_reader;

const struct workload_record *pod_workload(const struct translator *translator, const char *namespace,
                                           const char *name);
void pods_touch_on_node(struct translator *translator, const char *node);
/* The name of what the user deployed, guessed from the pod alone. */
struct slice pod_workload_name(const json_t *object);
