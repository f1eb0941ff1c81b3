/* Istio's MeshConfig: the one place where it is read. Pure. A config never changes; the control plane answers a
 * different one with a new translator. Its reference count takes no lock. */
#pragma once

#include "base/json.h"
#include "base/text.h"
#include "mesh/model.h"

#define MESH_CONFIG_KEY "mesh"

struct mesh_config {
    /* These are "" or NULL for what the text leaves out. */
    const char *trust_domain;
    const char *root_namespace;
    const json_t *discovery_selectors;
    const json_t *entry_visibility;
    const json_t *service_scopes;
    enum outbound_policy outbound;
    bool strict_policy;

    json_t *fields;           /* Those that Lateen acts on, under their camel-case names. */
    struct text_list ignored; /* The names of the others, sorted. */
    unsigned references;
};

/* Reads YAML or JSON; empty text sets nothing. An error is an EINVAL that names the line or the field. */
struct error *mesh_config_parse(struct slice text, struct mesh_config **ret) MUST_USE;
/* The same for a ConfigMap, which may be NULL. */
struct error *mesh_config_read(const json_t *config_map, struct mesh_config **ret) MUST_USE;

struct mesh_config *mesh_config_hold(struct mesh_config *config);
void mesh_config_release(struct mesh_config *config); /* Accepts NULL. */
DEFINE_AUTO(struct mesh_config *, mesh_config_release)

/* Ignored fields make no difference. */
bool mesh_config_equal(const struct mesh_config *a, const struct mesh_config *b);
/* Whether discoverySelectors let a namespace with these labels, which may be NULL, into the mesh. */
bool mesh_config_selects(const struct mesh_config *config, const json_t *labels);

enum { MAX_SERVICE_SCOPES = 64 }; /* A Service remembers those that select it in one word. */
/* A bit for each GLOBAL entry of serviceScopeConfigs whose "namespaceSelector" or "servicesSelector" matches. */
uint64_t mesh_config_global_scopes(const struct mesh_config *config, const char *selector, const json_t *labels);

enum visibility { VISIBLE_EVERYWHERE, VISIBLE_IN_NAMESPACE, VISIBLE_NOWHERE };
/* Of the ServiceEntries in a namespace with these labels. */
enum visibility mesh_config_visibility(const struct mesh_config *config, const json_t *labels);
