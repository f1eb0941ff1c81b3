/* What the files of this folder share; nothing else includes it. */
#pragma once

#include "base/arena.h"
#include "base/map.h"
#include "net/kernel/netns.h"
#include "proxy/feeds/identities.h"
#include "proxy/pods/pods.h"

struct pod {
    struct pods *owner;
    struct list link;
    struct arena texts;
    const char *uid;
    struct pod_name name;
    int netns_fd;
    struct netns_id netns;
    bool in_snapshot;
    bool has_certificate;
    bool had_certificate;      /* In the proxy that it was adopted from. */
    struct datapath_pod *path; /* NULL until the pod has started. */
    struct dns_server *dns;
    struct identity_claim claim;
};

struct pods {
    struct pods_options options;
    struct list all;
    struct map by_uid;
    struct timer *retry_timer;
    uint64_t started;
    uint64_t stopped;
};

/* Keeps the pod that is there already, if it runs in that namespace; otherwise adds one that has not started. */
struct error *pods_register(struct pods *pods, const char *uid, const struct pod_name *name, int netns_fd) MUST_USE;
/* Claims its identity, once it has started and the mesh describes it. */
void pod_follow_workload(struct pod *pod);
