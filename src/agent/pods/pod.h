/* One pod of this node: what is true of it, and the doing of the steps that pods/steps.h names. Changes only take
 * note; pod_advance acts on them. */
#pragma once

#include "agent/capture/probes.h"
#include "agent/capture/writer.h"
#include "agent/events.h"
#include "agent/pods/network.h"
#include "agent/pods/steps.h"
#include "kube/conventions/enrolment.h"

/* On the Pod that stands for a static pod. Its value is the UID by which the kubelet knows that. */
#define MIRROR_ANNOTATION "kubernetes.io/config.mirror"

struct pod;
struct store;

enum pod_regime {
    REGIME_BY_LABELS,
    REGIME_RELEASE, /* No pod belongs in the mesh. */
    REGIME_RELEASE_AT_ONCE,
};

/* What all pods share. It outlives them. */
struct pod_tools {
    struct event_base *loop;
    struct store *store;
    struct zds_server *zds;
    struct events *events;
    struct probes *probes;
    struct rule_writer *writer;
    const struct rule_settings *rules;
    const struct enrolment_policy *policy;
    struct network_finder finder;
    struct map pods_by_netns; /* Those that hold one. */
    enum pod_regime regime;
    int64_t audit_interval_ms;
    uint64_t failure_count;
    /* Something that a pod waited for has happened, so pod_advance is due. */
    void (*wake)(void *context);
    void *context;
};

/* How the agent and the proxy know a pod: by its UID, but for a static pod, whose mirror can come and go while it runs.
 * The caller frees the result. */
char *pod_key_of(const json_t *object) ALLOCATES;

/* Takes up what an earlier agent left. `object` is a Pod, whose parts it may share. */
struct pod *pod_new(struct pod_tools *tools, const json_t *object) ALLOCATES;
/* Leaves the rules and the proxy's listeners, for the next agent. */
void pod_free(struct pod *pod);
/* The object has been deleted: takes the pod from the proxy, and frees it. */
void pod_delete(struct pod *pod);

/* The object has been deleted. Returns true if it was only a mirror, and the pod stays until its network ends. */
bool pod_orphan(struct pod *pod);
bool pod_is_orphan(const struct pod *pod);
/* The regime has changed, so what the pod waits for may no longer matter. */
void pod_reconsider(struct pod *pod);

void pod_set_object(struct pod *pod, const json_t *object);
/* Judges the pod by its Namespace. With NULL, the last verdict stands. */
void pod_judge(struct pod *pod, const json_t *namespace);
/* The runtime has made a network, and waits. Takes ownership of `network`. */
void pod_network_started(struct pod *pod, struct pod_network *network);
/* The runtime is tearing the pod's network down. */
void pod_network_stopped(struct pod *pod);
/* Whether the pod's present network is that of this container. */
bool pod_has_network(const struct pod *pod, const char *container_id);

/* Looks among the node's processes. */
struct error *pod_search_network(const struct pod *pod, struct pod_network **ret) MUST_USE;

/* Takes every step that can be taken without waiting. */
void pod_advance(struct pod *pod);

const char *pod_key(const struct pod *pod);
/* Its spec and status have no lists but podIPs. */
const json_t *pod_object(const struct pod *pod);
bool pod_holds_netns(const struct pod *pod);
bool pod_is_eligible(const struct pod *pod);

enum pod_state { POD_OUTSIDE, POD_ENROLLING, POD_ENROLLED, POD_RELEASING };
enum { POD_STATE_COUNT = POD_RELEASING + 1 };
enum pod_state pod_state(const struct pod *pod);
/* Why the last step failed, or NULL. It is being retried. */
const char *pod_failure(const struct pod *pod);
/* What a pod that is enrolling waits for; completes "waiting for". */
const char *pod_describe_wait(const struct pod *pod);
