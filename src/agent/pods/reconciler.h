/* Watches the node's pods and every Namespace, and keeps each pod moving toward what its labels ask. */
#pragma once

#include "agent/pods/pod.h"
#include "agent/settings.h"

struct reconciler;

struct reconciler_listener {
    void (*synced)(void *context);                         /* Once, when every pod is known. */
    void (*advanced)(void *context);                       /* After each pass over the pods. */
    void (*pod_changed)(void *context, const json_t *pod); /* The whole object. */
    void (*pod_deleted)(void *context, const char *uid);
    void *context;
};

/* Borrows `store`, `events` and `settings`. Opens the ZDS socket. */
struct error *reconciler_open(struct event_base *loop, struct store *store, struct events *events,
                              const struct agent_settings *settings, const struct reconciler_listener *listener,
                              struct reconciler **ret) MUST_USE;
void reconciler_free(struct reconciler *reconciler); /* Undoes nothing. Accepts NULL. */

/* NULL if the watch has not shown such a pod. Borrowed until the loop runs again. */
struct pod *reconciler_find(const struct reconciler *reconciler, const char *namespace, const char *name);
const struct pod_tools *reconciler_tools(const struct reconciler *reconciler);
/* Asks for a pass, after a change to a pod. */
void reconciler_wake(struct reconciler *reconciler);

void reconciler_set_regime(struct reconciler *reconciler, enum pod_regime regime);
/* Whether every pod is known, and none is in the mesh or on its way out. */
bool reconciler_has_released_all(const struct reconciler *reconciler);
/* For an agent that will have no successor: removes the pods' files, and stops writing the node's table. */
void reconciler_forget_node(struct reconciler *reconciler);

/* NULL when ready; otherwise what is missing. */
const char *reconciler_why_unready(const struct reconciler *reconciler);
void reconciler_write_metrics(const struct reconciler *reconciler, struct buffer *out);
