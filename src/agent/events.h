/* What an operator should hear of. Each report is a line in the log, a count, and a Kubernetes Event. */
#pragma once

#include "base/json.h"

struct events;
struct store;

enum event_reason {
    EVENT_CAPTURED_LATE,
    EVENT_RULES_RESTORED,
    EVENT_BAD_ANNOTATION,
    EVENT_GLASS_BROKEN,
    EVENT_POD_REPAIRED,
    EVENT_POD_DELETED,
    EVENT_POD_LABELLED
};

/* Borrows its arguments. */
struct events *events_new(struct store *store, const char *node_name) ALLOCATES;
void events_free(struct events *events); /* Accepts NULL. */

void events_report_pod(struct events *events, enum event_reason reason, const json_t *pod, const char *message);
void events_report_node(struct events *events, enum event_reason reason, const char *message);
void events_write_metrics(const struct events *events, struct buffer *out);
