/* Checks objects as the API server and Istio's webhook would, as far as Lateen reads them. Safe on any thread.
 * A null counts as absent, except where that would widen a policy or a selector. */
#pragma once

#include "kube/kind.h"

/* The API server's limit on a request. */
#define OBJECT_MAX_SIZE (3 * MIB)

/* The first thing that is wrong with an object. Zeroed is empty. */
struct fault {
    char *field; /* "spec.ports[0].port", or "" for the whole object. Safe to print, like the cause. */
    char *cause; /* "must be between 1 and 65535" */
};

void fault_done(struct fault *fault);
#define AUTO_FAULT __attribute__((cleanup(fault_done)))
/* An EINVAL that reads "Service shop/cart: spec.ports[0].port: must be between 1 and 65535". */
struct error *fault_to_error(const struct fault *fault, struct object_ref ref) ALLOCATES;

/* `ret_fault` is filled on failure, and may be NULL. */
bool object_is_valid(enum kind kind, const json_t *object, struct fault *ret_fault);
/* The same for the spec alone. NULL is an empty spec, and a kind that has none may have any. */
bool spec_is_valid(enum kind kind, const json_t *spec, struct fault *ret_fault);
/* A guess at what an invalid spec was meant to be, as in kube/schema/mend.h. The caller owns it. */
json_t *spec_mend(enum kind kind, const json_t *spec) MUST_USE;
/* Whether an object could have this name and namespace. Such names are safe in a path. */
bool object_ref_is_valid(struct object_ref ref);
