#include "../unit.h"

#include "agent/pods/census.h"

#define UID "3f0c1b7e-52aa-4d19-9c60-0d8e6b4a7f21"
#define UID_ "3f0c1b7e_52aa_4d19_9c60_0d8e6b4a7f21"
#define OTHER "00000000-52aa-4d19-9c60-0d8e6b4a7f21"
#define STATIC "8d2f6a90c4b1e3577a0b9c8d1e2f3a4b"
#define ID "5b1e0c7d9a"

TEST(test_the_cgroups_of_each_version_driver_and_runtime)
{
    static const struct {
        const char *name, *text, *uid, *container;
    } cases[] = {
        {"v1, cgroupfs", "9:rdma:/\n4:cpu,cpuacct:/kubepods/burstable/pod" UID "/" ID "\n0::/system.slice\n", UID, ID},
        {"v1, systemd", "1:name=systemd:/kubepods.slice/kubepods-pod" UID_ ".slice/docker-" ID ".scope\n", UID, ID},
        {"v2, cgroupfs", "0::/kubepods/pod" UID "/" ID "\n", UID, ID},
        {"v2, systemd",
         "0::/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod" UID_ ".slice/cri-containerd-" ID
         ".scope",
         UID, ID},
        {"v2, CRI-O", "0::/kubepods.slice/kubepods-pod" UID_ ".slice/crio-" ID ".scope/container\n", UID, ID},
        {"seen from a cgroup namespace", "0::/../../pod" UID "/" ID "\n", UID, ID},
        {"the same, with systemd", "0::/../../kubepods-burstable-pod" UID_ ".slice/cri-containerd-" ID ".scope", UID,
         ID},
        {"kind", "0::/kubelet.slice/kubelet-kubepods-pod" UID_ ".slice/cri-containerd-" ID ".scope\n", UID, ID},
        {"drivers that differ", "3:pids:/system.slice/containerd.service/kubepods-pod" UID_ ".slice:cri-containerd:" ID,
         UID, ID},
        {"a static pod", "0::/kubepods/pod" STATIC "/" ID "\n", STATIC, ID},
        {"a container's own children", "0::/kubepods/pod" UID "/" ID "/docker/77aa\n", UID, ID},
        {"a cluster in a pod", "0::/kubepods/pod" OTHER "/77aa/kubepods/pod" UID "/" ID "\n", UID, ID},
        {"no container", "0::/kubepods/pod" UID "\n", UID, ""},
        {"lines that disagree", "2:cpu:/kubepods/pod" UID "/" ID "\n1:pids:/kubepods/pod" OTHER "/" ID "\n", NULL,
         NULL},
        {"the node's own", "0::/system.slice/podman.service\n", NULL, NULL},
        {"a UID cut short", "0::/kubepods/pod3f0c1b7e-52aa/" ID "\n", NULL, NULL},
        {"no path", "0:pod" UID "\n", NULL, NULL},
        {"nothing", "", NULL, NULL},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct cgroup_owner owner = {0};
        bool found = cgroup_owner_parse(slice_of_text(cases[i].text), &owner);
        if (found != (cases[i].uid != NULL) || (found && (strcmp(owner.pod_uid, cases[i].uid) != 0 ||
                                                          strcmp(owner.container_id, cases[i].container) != 0)))
            fail_msg("%s: found=%d, pod \"%s\", container \"%s\"", cases[i].name, found, owner.pod_uid,
                     owner.container_id);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_the_cgroups_of_each_version_driver_and_runtime)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
