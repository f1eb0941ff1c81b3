/* Runs Helm on Lateen's releases in one namespace. Helm's own errors are passed on as they are. */
#pragma once

#include "kube/store.h"

/* Set the first two, and zero the rest. */
struct helm {
    const struct store_choice *cluster;
    const char *namespace;
    char *chart; /* Once it has been unpacked. */
};
void helm_done(struct helm *helm);
#define AUTO_HELM __attribute__((cleanup(helm_done)))

/* A release is {"name", "app_version", "values"}, with only the values that were given, and the image. */
struct error *helm_list(struct helm *helm, json_t **ret_releases) MUST_USE;
/* Appends the manifests. EINVAL means that the chart refuses the values. */
struct error *helm_render(struct helm *helm, const json_t *release, struct buffer *out) MUST_USE;
/* Installs or upgrades it, with exactly its values, and does not wait for its pods. */
struct error *helm_apply(struct helm *helm, const json_t *release) MUST_USE;
enum helm_hooks { HELM_RUN_HOOKS, HELM_SKIP_HOOKS };
struct error *helm_uninstall(struct helm *helm, const json_t *release, enum helm_hooks hooks, int64_t limit_ms)
    MUST_USE;
