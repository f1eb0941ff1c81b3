/* The remote clusters that the Secrets of the system namespace name. */
#pragma once

#include "control/remote/remote.h"

struct remotes;

/* `on_changed` comes from the loop, when the local translator has changes to flush or the wait may be over. */
struct remotes *remotes_new(struct store *store, const struct remote_inputs *inputs) ALLOCATES;
void remotes_free(struct remotes *remotes); /* Accepts NULL. */

void remotes_set_config(struct remotes *remotes, struct mesh_config *config); /* Borrowed until the next. */
/* The new translator gets what the last one had from the remotes, and so that must still exist. */
void remotes_set_local(struct remotes *remotes, struct translator *local);
/* Whether start-up still waits for the Secrets, or for a cluster that has not been read. */
bool remotes_are_awaited(const struct remotes *remotes);

struct remote_reports VECTOR_BODY(struct remote_report);
/* Sorted by name, with the keys that are ignored. Accepts NULL. */
void remotes_report(const struct remotes *remotes, struct remote_reports *out);
