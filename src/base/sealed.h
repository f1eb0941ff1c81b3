/* Deep copies in one allocation: immutable, counted, and safe to share between threads. */
#pragma once

#include "base/memory.h"

struct sealer;

/* Builds the copy, taking all its memory from the sealer and the root object first. It runs twice, once to measure,
 * and must do the same both times. */
typedef void *sealed_copy_fn(struct sealer *sealer, const void *draft);

/* Returns the root object, with one reference. */
const void *sealed_new(sealed_copy_fn *copy, const void *draft) ALLOCATES;
/* The same, but the copy points to the texts that it has in common with `relative`, or with whatever that one borrows
 * from, and holds that lender. A lender never borrows, so a copy keeps at most one other alive. */
const void *sealed_new_like(sealed_copy_fn *copy, const void *draft, const void *relative) ALLOCATES;
/* A root that is just a text. */
const char *sealed_new_text(const char *text) ALLOCATES;
const void *sealed_hold(const void *root); /* Both accept NULL. */
void sealed_release(const void *root);

/* The root of the lender, to whose parts the copy may point, or NULL. */
const void *sealer_lender(const struct sealer *sealer);

/* A shallow copy of an array, for the caller to deepen. NULL if `count` is 0. */
void *sealer_items(struct sealer *sealer, const void *items, size_t count, size_t size);
#define SEALER_COPY(sealer, items, count) sealer_items(sealer, (const void *)(items), count, sizeof(*(items)))

/* NULL becomes "". A text that ends one of the last few shares its bytes, so copy the longer one first. */
const char *sealer_text(struct sealer *sealer, const char *text) ALLOCATES;
/* `fallback` is static, and stands for an empty text. */
const char *sealer_text_or(struct sealer *sealer, const char *text, const char *fallback) ALLOCATES;
const char *const *sealer_texts(struct sealer *sealer, const char *const *texts, size_t count);
/* "<first>/<second>" */
const char *sealer_path(struct sealer *sealer, const char *first, const char *second) ALLOCATES;
