/* Finds Address resources in the ways that on-demand subscribers ask for them. No I/O. */
#pragma once

#include "base/vector.h"
#include "control/xds/catalog.h"

enum key_kind {
    KEY_ALIAS,   /* "<network>/<ip>", with "/<length>" for a range. */
    KEY_NODE,    /* Where a workload runs. */
    KEY_RANGE,   /* Always "": it is a service with a range, which no look-up by address would find. */
    KEY_SERVICE, /* The name of a service of which a workload is a member. */
};
enum { KEY_KIND_COUNT = KEY_SERVICE + 1 };

struct key_bucket;

struct resource_key {
    struct list link;
    enum key_kind kind;
    const char *text;
    struct resource *resource;
    struct key_bucket *bucket;
};

struct resource_keys {
    VECTOR(struct resource_key) all;
    struct blob *encoding; /* The resource's own, with its aliases added. */
};

struct lookup *lookup_new(void) ALLOCATES;
void lookup_free(struct lookup *lookup); /* It must be empty. Accepts NULL. */
/* These set and clear resource->keys. */
void lookup_add(struct lookup *lookup, struct resource *resource);
void lookup_remove(struct lookup *lookup, struct resource *resource);
/* A list of resource_key, which may be empty. */
const struct list *lookup_find(const struct lookup *lookup, enum key_kind kind, const char *text);
