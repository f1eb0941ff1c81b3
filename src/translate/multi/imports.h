/* What remote clusters contribute to the local translator.
 *
 * Each remote has a translator of its own, with `is_remote` set, which gives its workloads, its global services and its
 * gateways. The local one keeps those until it is told otherwise, so they outlast the remote's translator. */
#pragma once

#include "translate/translator.h"

/* Flushes `remote` into `local`. If `is_new`, this is its first flush, and replaces all that its cluster gave before.
 */
void imports_update(struct translator *local, struct translator *remote, bool is_new);
void imports_remove_cluster(struct translator *local, const char *cluster_id); /* Harmless if there is none. */
/* For a local translator that takes the place of another. */
void imports_copy(struct translator *fresh, const struct translator *old);

/* The same through JSON, for a command's translator: by cluster, its "network" and its "addresses" in base64. */
json_t *imports_save(const struct translator *local) ALLOCATES;
struct error *imports_load(struct translator *fresh, const json_t *saved) MUST_USE;

struct import_summary {
    const char *network; /* Borrowed until the translator next changes. */
    size_t workloads, services, gateways;
    bool is_reachable; /* Its network is the local one, or has a gateway. */
};
/* Fails if that cluster has not been read. */
bool imports_summarize(const struct translator *local, const char *cluster_id, struct import_summary *ret);

/* For the translator itself. */
void imports_touch_all(struct translator *translator);
void imports_done(struct translator *translator);
