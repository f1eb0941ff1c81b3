/* One call from the container runtime, read and checked as the CNI specification asks. No I/O. */
#pragma once

#include "base/json.h"

enum cni_code {
    CNI_INCOMPATIBLE_VERSION = 1,
    CNI_BAD_ENVIRONMENT = 4,
    CNI_IO_FAILURE = 5,
    CNI_UNDECODABLE = 6,
    CNI_BAD_CONFIG = 7,
    CNI_BAD_NETNS = 8,
    CNI_INTERNAL = 999,
};

enum cni_command { CNI_ADD, CNI_DEL, CNI_CHECK, CNI_GC, CNI_STATUS, CNI_VERSION };

/* In order of age. */
enum cni_version { CNI_0_1_0, CNI_0_2_0, CNI_0_3_0, CNI_0_3_1, CNI_0_4_0, CNI_1_0_0, CNI_1_1_0 };
enum { CNI_NEWEST = CNI_1_1_0 };
const char *cni_version_name(enum cni_version version);

/* The CNI_* variables. Each may be NULL. */
struct cni_environment {
    const char *command, *container_id, *netns, *ifname, *args, *path;
};

struct cni_call {
    enum cni_command command;
    enum cni_version version;
    enum cni_code code; /* To report with the error that was last returned. */
    json_t *config;
    const char *container_id;
    struct slice pod_namespace, pod_name, pod_uid; /* From CNI_ARGS. Empty if not given. */
};

/* The first step, which initialises `call` even if it fails. It borrows from the environment. */
struct error *cni_call_read_environment(struct cni_call *call, const struct cni_environment *environment) MUST_USE;
struct error *cni_call_read_config(struct cni_call *call, struct slice text) MUST_USE;
void cni_call_done(struct cni_call *call);

/* False for what is not a pod, and for the namespaces that must start without an agent. */
bool cni_call_concerns_agent(const struct cni_call *call);
const char *cni_call_run_dir(const struct cni_call *call);
