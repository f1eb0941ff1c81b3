/* The -f flag of every command that takes one. */
#pragma once

#include "kube/manifest.h"

/* As manifest_set_load, with a warning for each of Istio's objects that Lateen would not act on. */
struct error *command_load_manifests(struct manifest_set *manifests, const struct text_list *paths) MUST_USE;
