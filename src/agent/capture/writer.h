/* Puts a set of rules, and the routes that go with it, into pods, and then removes any of Istio's. A few run at once
 * and the rest wait their turn. */
#pragma once

#include "agent/capture/rules.h"
#include "kube/conventions/sidecar.h"

struct event_base;
struct rule_writer;
struct rule_write;

/* `settings` is borrowed. */
struct rule_writer *rule_writer_new(struct event_base *loop, const struct rule_settings *settings) ALLOCATES;
void rule_writer_free(struct rule_writer *writer); /* Every write must have ended. Accepts NULL. */

struct rule_outcome {
    bool had_rules; /* The pod had a mesh's rules before. */
    uint64_t fingerprint;
};

/* Takes ownership of `error`, which is NULL for success. */
typedef void rules_written_fn(void *context, struct error *error, const struct rule_outcome *outcome);

struct rule_request {
    int netns_fd; /* Borrowed until the write ends. */
    enum rule_set set;
    struct pod_options options;
    bool starting; /* The pod's start waits for it, so it goes first, and the pod has no connections yet. */
    rules_written_fn *done;
    void *context;
    const struct sidecar_capture *sidecar; /* Borrowed. If set, it takes the place of `set` and `options`. */
};

/* `done` is called later, from the loop, and the handle is gone by then. */
struct rule_write *rule_writer_start(struct rule_writer *writer, const struct rule_request *request) ALLOCATES;
/* The rules may have been written already. Accepts NULL. */
void rule_write_cancel(struct rule_write *write);

/* Whether a pod still has what a write left there. It starts no program. */
struct error *rule_writer_check(const struct rule_writer *writer, int netns_fd, uint64_t fingerprint, bool *ret_intact)
    MUST_USE;
