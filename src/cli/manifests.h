/* The -f flag of every command that takes manifests. */
#pragma once

#include "kube/manifest.h"

/* clang-format off */
#define FILENAME_FLAG(paths)                                                                                           \
    {"filename", 'f', "PATH", "A manifest, a directory of them, or - for standard input; repeatable", .list = (paths)}
/* clang-format on */

/* Whether it is of a kind of Istio's that Lateen would not act on. */
bool manifest_is_ignored(const struct skipped_manifest *skipped);
/* As manifest_set_load, with a warning for each of those, unless the set is forgiving. Input with no object at all is
 * refused, as by kubectl: it is what a failed export leaves. */
struct error *command_load_manifests(struct manifest_set *manifests, const struct text_list *paths) MUST_USE;
