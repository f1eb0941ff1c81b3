/* Keeps the CA's roots in each configuration that sends the API server to this control plane: the validator's, and
 * those of the injector and its tags. */
#pragma once

#include "control/settings.h"

struct bundles;

struct bundles *bundles_new(struct event_base *loop, struct store *store, const struct control_settings *settings)
    ALLOCATES;
void bundles_free(struct bundles *bundles); /* Accepts NULL. */

void bundles_set_roots(struct bundles *bundles, const char *roots_pem);
/* Any replica fills in an empty caBundle, but only the leader changes one: replicas can differ for a moment. */
void bundles_set_leading(struct bundles *bundles, bool is_leading);
/* Whether the configurations have been read, and have no empty caBundle. One that does not exist has none. */
bool bundles_are_filled(const struct bundles *bundles);
