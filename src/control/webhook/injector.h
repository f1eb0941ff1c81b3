/* The sidecar injector within the webhook: what it must know of the cluster, and its metrics. */
#pragma once

#include "control/settings.h"

struct injector;

/* `settings->injector` must be set. */
struct injector *injector_new(struct store *store, const struct control_settings *settings) ALLOCATES;
void injector_free(struct injector *injector); /* Accepts NULL. */
bool injector_is_synced(const struct injector *injector);

/* As pod_review. `network` is the cluster's own. */
struct error *injector_review(struct injector *injector, const char *network, const char *path, const json_t *review,
                              json_t **ret_answer) MUST_USE;
void injector_count_bad_request(struct injector *injector); /* One that did not get as far, or was no review. */
void injector_write_metrics(const struct injector *injector, struct buffer *out);
