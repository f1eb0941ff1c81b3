/* The AdmissionReview with which either webhook answers. No I/O. */
#pragma once

#include "base/json.h"

/* Answers `review` in its own version. Takes `response`, which holds any warnings and patch. `refusal` may be NULL. */
json_t *verdict_new(const json_t *review, json_t *response, const struct error *refusal) ALLOCATES;
