/* CNI network configurations, with and without the plugin's entry. No I/O. */
#pragma once

#include "base/json.h"
#include "base/text.h"

/* Gives a list of plugins, which has one member if the text is that of a single plugin. */
struct error *cni_config_parse(struct slice text, json_t **ret) MUST_USE;
bool cni_config_has_plugin(const json_t *config, const char *type);
/* Whether it has Lateen's plugin or Istio's. */
bool cni_config_has_mesh(const json_t *config);
/* Whether an agent wrote the whole of it, rather than an entry in another's file. */
bool cni_config_is_ours(const json_t *config);
/* Whether it has a plugin other than a mesh's, and so can give a pod its network. */
bool cni_config_makes_network(const json_t *config);

/* `run_dir` may be NULL. */
json_t *cni_entry_new(const char *type, const char *run_dir, const struct text_list *excluded_namespaces) ALLOCATES;
/* `primary` with `entry` last and no other of a mesh. `copy_of` names its file if the result goes to one of ours, and
 * is otherwise NULL. Fails for a version that the plugin does not speak. */
struct error *cni_config_with_entry(const json_t *primary, const json_t *entry, const char *copy_of, json_t **ret)
    MUST_USE;
/* `primary` with `entry` beside whatever it has of a mesh. Fails likewise. */
struct error *cni_config_with_hold(const json_t *primary, const json_t *entry, json_t **ret) MUST_USE;
json_t *cni_config_without_plugin(const json_t *config, const char *type) ALLOCATES;
/* The entry as a network of its own, for Multus. */
json_t *cni_config_standalone(const json_t *entry) ALLOCATES;
