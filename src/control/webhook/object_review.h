/* The verdict on an object that is about to be stored. No I/O. */
#pragma once

#include "translate/translator.h"

/* Answers an AdmissionReview of admission.k8s.io/v1, judging the object by itself. An error means that `review` is
 * none; a refusal is in the answer. */
struct error *object_review(const struct translator_settings *mesh, const json_t *review, json_t **ret_answer) MUST_USE;
