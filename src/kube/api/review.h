/* TokenReview. Pure. */
#pragma once

#include "base/arena.h"
#include "kube/store.h"

#define REVIEW_PATH "/apis/authentication.k8s.io/v1/tokenreviews"

/* Both give EACCES for a token that is to be refused. *ret borrows from `arena` and `answer`. */
struct error *review_write(struct slice token, const char *audience, json_t **ret) MUST_USE;
struct error *review_read(struct arena *arena, const json_t *answer, const char *audience, struct token_owner *ret)
    MUST_USE;
