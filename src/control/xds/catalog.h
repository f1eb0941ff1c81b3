/* The resources of one xDS type, each encoded once, in the order of their last change. No I/O.
 *
 * Protobuf messages can be joined end to end, so a response is a series of these encodings and costs no copy. */
#pragma once

#include "base/list.h"
#include "base/map.h"
#include "net/blob.h"

struct page;
struct resource_keys;

struct resource {
    struct list link;
    uint64_t sequence;
    uint64_t last_delta;        /* The latest response that took it, so that none takes it twice. */
    struct blob *encoding;      /* A DeltaResponse that holds this resource alone, or its removal. */
    struct resource_keys *keys; /* See xds/lookup.h. NULL unless the catalog has a lookup. */
    struct page *page;          /* See xds/pages.h. Mostly NULL. */
    bool is_removed;            /* It stays until every subscriber has been told. */
    bool is_doomed;             /* The refill under way has not put it. */
    char version[17];
    char name[];
};

struct catalog {
    const char *type_url;
    struct map by_name;
    struct list by_age;  /* Oldest change first. */
    struct list removed; /* The same, for those that are removed. */
    struct list pages;
    uint64_t sequence; /* Of the latest change. */
    uint64_t delta_count;
    size_t live_count;
    struct lookup *lookup; /* NULL until someone subscribes on demand. */
};

void catalog_init(struct catalog *catalog, const char *type_url);
void catalog_done(struct catalog *catalog);

/* The same content again is no change. */
void catalog_put(struct catalog *catalog, const char *name, struct slice content);
void catalog_remove(struct catalog *catalog, const char *name);
/* What is not put between these two is removed. */
void catalog_begin_refill(struct catalog *catalog);
void catalog_end_refill(struct catalog *catalog);
/* Forgets the removals up to `sequence`. */
void catalog_prune(struct catalog *catalog, uint64_t sequence);
/* NULL if there is none, or it is removed. */
struct resource *catalog_find(const struct catalog *catalog, const char *name);
/* For a catalog of addresses: keeps a lookup from now on. */
void catalog_need_lookup(struct catalog *catalog);
