/* Label and field selectors, on JSON. Safe on any thread. Labels are an object of strings, or NULL for none. */
#pragma once

#include "base/json.h"

/* Whether `labels` has every pair of `wanted`. Nothing wanted matches everything. */
bool labels_include(const json_t *labels, const json_t *wanted);
/* A LabelSelector: matchLabels and matchExpressions. As in Kubernetes, an empty one matches everything and NULL
 * nothing. An unknown operator matches nothing. */
bool label_selector_matches(const json_t *selector, const json_t *labels);
/* "spec.nodeName=node1,status.phase!=Failed", on fields that are strings. NULL and "" match everything. */
bool field_selector_matches(const char *selector, const json_t *object);
/* "app=cart,tier!=test,canary,!legacy", where a bare key must be present or absent. NULL and "" match everything. */
bool label_query_matches(const char *query, const json_t *labels);
