/* Immutable bytes that several streams can queue without a copy each. A blob belongs to one thread. */
#pragma once

#include "base/memory.h"
#include "base/slice.h"

struct blob;

struct blob *blob_new(struct slice bytes) ALLOCATES; /* Copies. */
struct blob *blob_ref(struct blob *blob);
void blob_unref(struct blob *blob); /* Accepts NULL. */
DEFINE_AUTO(struct blob *, blob_unref)

struct slice blob_slice(const struct blob *blob);
bool blob_is_shared(const struct blob *blob); /* Whether there is more than one reference. */
