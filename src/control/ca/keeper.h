/* Keeps the CA: loads it from its Secret or creates it there, renews it, publishes its roots in a ConfigMap, and keeps
 * the control plane's own serving certificate fresh. */
#pragma once

#include "control/ca/authority.h"
#include "control/settings.h"
#include "kube/store.h"
#include "net/tls.h"

struct keeper;

struct keeper_events {
    /* Comes first once the roots are published, and again for each new serving certificate. `tls` is borrowed. */
    void (*on_serving_context)(void *context, SSL_CTX *tls);
    /* There is no CA to start with. The callback takes `error`. Later faults are logged, and the last good CA stays. */
    void (*on_unusable)(void *context, struct error *error);
    void *context;
};

struct keeper *keeper_new(struct event_base *loop, struct store *store, const struct control_settings *settings,
                          const struct keeper_events *events) ALLOCATES;
void keeper_free(struct keeper *keeper); /* Accepts NULL. */

/* NULL before there is one. Borrowed until the loop next runs. */
const struct authority *keeper_authority(const struct keeper *keeper);
