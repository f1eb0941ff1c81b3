/* The resources that a translator has reported, and those that may have changed since. A resource is encoded only at a
 * flush, however often it was touched, and only a digest of the encoding is kept. */
#pragma once

#include "base/list.h"
#include "translate/translator.h"

struct ledger;
struct resource;

/* Appends the encoding, or fails if `source` gives no resource for now. */
typedef bool resource_encode_fn(const struct translator *translator, const void *source, struct buffer *out);

struct ledger *ledger_new(void) ALLOCATES;
void ledger_free(struct ledger *ledger);

/* Makes `source` the origin of the resource, in place of any other, and touches it. The name is copied. */
struct resource *ledger_claim(struct ledger *ledger, enum translated_type type, const char *name,
                              resource_encode_fn *encode, const void *source);
/* Both accept NULL. A release is ignored if another source has claimed the resource since. */
void resource_release(struct resource *resource, const void *source);
void resource_touch(struct resource *resource);

/* For a resource that several records may give: its source is its name, and it lasts while any has a share. */
struct resource *ledger_share(struct ledger *ledger, enum translated_type type, const char *name,
                              resource_encode_fn *encode);
void resource_unshare(struct resource *resource);

void ledger_flush(struct ledger *ledger, const struct translator *translator, const struct translator_output *output);

/* NULL unless there is such a resource, and it is `encode` that gives it. */
const void *ledger_source(const struct ledger *ledger, enum translated_type type, const char *name,
                          resource_encode_fn *encode);
const char *resource_name(const struct resource *resource);

/* Something that is worked out from the records, and is to be worked out again when they change. */
struct derivation {
    struct list link;   /* In `stale`, while it is. */
    struct list *stale; /* Its owner's list of work. */
    struct dependency *dependencies;
};

void derivation_init(struct derivation *derivation, struct list *stale);
void derivation_touch(struct derivation *derivation);
/* Takes it off its list, and forgets what it depended on. */
void ledger_forget(struct ledger *ledger, struct derivation *derivation);
/* The same, and the next two calls are then on its behalf, until ledger_end. A flush does this for each resource. */
void ledger_begin(struct ledger *ledger, struct derivation *derivation);
void ledger_end(struct ledger *ledger);

/* Has it touched at the next ledger_notify of this topic. Does nothing outside a derivation. */
void ledger_depend(struct ledger *ledger, const char *topic);
/* Gives it a share in a policy, which is reported before it. Returns the ledger's copy of the name. */
const char *ledger_require_policy(struct ledger *ledger, const char *name, resource_encode_fn *encode);
void ledger_notify(struct ledger *ledger, const char *topic);
