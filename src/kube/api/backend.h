/* kube/store.h on an API server: what the files of this folder share. */
#pragma once

#include "kube/api/client.h"
#include "kube/store_backend.h"

/* Each has its own queue, so that a burst of writes delays neither a starting pod nor the renewal of a lease. */
enum lane_name { LANE_READS, LANE_WRITES, LANE_LEASES };
enum { LANE_COUNT = LANE_LEASES + 1 };

struct lane {
    struct list waiting; /* Of store_call. */
    struct list sent;
    size_t sent_count;
};

struct api_store {
    struct store store;
    struct event_base *loop;
    struct api_client *client;
    struct timer *turn;
    struct lane lanes[LANE_COUNT];
    struct list followers;
    bool unsettled;
    unsigned version_ages[KIND_COUNT + IGNORED_KIND_COUNT]; /* As the watches found. */
};

/* Takes what `access` holds. */
struct error *api_store_open(struct event_base *loop, struct api_access *access, bool may_prompt, struct store **ret)
    MUST_USE;
/* For a command that needs more of the API than a store offers. `store` must be one of these. */
static inline struct api_client *api_store_client(struct store *store)
{
    return CONTAINER_OF(store, struct api_store, store)->client;
}
void api_store_wake(struct api_store *self);

/* Appends the path of a kind's objects, in one namespace or, for NULL or "", in all. */
void api_add_collection_path(struct buffer *out, enum kind kind, unsigned version_age, const char *namespace);
/* The server leaves apiVersion and kind out of the items of a list, and may use the older version. */
void api_set_type(json_t *object, enum kind kind, unsigned version_age);

/* calls.c */
void api_calls_send(struct api_store *self);
void api_calls_free(struct api_store *self);

/* follower.c */
void api_followers_update(struct api_store *self); /* Starts the new watches, and frees the cancelled ones. */
void api_followers_free(struct api_store *self);
