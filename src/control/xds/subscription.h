/* What one client wants of one xDS type, and so what to send it next. No I/O. */
#pragma once

#include "base/error.h"
#include "base/vector.h"
#include "control/xds/catalog.h"
#include "proto/xds.pb-c.h"

enum {
    SUBSCRIPTION_MAX_NAMES = 200000, /* That the client itself has asked for. */
    SUBSCRIPTION_MAX_NAME_LEN = 1024,
    /* Those two allow 200 MB, which is too much to give any pod that has a token. This is some 50,000 addresses. */
    SUBSCRIPTION_MAX_TENANT_BYTES = 4 * MIB,
};

struct blob_list VECTOR_BODY(struct blob *);

/* The pieces of a response, to which it holds references. Zeroed is empty. */
struct delta {
    uint64_t id;
    struct blob_list changed;
    struct blob_list removed;
    size_t changed_count; /* Of resources. */
    bool is_first;        /* It is owed even if empty. */
    bool has_everything;
};

void delta_done(struct delta *delta);

/* Zeroed, but for the first two, is not yet open. */
struct subscription {
    struct catalog *catalog;
    bool is_tenants; /* Its client is not a node proxy. */
    bool is_open;
    bool is_wildcard;
    uint64_t sequence; /* The catalog's changes up to here have been sent. */
    /* The rest is for subscriptions on demand. */
    char *node;
    struct map names; /* Those asked for, and those sent. */
    size_t asked_count, asked_bytes;
};

void subscription_done(struct subscription *subscription);

/* Adds what has changed since the last call. Does nothing until the subscription is open. */
void subscription_catch_up(struct subscription *subscription, struct delta *delta);
/* Catches up, and adds the answer to a request. The first opens the subscription and fixes its mode; on demand, it
 * then also covers the workloads of `node`, and the services that have ranges. After a failure, the subscription is fit
 * only to free. */
struct error *subscription_request(struct subscription *subscription, const Xds__DeltaRequest *request,
                                   const char *node, struct delta *delta) MUST_USE;

static inline bool subscription_is_current(const struct subscription *subscription)
{
    return subscription->is_open && subscription->sequence == subscription->catalog->sequence;
}
