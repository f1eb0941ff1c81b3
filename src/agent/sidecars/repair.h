/* Finds the pods whose validation container has seen that they started with no rules, and mends, deletes or labels
 * them. */
#pragma once

#include "agent/pods/reconciler.h"

struct repairer;

/* Borrows its arguments. */
struct repairer *repairer_new(struct reconciler *reconciler, const struct repair_settings *settings) ALLOCATES;
void repairer_free(struct repairer *repairer); /* Accepts NULL. */

void repairer_review(struct repairer *repairer, const json_t *pod);
void repairer_forget(struct repairer *repairer, const char *uid);
void repairer_write_metrics(const struct repairer *repairer, struct buffer *out);
