/* The order in which a pod enters and leaves the mesh. Pure: from what is true of a pod now, it names the one thing
 * to do next. So a change of mind, a failure or a restart at any point needs no path of its own. */
#pragma once

#include "agent/capture/rules.h"
#include "agent/zds/server.h"

enum pod_goal {
    GOAL_UNDECIDED, /* Its Namespace has not been seen, so whatever is there stays. */
    GOAL_MESHED,
    GOAL_PLAIN,
    GOAL_STOPPED,  /* The runtime has torn its network down, and may make another. */
    GOAL_FINISHED, /* It has succeeded or failed. */
};

enum pod_annotation { ANNOTATION_NONE, ANNOTATION_PENDING, ANNOTATION_ENABLED };

struct pod_facts {
    enum pod_goal goal;
    bool has_network; /* The runtime has made one. */
    bool holds_netns;
    bool starting;       /* The runtime waits for us, so nothing runs in the pod yet. */
    enum rule_set rules; /* The most that may be in the pod. */
    bool rules_certain;  /* Exactly that is there, written with today's options. */
    enum offer_state offer;
    bool offer_due; /* The namespace is new, or a refusal has been reported. */
    bool proxy_connected;
    bool probes_written, probes_failing;
    enum pod_annotation annotation;
    bool pausing;
    bool hurried; /* A release must do without the API server and the proxy. */
};

enum pod_step {
    STEP_REST, /* The goal is reached, or there is nothing to reach it with. */
    STEP_WAIT,
    STEP_OPEN_NETNS,
    STEP_CLOSE_NETNS,
    STEP_WRITE_CAPTURE,
    STEP_WRITE_DRAIN,
    STEP_REMOVE_RULES,
    STEP_OFFER,
    STEP_REPORT_REFUSAL,
    STEP_WITHDRAW,
    STEP_ANNOTATE_PENDING,
    STEP_ANNOTATE_ENABLED,
    STEP_REMOVE_ANNOTATION,
};

enum pod_step pod_next_step(const struct pod_facts *facts);
