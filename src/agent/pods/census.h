/* Which of the node's processes belong to which pod, from their cgroups. Reading /proc takes a while, so one reading
 * serves all the pods that ask at about the same time. */
#pragma once

#include "base/slice.h"
#include "base/vector.h"
#include "net/kernel/netns.h"

enum { POD_UID_LEN = 36, MAX_CONTAINER_ID_LEN = 128 };

struct cgroup_owner {
    char pod_uid[POD_UID_LEN + 1];               /* As the kubelet knows it. */
    char container_id[MAX_CONTAINER_ID_LEN + 1]; /* May be empty. */
};

/* From the text of /proc/PID/cgroup: version 1 or 2, either driver. Fails unless it names exactly one pod. */
bool cgroup_owner_parse(struct slice text, struct cgroup_owner *ret);

struct resident {
    struct cgroup_owner owner;
    uint64_t pid, start_time;
};

/* Zeroed is empty. */
struct census {
    VECTOR(struct resident) residents; /* Oldest first. */
    int64_t good_until_ms;
};

/* Reads `<host_root>/proc` again, if the last reading is too old. Leaves out processes in the `host` namespace. */
struct error *census_refresh(struct census *census, const char *host_root, struct netns_id host) MUST_USE;
void census_done(struct census *census);
