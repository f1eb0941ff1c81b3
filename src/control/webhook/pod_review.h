/* The answer to a pod that is about to be created. No I/O. */
#pragma once

#include "translate/inject/inject.h"

enum review_outcome { REVIEW_INJECTED, REVIEW_SKIPPED, REVIEW_REFUSED, REVIEW_OUTCOME_COUNT };

/* Answers an AdmissionReview of v1 or v1beta1. `surroundings` lacks the pod and its namespace, which come from the
 * review. `path` is what follows /inject in the URL. An error means that `review` is none; a refusal is in the answer.
 */
struct error *pod_review(const struct inject_request *surroundings, const char *path, const json_t *review,
                         json_t **ret_answer, enum review_outcome *ret_outcome) MUST_USE;
