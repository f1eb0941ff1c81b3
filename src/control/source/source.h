/* The mesh as it now stands. Follows the mesh configuration, and reads the cluster afresh when that or the set of
 * discovered namespaces changes. The old reading stays live until the new one is complete. */
#pragma once

#include "control/source/feed.h"

struct remotes;
struct source;

/* The translator has changes to flush. If `is_new`, it takes the place of the last one, which is freed afterwards. */
typedef void source_changed_fn(void *context, struct translator *translator, bool is_new);

/* Takes over the store's store_on_settled. */
struct source *source_new(struct event_base *loop, struct store *store, const struct control_settings *settings,
                          source_changed_fn *on_changed, void *context) ALLOCATES;
void source_free(struct source *source); /* Accepts NULL. */

struct source_state {
    struct translator *translator;    /* NULL until everything has been read. */
    const struct mesh_config *config; /* The last good one, or NULL. */
    const char *config_refusal;       /* Why the stored one is not in use, or NULL. */
    uint64_t revision;                /* Every write to the store up to here has been reported. */
    uint64_t readings;
    const struct remotes *remotes; /* NULL unless remote clusters are read. */
    bool awaits_remotes;           /* All else has been read. */
    struct feed_counters counters;
};

/* Borrowed until the loop next runs. */
struct source_state source_state(const struct source *source);
/* Of the stores that it has opened itself. */
struct store_health source_store_health(const struct source *source);
