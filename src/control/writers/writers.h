/* Stands for election among the replicas, and runs the writers while this one leads. */
#pragma once

#include "control/writers/writer.h"

struct writers;

typedef void writers_leading_fn(void *context, bool is_leading);

/* The election starts with the first update, since a leader must be able to work. */
struct writers *writers_new(struct event_base *loop, struct store *store, const struct control_settings *settings,
                            writers_leading_fn *on_leading, void *context) ALLOCATES;
void writers_free(struct writers *writers); /* Accepts NULL. */

/* `translator` is borrowed until the next update, and `roots_pem` is copied. */
void writers_update(struct writers *writers, struct translator *translator, const char *roots_pem);
void writers_mesh_changed(struct writers *writers); /* Within the same translator. */
/* Stops for good, and lets another replica take over at once. `done` comes within a few seconds, or from this call. */
void writers_resign(struct writers *writers, void (*done)(void *context), void *context);

bool writers_are_leading(const struct writers *writers);
struct write_counters writers_counters(const struct writers *writers);
/* Appends the counts of what has no effect, which are zero unless this replica leads. */
void writers_write_report_metrics(const struct writers *writers, struct buffer *out);
