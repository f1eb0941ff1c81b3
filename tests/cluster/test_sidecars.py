"""Injected pods under a real kubelet: their traffic, their probes, their order of start, and their repair."""

import json
import sys

from cluster import SYSTEM, Pod, wait_until
from harness import ROOT, receive
from manifests import OUTSIDE, from_accounts, peer_authentication, policy, service
from traffic import accept, assert_refused, assert_talks, connected_pair
from wiretap import Wiretap, is_only_hbone, reveals
from workloads import account, container, pod, template

INJECTED = {"istio-injection": "enabled"}
CLASSIC = {"sidecar.istio.io/nativeSidecar": "false", "proxy.istio.io/config": "holdApplicationUntilProxyStarts: true"}
SECRET = b"card=4111-1111-1111-1111"


def names_of(found, kind):
    return [each["name"] for each in found["spec"].get(kind, [])]


def with_address(namespace, name):
    found = wait_until(lambda: (each := namespace.read_pod(name))["status"].get("podIPs") and each, f"{name}'s address")
    return Pod(namespace.cluster, found)


def assert_tunnelled(lab, client, server):
    """A proxy hears of a new pod a moment after the test can."""
    def is_tunnelled():
        tap = Wiretap(lab.node(client.node), server)
        near, far = connected_pair(lab.inside(client), lab.inside(server))
        near.sendall(SECRET)
        assert receive(far, len(SECRET)) == SECRET
        return is_only_hbone(streams := tap.take_streams()) and not reveals(streams, SECRET)

    wait_until(is_tunnelled, f"a tunnel from {client.name} to {server.name}", 20)


def assert_only_reaches(lab, namespace, server, allowed, others):
    namespace.apply(policy(server.name, from_accounts(f"{allowed.namespace}/{allowed.name}"), app=server.name))
    wait_until(lambda: not others[0].fetch(server.ip), "the policy to hold", 20)
    assert [each.fetch(server.ip) for each in (allowed, *others)] == [server.name] + [None] * len(others)


def own_pod(name, node, **options):
    return account(name), pod(name, node, serviceAccountName=name, **options)


def test_a_label_and_a_restart_give_sidecars_that_talk_to_all_and_obey_policy(lab, mesh, new_namespace):
    namespace, ambient = new_namespace(), new_namespace()
    namespace.apply(account("native"), {
        "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "web"},
        "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": template("web", node="node1")}})
    assert names_of(namespace.pod("web-0").read(), "initContainers") == []
    lab.kubectl("label", "namespace", namespace.name, "istio-injection=enabled")
    namespace.kubectl("delete", "pod", "web-0")
    native, classic = namespace.start(*own_pod("native", "node1"), *own_pod("classic", "node2", annotations=CLASSIC))
    near, far = ambient.start(*own_pod("near", "node1"), *own_pod("far", "node2"))
    restarted = namespace.pod("web-0")
    assert names_of(restarted.read(), "initContainers") == ["istio-validation", "istio-proxy"]
    assert names_of(classic.read(), "containers") == ["istio-proxy", "app"]
    for each in restarted, classic:
        assert each.redirection is None
        assert lab.inside(each).exec("nft", "list", "tables").stdout == "table inet lateen_sidecar\n"

    for one, other in (native, classic), (native, far), (classic, near):
        assert_tunnelled(lab, one, other)
        assert_tunnelled(lab, other, one)
    listener = lab.inside(classic).listen(80, "::")
    assert_talks(lab.inside(native).connect(classic.ips[1], 80), accept(listener))
    assert_only_reaches(lab, namespace, classic, native, [near])
    assert_only_reaches(lab, namespace, native, far, [classic, near])
    assert_only_reaches(lab, ambient, near, classic, [native])
    health = json.loads(lab.lateen("status", "-o", "json", check=False).stdout)
    assert health["healthy"], health


def test_under_strict_probes_pass_init_containers_reach_the_mesh_and_a_job_ends(lab, mesh, new_namespace):
    namespace = new_namespace(meshed=False, labels=INJECTED | {"pod-security.kubernetes.io/enforce": "restricted"})
    every = {"periodSeconds": 1, "timeoutSeconds": 5}
    probed = container(startupProbe={"tcpSocket": {"port": 8080}, "failureThreshold": 60, **every},
                       livenessProbe={"httpGet": {"port": "web"}, **every},
                       readinessProbe={"grpc": {"port": 9000}, **every}, ports=[{"name": "web", "containerPort": 8080}])
    confined = {"securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}}
    namespace.apply(peer_authentication("strict", "STRICT"), service("server", 80, 8080),
                    pod("server", "node1", containers=[probed], **confined))
    wait_until(lambda: any("statuscode: 500" in text for text in namespace.events("server", "Unhealthy")),
               "the gRPC probe to fail while nothing serves it")
    lab.inside(with_address(namespace, "server")).spawn(sys.executable, ROOT / "tests/e2e/health_server.py", 9000)
    server = namespace.pod("server")
    assert_refused(lab.node("node1"), server.ip, 8080)

    fetch = "test $(wget -qO- server) = server"
    namespace.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": {
        "backoffLimit": 0, "template": template("job", restartPolicy="Never", containers=[container(script=fetch)],
                                                initContainers=[container("first", fetch)], **confined)}})
    namespace.kubectl("wait", "--for=condition=Complete", "--timeout=90s", "job/job")
    assert server.restarts == 0


def test_an_init_container_captures_where_there_is_no_agent(lab, mesh, new_namespace):
    namespace = new_namespace(meshed=False)
    written = lab.lateen("inject", "--from-cluster", "--capture=init", "-f", "-",
                         input=json.dumps(pod("own", "node1"))).stdout
    namespace.kubectl("apply", "-f", "-", input=written)
    (server,) = new_namespace().start(pod("server", "node2"))
    own = namespace.pod("own")
    assert names_of(own.read(), "initContainers")[0] == "istio-init"
    assert_tunnelled(lab, own, server)
    assert_tunnelled(lab, server, own)


def validation_of(namespace, name):
    (status, *_) = namespace.read_pod(name)["status"].get("initContainerStatuses", [{}])
    return (status.get("lastState") or status.get("state", {})).get("terminated", {})


def test_a_pod_that_starts_without_the_plugin_waits_and_each_mode_deals_with_it(lab, mesh, new_namespace):
    namespace = new_namespace(meshed=False, labels=INJECTED)
    lab.install(agent={"nodeSelector": {"kubernetes.io/hostname": "node1"}},
                proxy={"nodeSelector": {"kubernetes.io/hostname": "node1"}})
    modes = {"repair": "RepairBrokenPod", "label": "LabelBrokenPod", "delete": "DeleteBrokenPod"}
    namespace.apply(*(pod(mode, "node2") for mode in modes), pod("other", "node2", labels=OUTSIDE | {
        "sidecar.istio.io/inject": "false"}))
    wait_until(lambda: all(validation_of(namespace, mode).get("exitCode") == 126 for mode in modes), "three failures")

    for mode, reason in modes.items():
        assert "waiting" in namespace.read_pod(mode)["status"]["containerStatuses"][0]["state"]
        lab.install(agent={"repair": mode, "env": {"REPAIR_LABEL_SELECTORS": f"app={mode}"}})
        wait_until(lambda: namespace.events(mode, reason), reason)
        assert lab.metrics("agent", "node2").total("istio_cni_repair_pods_repaired_total", type=mode, result="success")
    assert namespace.pod("repair").fetch(namespace.pod("other").ip) == "other"
    assert namespace.read_pod("label")["metadata"]["labels"]["cni.istio.io/uninitialized"] == "true"
    wait_until(lambda: not namespace.read_pod("delete"), "the pod to go")

    agent = f"--as=system:serviceaccount:{SYSTEM}:lateen-agent"
    refusal = namespace.kubectl(agent, "delete", "pod", "other", check=False)
    assert refusal.returncode != 0 and "the Lateen agent may" in refusal.stderr
