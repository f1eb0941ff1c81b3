/* What the supervisor's loop shares with the code that answers requests. */
#pragma once

#include "sandbox/services/service_rules.h"
#include "sandbox/supervisor/kubelet.h"
#include "sandbox/supervisor/objects.h"
#include "sandbox/supervisor/role.h"
#include "sandbox/supervisor/supervisor.h"

struct supervisor {
    struct sandbox_options options;
    struct cluster cluster;
    struct objects objects;
    struct kubelet *kubelet;
    struct role roles[1 + 2 * PLAN_MAX_NODES]; /* Control, then each node's agent and proxy. */
    size_t role_count;

    struct cluster_dns *dns;
    struct service_rules *rules;
    bool services_stale; /* Names and rules lag behind the plan and its pods. */
    const struct replica *published_control;
    VECTOR(struct port_forward *) forwards;

    struct evconnlistener *listener;
    struct list requests;
    struct event *child_ended;
    struct timer *tick;
    int64_t progress_at_ms; /* When a pod last started or went. */
    int64_t maintained_ms;
    int64_t stop_at_ms; /* Zero until it is told to stop. */
    bool hurried;
};

/* `node` does not matter for control. */
static inline struct role *supervisor_role(struct supervisor *supervisor, enum role_kind kind, const struct node *node)
{
    return &supervisor->roles[kind == ROLE_CONTROL ? 0 : 2 * node->number - (kind == ROLE_AGENT)];
}

/* Whether names and rules are as the plan and its pods now stand. */
bool supervisor_services_are_current(const struct supervisor *supervisor);

struct error *requests_listen(struct supervisor *supervisor) MUST_USE;
/* Answers those whose wait is over. True if any still waits. */
bool requests_step(struct supervisor *supervisor);
void requests_close(struct supervisor *supervisor);
