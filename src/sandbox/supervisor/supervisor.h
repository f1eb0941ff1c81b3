/* The process that stands in for Kubernetes: it keeps pods, roles and service rules as the plan wants them, and
 * answers the requests of sandbox/channel.h. It must be alone in new PID, mount, network and UTS namespaces. */
#pragma once

#include "sandbox/plan/plan.h"

/* How long the roles get to exit when the sandbox ends. */
enum { SUPERVISOR_STOP_LIMIT_MS = 5000 };

/* The paths are absolute, and borrowed for the supervisor's life. */
struct sandbox_options {
    struct plan_options plan;
    const char *lateen; /* lateen-cni is beside it. */
    const char *proxy;
};

struct supervisor;

/* Takes `outer_proc`, a descriptor of the /proc whose process IDs are to be shown to users. */
struct error *supervisor_new(const struct sandbox_options *options, const char *directory, int outer_proc,
                             struct supervisor **ret) MUST_USE;
/* Returns after SIGTERM or SIGINT, once the roles have had their chance to exit. */
void supervisor_run(struct supervisor *supervisor);
void supervisor_free(struct supervisor *supervisor); /* Accepts NULL. */
