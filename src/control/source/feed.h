/* One reading of the cluster, under one mesh configuration: watches that keep a translator up to date.
 *
 * Objects that discoverySelectors hide are not kept. So when a namespace that has objects comes into view or leaves it,
 * the feed becomes stale: it goes on as before, and its owner replaces it. A feed has a store to itself, so that one
 * that is still listing holds up no other. */
#pragma once

#include "base/clock.h"
#include "control/settings.h"

/* Listing everything is costly for the API server, however often labels change. */
enum { FEED_PAUSE_BETWEEN_READINGS_MS = SECONDS(1) };

struct feed;

struct feed_counters {
    uint64_t object_changes, invalid_objects;
};

struct feed_options {
    const struct control_settings *settings;
    struct mesh_config *config;
    struct feed_counters *counters;
    /* As store_on_settled: the first call means that everything has been read. Must not free the feed. */
    void (*on_settled)(void *context, struct feed *feed);
    void *context;
    void (*on_failed)(void *context, struct feed *feed, const struct error *error); /* NULL leaves it to the log. */
};

struct error *feed_open(struct event_base *loop, const struct feed_options *options, struct feed **ret) MUST_USE;
/* Takes the store. The translator is one for translate/multi/imports.h. */
struct feed *feed_open_remote(struct store *store, const char *cluster_id, const struct feed_options *options)
    ALLOCATES;
void feed_free(struct feed *feed); /* Accepts NULL. */

struct translator *feed_translator(const struct feed *feed);
const struct store *feed_store(const struct feed *feed);
uint64_t feed_revision(const struct feed *feed);
bool feed_is_stale(const struct feed *feed);
