/* The resources that a translator has reported, and those that may have changed since. A resource is encoded only at a
 * flush, however often it was touched, and only a digest of the encoding is kept. */
#pragma once

#include "base/list.h"
#include "base/map.h"
#include "translate/translator.h"

struct resource;

enum { TRANSLATED_TYPE_COUNT = TRANSLATED_POLICY + 1 };

struct ledger {
    struct map by_name[TRANSLATED_TYPE_COUNT];
    struct list touched[TRANSLATED_TYPE_COUNT];
};

/* Appends the encoding, or fails if `source` gives no resource for now. */
typedef bool resource_encode_fn(const struct translator *translator, const void *source, struct buffer *out);

void ledger_init(struct ledger *ledger);
void ledger_done(struct ledger *ledger);

/* Makes `source` the origin of the resource, in place of any other, and touches it. The name is copied. */
struct resource *ledger_claim(struct ledger *ledger, enum translated_type type, const char *name,
                              resource_encode_fn *encode, const void *source);
/* Both accept NULL. A release is ignored if another source has claimed the resource since. */
void ledger_release(struct ledger *ledger, struct resource *resource, const void *source);
void ledger_touch(struct ledger *ledger, struct resource *resource);

void ledger_flush(struct ledger *ledger, const struct translator *translator, const struct translator_output *output);

const char *resource_name(const struct resource *resource);
