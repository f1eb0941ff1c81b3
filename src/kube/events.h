/* Kubernetes Events, as `kubectl describe` shows them. Posting never fails and never waits: an Event that repeats is
 * counted in place, and a flood is thinned. A recorder belongs to its store's loop, and needs create and patch on
 * events in the core group. */
#pragma once

#include "kube/store.h"

struct event_recorder;

enum event_type { EVENT_NORMAL, EVENT_WARNING };

/* `component` is such as "lateen-agent", and `host` is the node or NULL. Both are copied. */
struct event_recorder *event_recorder_new(struct store *store, const char *component, const char *host) ALLOCATES;
void event_recorder_free(struct event_recorder *recorder); /* Before the store. Accepts NULL. */

struct event_report {
    struct object_ref about;
    const char *uid; /* Without it, `kubectl describe` does not find the Event. For a Node, its name will do. */
    enum event_type type;
    const char *reason; /* In UpperCamelCase. */
    const char *message;
};

void event_recorder_post(struct event_recorder *recorder, const struct event_report *report);
