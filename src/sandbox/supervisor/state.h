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

#define SUPERVISOR_FOR_EACH_ROLE(each, supervisor)                                                                     \
    for (struct role * (each) = (supervisor)->roles; (each) < (supervisor)->roles + (supervisor)->role_count; (each)++)

static inline struct role *supervisor_control(struct supervisor *supervisor)
{
    return &supervisor->roles[0];
}

static inline struct role *supervisor_agent(struct supervisor *supervisor, const struct node *node)
{
    return &supervisor->roles[2 * (size_t)node->number - 1];
}

static inline struct role *supervisor_proxy(struct supervisor *supervisor, const struct node *node)
{
    return &supervisor->roles[2 * (size_t)node->number];
}

/* Whether names and rules are as the plan and its pods now stand. */
bool supervisor_services_are_current(struct supervisor *supervisor);
