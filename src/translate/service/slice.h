/* EndpointSlices. An endpoint that is a pod makes that pod a member of the Service; any other is a workload. */
#pragma once

#include "translate/service/service.h"

extern const struct reader_of_kind slice_reader;

/* Adds the Services that list a pod in a slice but do not select it. */
void slices_of_pod(const struct translator *translator, const struct workload_record *pod, const char *name,
                   const char *uid, struct workload_draft *draft);
