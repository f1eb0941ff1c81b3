/* Decides one ADD. A pod may start once it is enrolled, or has its sidecar's rules, or once the store itself, and not
 * the cache, has said that it is not for the mesh. Every other outcome is a refusal, which the runtime retries. */
#pragma once

#include "agent/pods/reconciler.h"
#include "kube/kind.h"

struct admission;

/* All of it is borrowed for the admission's life. */
struct admission_request {
    struct reconciler *reconciler;
    const char *node_name;
    struct object_ref pod;
    const json_t *fields; /* As in base/plugin_protocol.h. */
    /* Must free the admission. Takes `error`, which is NULL if the pod may start. */
    void (*decided)(void *context, struct error *error);
    void *context;
};

/* Does nothing before the first review. */
struct admission *admission_new(const struct admission_request *request) ALLOCATES;
void admission_free(struct admission *admission); /* Accepts NULL. */

/* Call first, and then after pods have advanced. The decision may come from inside it, or later from the loop. */
void admission_review(struct admission *admission);
/* Completes "waiting for". */
const char *admission_describe_wait(const struct admission *admission);
