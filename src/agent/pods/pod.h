/* One pod of this node: what is true of it, and the doing of the steps that pods/steps.h names. Changes only take
 * note; pod_advance acts on them. */
#pragma once

#include "agent/capture/probes.h"
#include "agent/capture/writer.h"
#include "agent/pods/network.h"
#include "agent/pods/steps.h"
#include "kube/enrolment.h"

struct pod;
struct store;

/* What all pods share. It outlives them. */
struct pod_tools {
    struct event_base *loop;
    struct store *store;
    struct zds_server *zds;
    struct probes *probes;
    struct rule_writer *writer;
    const struct rule_settings *rules;
    const struct enrolment_policy *policy;
    struct network_finder finder;
    struct map pods_by_netns; /* Those that hold one. */
    uint64_t failure_count;
    /* Something that a pod waited for has happened, so pod_advance is due. */
    void (*wake)(void *context);
    void *context;
};

/* Takes up what an earlier agent left. `object` is a Pod, of which a reference is kept. */
struct pod *pod_new(struct pod_tools *tools, const json_t *object) ALLOCATES;
/* Leaves the rules and the proxy's listeners, for the next agent. */
void pod_free(struct pod *pod);
/* The object has been deleted: takes the pod from the proxy, and frees it. */
void pod_delete(struct pod *pod);

void pod_set_object(struct pod *pod, const json_t *object);
/* Judges the pod by its Namespace. With NULL, the last verdict stands. */
void pod_judge(struct pod *pod, const json_t *namespace);
/* The runtime has made a network, and waits. Takes ownership of `network`. */
void pod_network_started(struct pod *pod, struct pod_network *network);
/* The runtime is tearing the pod's network down. */
void pod_network_stopped(struct pod *pod);
/* Whether the pod's present network is that of this container. */
bool pod_has_network(const struct pod *pod, const char *container_id);

void pod_advance(struct pod *pod);

const char *pod_uid(const struct pod *pod);
const json_t *pod_object(const struct pod *pod);
bool pod_is_eligible(const struct pod *pod);
bool pod_object_has_finished(const json_t *object);

enum pod_state { POD_OUTSIDE, POD_ENROLLING, POD_ENROLLED, POD_RELEASING };
enum { POD_STATE_COUNT = POD_RELEASING + 1 };
enum pod_state pod_state(const struct pod *pod);
/* Why the last step failed, or NULL. It is being retried. */
const char *pod_failure(const struct pod *pod);
/* What a pod that is enrolling waits for; completes "waiting for". */
const char *pod_describe_wait(const struct pod *pod);
