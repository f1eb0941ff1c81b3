/* One outcome of a connection, as the JSON that docs/reference/cli.md describes, and the set of all its outcomes. */
#pragma once

#include "base/json.h"
#include "mesh/index.h"

/* `service` may be NULL. */
json_t *outcome_new(const struct service *service, bool allowed, const char *reason) ALLOCATES;
bool outcome_is_allowed(const json_t *outcome);
/* Both replace the verdict and its reason. */
void outcome_allow(json_t *outcome, const char *format, ...) PRINTF_LIKE(2, 3);
void outcome_refuse(json_t *outcome, const char *format, ...) PRINTF_LIKE(2, 3);
void outcome_add_note(json_t *outcome, const char *format, ...) PRINTF_LIKE(2, 3);

/* Endpoints that fare alike share one outcome. Zeroed is empty. */
struct outcomes {
    json_t *by_text;
    json_t *seen; /* Each outcome with each of its endpoints, to which several waypoints may lead. */
};

void outcomes_done(struct outcomes *outcomes);
#define AUTO_OUTCOMES __attribute__((cleanup(outcomes_done)))

/* Takes over both. `endpoint` may be NULL. */
void outcomes_add(struct outcomes *outcomes, json_t *outcome, json_t *endpoint);
/* The refusals first, and otherwise as they were added. */
json_t *outcomes_to_json(const struct outcomes *outcomes) ALLOCATES;
