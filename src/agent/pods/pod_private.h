/* What pod.c, advance.c and audit.c share. */
#pragma once

#include "agent/pods/pod.h"
#include "base/backoff.h"
#include "kube/kind.h"

struct pod {
    struct pod_tools *tools;
    char *key;
    json_t *object;
    enum pod_goal verdict; /* By its labels alone. */
    bool stopped, starting, orphaned;
    bool was_plain; /* So it is no surprise to find it without rules. */

    struct pod_network *network; /* NULL if unknown. */
    struct ip_list status_ips;   /* The last that it showed; a restarted kubelet shows none for a while. */
    int netns_fd;
    struct netns_id netns_id;
    struct probe_entry probed;

    struct pod_options options;
    enum rule_set rules;
    bool rules_certain, rules_damaged;
    uint64_t fingerprint;
    char *options_fault; /* A mistake in its annotations. */
    bool options_fault_reported;
    struct rule_write *write;
    enum rule_set rules_in_write;

    bool offer_due;
    bool withdrawing;

    enum pod_annotation annotation;
    struct store_call *patch;
    bool changed_during_patch;

    struct timer *pause, *retry, *audit;
    struct backoff backoff;
    char *failure;
};

static inline struct object_text pod_name(const struct pod *pod)
{
    return object_ref_to_text(object_ref_of(KIND_POD, pod->object));
}

/* pod.c */
void pod_wake(void *context); /* This and pod_audit are timers' callbacks, and take the pod. */
enum pod_annotation pod_annotation_of(const json_t *object);
/* Takes ownership of `network`, in place of any that the pod had. */
void pod_replace_network(struct pod *pod, struct pod_network *network);

/* advance.c */
enum pod_goal pod_goal(const struct pod *pod);
void pod_forget_failure(struct pod *pod);
void pod_save_network(struct pod *pod);
void pod_close_netns(struct pod *pod);

/* audit.c */
void pod_audit(void *context);
/* Capture rules have been written; tells the operator if the pod should have had them already. */
void pod_report_capture(struct pod *pod, bool had_rules);
