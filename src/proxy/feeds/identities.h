/* Keeps a valid certificate for each identity that a pod on this node has, and for no other. */
#pragma once

#include "base/json.h"
#include "base/list.h"
#include "hbone/credentials.h"
#include "proxy/feeds/channel.h"

struct identities;
struct identity;

/* One user of an identity, embedded in whatever uses it. It starts zeroed but for `on_change`. */
struct identity_claim {
    /* Gives credentials, which are borrowed, or else the reason that there are none. Must not claim or release. */
    void (*on_change)(struct identity_claim *claim, struct hbone_credentials *credentials, const char *problem);
    struct identity *identity;
    struct list link;
};

/* `ca` must outlive the result. With `are_own`, the proxy asks as itself, and not in a pod's name. */
struct identities *identities_new(struct event_base *loop, const struct channel_settings *ca, int64_t life_ms,
                                  bool are_own) ALLOCATES;
void identities_free(struct identities *identities); /* Accepts NULL. Every claim must have been released. */

/* Replaces whichever identity `claim` had. If the outcome is known already, on_change runs before this returns. */
void identities_claim(struct identities *identities, const char *uri, struct identity_claim *claim);
/* An identity's key goes with its last claim. Harmless if nothing is claimed. */
void identity_claim_release(struct identity_claim *claim);
/* There is reason to think that the CA is back: those that are waiting after a failure try at once. */
void identities_retry_now(struct identities *identities);

json_t *identities_to_json(const struct identities *identities) ALLOCATES; /* As in config_dump. */
void identities_write_metrics(const struct identities *identities, struct buffer *out);
