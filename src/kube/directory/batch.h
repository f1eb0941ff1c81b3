/* Writes to a directory store that are gathered under its lock and committed as one revision. This is where the store
 * behaves as the API server does: validation, conflicts, and the metadata that the server owns. */
#pragma once

#include "kube/directory/files.h"

struct batch;

/* EAGAIN if another holds the lock. `root` is borrowed. */
struct error *batch_try_begin(const char *root, struct batch **ret) MUST_USE;
void batch_free(struct batch *batch); /* Unlocks. Accepts NULL. */
DEFINE_AUTO(struct batch *, batch_free)
/* After this, the batch is fit only to free. */
struct error *batch_commit(struct batch *batch, uint64_t *ret_revision) MUST_USE;

/* As their namesakes in kube/directory.h and files.h, but seeing the batch's own writes. */
struct error *batch_get(const struct batch *batch, struct object_ref ref, json_t **ret) MUST_USE;
struct error *batch_list(const struct batch *batch, enum kind kind, const char *namespace, struct text_list *out)
    MUST_USE;
struct error *batch_put(struct batch *batch, enum kind kind, json_t *object) MUST_USE;
struct error *batch_delete(struct batch *batch, struct object_ref ref) MUST_USE;
/* As batch_get, but an object that does not exist is NULL. */
struct error *batch_find(const struct batch *batch, struct object_ref ref, json_t **ret) MUST_USE;
/* As batch_put, for an object that was made from the one called `ref` and may not have another name. */
struct error *batch_replace(struct batch *batch, struct object_ref ref, json_t *object) MUST_USE;
