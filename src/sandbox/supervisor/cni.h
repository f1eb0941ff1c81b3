/* Calls of the CNI plugin for one pod, as a container runtime makes them. */
#pragma once

#include "sandbox/supervisor/cluster.h"

struct cni_attachment {
    const struct host *host;
    char *arguments;    /* CNI_ARGS */
    char *container_id; /* Also the name of the namespace's file in the node's /var/run/netns. */
    struct process process;
    int output_fd;
};

/* The plugin that goes with that lateen binary. The caller frees the path. */
char *cni_plugin_beside(const char *lateen) ALLOCATES;

/* `pod` is the stored object. */
struct error *cni_attachment_new(const struct host *host, const json_t *pod, uint64_t serial,
                                 struct cni_attachment **ret) MUST_USE;
void cni_attachment_free(struct cni_attachment *attachment); /* Accepts NULL. */

/* `command` is "ADD" or "DEL". Once the process has ended, cni_outcome tells how the call went. */
struct error *cni_call(struct cluster *cluster, struct cni_attachment *attachment, const char *plugin,
                       const char *command) MUST_USE;
struct error *cni_outcome(struct cni_attachment *attachment) MUST_USE;
