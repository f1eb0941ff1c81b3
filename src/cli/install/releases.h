/* Which Helm releases an install needs, and with which values. Pure. Releases are as in helm.h.
 *
 * The main release has the agent and the proxy, the CRDs, and the first revision of the control plane. Each further
 * revision is a release with only that part. */
#pragma once

#include "base/json.h"

const char *release_revision(const json_t *release);
/* `part` is "control", "agent" or "proxy". */
bool release_has(const json_t *release, const char *part);
bool release_has_node_parts(const json_t *release); /* The agent or the proxy. */
bool release_has_gateway(const json_t *release);
char *release_control_name(const json_t *release) ALLOCATES; /* Of its Deployment, and of its Lease. */
/* Both give NULL if there is none. */
json_t *releases_find_main(const json_t *releases);
json_t *releases_find(const json_t *releases, const char *revision);
/* Whether node proxies or a gateway depend on that revision's control plane. */
bool releases_have_proxies_on(const json_t *releases, const char *revision);

struct install_wish {
    const json_t *values;    /* Laid over those that the release has. */
    const json_t *fallbacks; /* For what neither gives. */
    bool activates;
    bool resets_values;
};

/* Gives the releases to apply, each once the one before is ready. The revision is that of the values, or else the
 * active one. */
json_t *releases_plan_install(const json_t *releases, const struct install_wish *wish) ALLOCATES;
json_t *release_without_control(const json_t *release) ALLOCATES;
