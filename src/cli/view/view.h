/* The mesh as a command sees it: objects from one source, translated and indexed as the roles would. */
#pragma once

#include "cli/store_flags.h"
#include "kube/manifest.h"
#include "mesh/index.h"
#include "translate/explain.h"

/* The flags that every such command has. */
struct view_flags {
    struct text_list files;
    bool sandbox;
    struct store_choice cluster;
    const char *mesh_config_map;
    const char *output;
    const char *namespace; /* If set, a cluster's ignored objects are looked for only there. */
};

/* clang-format off */
#define VIEW_FLAGS(flags)                                                                                              \
    CLUSTER_FLAGS(&(flags)->cluster),                                                                                  \
    {"filename", 'f', "PATH", "Read only these manifests: a file, a directory or -", .list = &(flags)->files},         \
    {"sandbox", 0, NULL, "Read the running sandbox", .boolean = &(flags)->sandbox},                                    \
    {"mesh-config-map", 0, "NAMESPACE/NAME", "Default: istio-system/lateen-mesh, or istio-system/istio",               \
     .text = &(flags)->mesh_config_map},                                                                               \
    {"output", 'o', "FORMAT", "text or json", .text = &(flags)->output}
/* clang-format on */

/* Returns EXIT_OK, or else reports the misuse. */
int view_flags_check(const struct view_flags *flags, const struct usage *usage);
bool view_flags_want_json(const struct view_flags *flags);
void view_flags_done(struct view_flags *flags);
#define AUTO_VIEW_FLAGS __attribute__((cleanup(view_flags_done)))

/* Zeroed is empty. */
struct view {
    struct manifest_set manifests; /* Empty unless the source is files. */
    struct translator *translator;
    struct mesh_index *mesh;
    json_t *excluding_pods; /* See exclusions.h. */
};

/* Warnings go to stderr. */
struct error *view_load(struct view *view, const struct view_flags *flags, const struct translator_settings *settings)
    MUST_USE;
void view_done(struct view *view);
#define AUTO_VIEW __attribute__((cleanup(view_done)))
