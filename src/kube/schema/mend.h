/* A guess at what an invalid value was meant to be. */
#pragma once

#include "kube/schema/schema.h"

/* A copy without the slips that have one reading: a misspelt field, a word in the wrong case, a number for a string,
 * one item for a list. It may still be invalid. NULL gives NULL. */
json_t *schema_mend(const struct schema *schema, const json_t *value) MUST_USE;
