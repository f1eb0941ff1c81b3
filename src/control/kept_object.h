/* One object in the store that the control plane both follows and writes. Replicas may race: a write that loses is
 * thought over again with the winner's object. */
#pragma once

#include "kube/store.h"

struct kept_object;

/* Called from the loop once the object is known, and after each change; `current` is NULL if there is none. Returns
 * what to store instead, or NULL to leave it. A replacement starts as a copy of `current`, to keep its version. */
typedef json_t *kept_object_fn(void *context, const json_t *current);

/* The strings of `ref` are borrowed. */
struct kept_object *kept_object_new(struct event_base *loop, struct store *store, struct object_ref ref,
                                    kept_object_fn *reconsider, void *context) ALLOCATES;
void kept_object_free(struct kept_object *kept); /* Accepts NULL. */
/* Asks for another call of `reconsider`. */
void kept_object_reconsider(struct kept_object *kept);

bool kept_object_is_known(const struct kept_object *kept);
const json_t *kept_object_current(const struct kept_object *kept); /* Or NULL. Borrowed until the loop next runs. */
