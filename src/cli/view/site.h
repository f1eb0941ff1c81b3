/* Where a command finds the mesh: in files, in the sandbox, or on a cluster. */
#pragma once

#include "cli/names.h"
#include "cli/store_flags.h"
#include "cli/view/cluster.h"
#include "kube/manifest.h"

/* The flags that such commands share. */
struct site_flags {
    struct text_list files;
    bool sandbox;
    struct store_choice cluster;
    const char *system_namespace;
    const char *mesh_config_map;
    const char *output;
    const char *namespace; /* If set, a cluster's ignored objects are looked for only there. */
    bool takes_paths;      /* Each operand is one more of `files`. */
    bool is_for_analysis;  /* What is invalid or ignored is left for the command to report. */
};

/* clang-format off */
#define SYSTEM_NAMESPACE_FLAG(target)                                                                                  \
    {"system-namespace", 'i', "NAME", "Where Lateen runs (default " DEFAULT_SYSTEM_NAMESPACE ")", .text = (target)}

#define LIVE_SITE_FLAGS(flags)                                                                                         \
    CLUSTER_FLAGS(&(flags)->cluster),                                                                                  \
    SYSTEM_NAMESPACE_FLAG(&(flags)->system_namespace),                                                                 \
    {"sandbox", 0, NULL, "Read the running sandbox", .boolean = &(flags)->sandbox}

#define SITE_FLAGS(flags)                                                                                              \
    LIVE_SITE_FLAGS(flags),                                                                                            \
    {"filename", 'f', "PATH", "Read only these manifests: a file, a directory or -", .list = &(flags)->files},         \
    {"mesh-config-map", 0, "NAMESPACE/NAME", "The mesh configuration (default: that of the active revision)",          \
     .text = &(flags)->mesh_config_map}
/* clang-format on */

/* As command_parse, and refuses what cannot go together. `system_namespace` ends up set, and `namespace` never "". */
bool site_command_parse(const struct usage *usage, int argc, char **argv, struct site_flags *flags,
                        struct arguments *arguments);
bool site_flags_want_json(const struct site_flags *flags);
void site_flags_done(struct site_flags *flags);
#define AUTO_SITE_FLAGS __attribute__((cleanup(site_flags_done)))

/* Zeroed is closed. Once it is open, one of the first three is set. */
struct site {
    json_t *planned; /* What the files would come to in a cluster, by object_ref_key. */
    struct directory *directory;
    struct cluster *cluster;
    struct manifest_set manifests;
    const char *system_namespace;
};

struct error *site_open(struct site *site, const struct site_flags *flags) MUST_USE;
void site_done(struct site *site);
#define AUTO_SITE __attribute__((cleanup(site_done)))

struct error *site_list(const struct site *site, const struct store_query *query, cluster_visit_fn *visit,
                        void *context) MUST_USE;
/* The same into a new array. */
struct error *site_collect(const struct site *site, const struct store_query *query, json_t **ret) MUST_USE;
