/* Keeps the CA: follows the Secret that a user has plugged in, or else its own, which it creates and renews. Also keeps
 * the control plane's serving certificate fresh. Every replica does this; of two that write, one wins. */
#pragma once

#include "control/ca/authority.h"
#include "control/settings.h"
#include "net/tls/context.h"

struct keeper;

struct keeper_events {
    /* Comes once there is a CA, after each change to it, and for each new serving certificate. `tls` is borrowed. */
    void (*on_serving_context)(void *context, SSL_CTX *tls);
    /* There is no CA to start with. The callback takes `error`. Later faults are logged, and the last good CA stays. */
    void (*on_unusable)(void *context, struct error *error);
    void *context;
};

/* `trust_domain` names a root that has to be made. */
struct keeper *keeper_new(struct event_base *loop, struct store *store, const struct control_settings *settings,
                          const char *trust_domain, const struct keeper_events *events) ALLOCATES;
void keeper_free(struct keeper *keeper); /* Accepts NULL. */

/* Both accept NULL. The authority is NULL before there is one, and is borrowed until the loop next runs. */
const struct authority *keeper_authority(const struct keeper *keeper);
/* Whether the Secrets hold something other than the CA in use. */
bool keeper_is_refusing(const struct keeper *keeper);
