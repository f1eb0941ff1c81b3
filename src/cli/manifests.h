/* The -f flag of every command that takes one. */
#pragma once

#include "kube/manifest.h"

/* As manifest_set_load, with a warning for each of Istio's objects that Lateen would not act on, unless the
 * set is forgiving. Input with no
 * object at all is refused, as by kubectl: it is what a failed export leaves. */
struct error *command_load_manifests(struct manifest_set *manifests, const struct text_list *paths) MUST_USE;
/* Whether it is one of those. */
bool manifest_is_ignored(const struct skipped_manifest *skipped);
