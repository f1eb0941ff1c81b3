/* What the API server's refusals mean. Pure. */
#pragma once

#include "base/json.h"

/* Reads "403 Forbidden: <the server's message>", with the codes of kube/store.h. `body` may be NULL or anything, and
 * `text` stands in for the message if it is not a Status. */
struct error *api_refusal(int status, const json_t *body, struct slice text) ALLOCATES;

bool api_is_status(const json_t *body);
/* Whether one of a Status's causes has this value for "field" or "reason". */
bool api_status_has_cause(const json_t *body, const char *key, const char *value);
