"""istiod and Lateen, on one API server, send the same resources but for the differences that are listed here.

Kubernetes' own controllers make the pods. The lab has no nodes, so this plays the scheduler, the kubelet and the agent.
"""

import itertools
import os
import re
import time
from pathlib import Path

import pytest
import yaml

import manifests
from bare_cluster import ISTIOD_PORT, BareCluster
from cluster import REDIRECTION, wait_until
from harness import LATEEN
from istio import path_from
from workloads import pod
from xds import Reader

# docs/istio-compatibility.md explains each. A pattern for "NAME FIELD" must match some difference of its manifest.
DIFFERENCES = {
    "endpoint-slices": [r"slices/cache\S* service.extensions"],
    "entries": [r"/entries/(allocated|networks)/\S+ workload.authorization_policies",
                r"/entries/networks/192.0.2.21 workload.network"],
    "policies": [r"policies/account-condition rules", r"policies/trust-domain \S+principals",
                 r"/no-labels workload.authorization_policies"],
    "port-modes": [r"/disabled-port workload.authorization_policies", r"_one-strict-port \(sent\)",
                   r"_open-port \(sent\)"],
    "services": [r"services/sticky\S* service.extensions", r"tcp-and-udp.*ports\[1\]"],
}
# A proxy takes these when the field is absent. Lateen then leaves it out, and istiod does not.
WORKLOAD_DEFAULTS = {"workload.cluster_id": b"Kubernetes", "workload.service_account": b"default"}

OURS = sorted(Path(__file__).with_name("manifests").glob("*.yaml"))
SAMPLES = Path(os.environ.get("LATEEN_SAMPLES", "/nonexistent"), "istio")
# These reach into the root namespace, so each needs the cluster to itself.
POLICY_SAMPLES = sorted(SAMPLES.glob("ambient-policy/*-in.yaml"))

SETTLING = 20  # Seconds for which the two may disagree. Only a failing test waits that long.
CLUSTER_WIDE = {"Namespace", "Node", "GatewayClass"}
MAKE_PODS = {"Deployment", "DaemonSet", "StatefulSet", "ReplicaSet", "ReplicationController", "Job"}
# Neither control plane makes a node proxy's resources from these, and most have no definition here.
LEFT_OUT = {"CustomResourceDefinition", "HTTPRoute", "TCPRoute", "ClusterIssuer", "Certificate", "DeploymentConfig"}


def objects_in(path, namespace):
    """Those that name no namespace go in this one. A CronJob brings a Job, as it would in time."""
    documents = [document for document in yaml.safe_load_all(path.read_text()) if document and "kind" in document]
    for item in (item for document in documents for item in document.get("items", [document])):
        if item["kind"] not in CLUSTER_WIDE:
            item["metadata"].setdefault("namespace", namespace)
        if item["kind"] == "CronJob":
            yield {"apiVersion": "batch/v1", "kind": "Job", "spec": item["spec"]["jobTemplate"]["spec"],
                   "metadata": {**item["metadata"], "name": f"{item['metadata']['name']}-29000000"}}
        if item["kind"] == "DaemonSet":  # The node is never ready.
            item["spec"]["template"]["spec"]["tolerations"] = [{"operator": "Exists"}]
        if item["kind"] not in LEFT_OUT:
            yield item


class Comparison:
    def __init__(self, cluster, istiod, lateen):
        self.cluster, self._readers = cluster, (istiod, lateen)
        self._numbers = itertools.count(1)

    def assert_same(self, objects, but_for=()):
        try:
            self._apply(objects)
            self._compare(but_for)
        finally:
            removable = [item for item in objects if item["kind"] not in ("Namespace", "Node")]
            self.cluster.kubectl("delete", "--force", "--wait=false", "--ignore-not-found", "-f", "-",
                                 input=yaml.safe_dump_all(removable))

    def _apply(self, objects):
        declared = [item for item in objects if item["kind"] == "Namespace"]
        used = {item["metadata"].get("namespace") for item in objects} - {None}
        pods = [item for item in objects if item["kind"] == "Pod"]
        accounts = {(item["metadata"]["namespace"], spec.get("serviceAccountName", "default"))
                    for item in objects if item["kind"] in {"Pod", *MAKE_PODS}
                    for spec in [item["spec"].get("template", item)["spec"]]}
        self.cluster.apply(*(manifests.namespace(name) for name in sorted(used)), *declared, *(
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": namespace, "name": name}}
            for namespace, name in accounts))
        self.cluster.kubectl("apply", "--server-side", "--force-conflicts", "--validate=false", "-f", "-",
                             input=yaml.safe_dump_all(objects))
        if with_status := [item for item in objects if item.get("status")]:
            self.cluster.kubectl("apply", "--server-side", "--force-conflicts", "--subresource=status", "-f", "-",
                                 input=yaml.safe_dump_all(with_status))
        scripted = {(item["metadata"]["namespace"], item["metadata"]["name"]) for item in pods if item.get("status")}
        makers = [item["metadata"] for item in objects if item["kind"] in {"Pod", *MAKE_PODS}]
        wait_until(lambda: self._run_pods(used, scripted, makers), "every workload to have a pod")

    def _run_pods(self, namespaces, scripted, makers):
        found = [item for item in self.cluster.get("/api/v1/pods")["items"]
                 if item["metadata"]["namespace"] in namespaces and "deletionTimestamp" not in item["metadata"]]
        names = [(item["metadata"]["namespace"], item["metadata"]["name"]) for item in found]
        for name, item in zip(names, found):
            if name not in scripted and "podIP" not in item["status"]:
                self._run_pod(*name)
        return all(any(namespace == maker["namespace"] and name.startswith(maker["name"][:50])
                       for namespace, name in names) for maker in makers)

    def _run_pod(self, namespace, name):
        path, number = f"/api/v1/namespaces/{namespace}/pods/{name}", next(self._numbers)
        self.cluster.request("POST", f"{path}/binding", {"metadata": {"name": name}, "target": {"name": "node1"}})
        self.cluster.request("PATCH", f"{path}/status", {
            "metadata": {"annotations": {REDIRECTION: "enabled"}},
            "status": {"phase": "Running", "podIP": f"10.99.{number // 250}.{number % 250 + 1}",
                       "conditions": [{"type": "Ready", "status": "True"}]}})

    def _mark(self):
        """Writes one more object of each common kind, and returns the name that each of their resources holds."""
        name = f"mark-{next(self._numbers)}"
        open_port = manifests.peer_authentication(f"marks/{name}", "STRICT", name)
        open_port["spec"]["portLevelMtls"] = {"80": {"mode": "PERMISSIVE"}}
        marks = [manifests.service(f"marks/{name}", 80), manifests.policy(f"marks/{name}"), open_port,
                 {**pod(name), "metadata": {"namespace": "marks", "name": name}}]
        self.cluster.apply(*marks)
        self._run_pod("marks", name)
        return re.compile(rf"{name}\b"), len(marks)

    def _compare(self, patterns):
        mark, count = self._mark()
        for reader in self._readers:
            wait_until(lambda: sum(bool(mark.search(name)) for name in reader.read()) == count, "the marks to be sent")
        deadline = time.monotonic() + SETTLING
        while faults := unexpected(list(differences(*(reader.read() for reader in self._readers))), patterns):
            assert time.monotonic() < deadline, "\n".join(faults[:60])
            # istiod can convert one of these before it has seen those above it, and does not look again.
            self.cluster.kubectl("annotate", "peerauthentications", "-A", "--all", "--overwrite",
                                 f"touched={next(self._numbers)}")


def differences(istiod, lateen):
    for name in sorted(name for name in istiod.keys() | lateen.keys() if "marks/" not in name):
        pair = [resources.get(name) for resources in (istiod, lateen)]
        if None in pair:
            pair = [{"(sent)": fields is not None} for fields in pair]
        for path in sorted(pair[0].keys() | pair[1].keys()):
            theirs, ours = (fields.get(path, WORKLOAD_DEFAULTS.get(path)) for fields in pair)
            if theirs != ours:
                yield f"{name} {path}: istiod {theirs!r}, Lateen {ours!r}"


def unexpected(lines, patterns):
    return [*(line for line in lines if not any(re.search(pattern, line) for pattern in patterns)),
            *(f"no difference is like {pattern}" for pattern in patterns
              if not any(re.search(pattern, line) for line in lines))]


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    with BareCluster(tmp_path_factory.mktemp("controls")) as bare:
        bare.cluster.apply(manifests.namespace("marks"))
        bare.enter_context(bare.serving(28080, LATEEN.resolve(), "control", "--grpc-address=:25012",
                                        "--readiness-address=:28080", "--monitoring-address="))
        yield Comparison(bare.cluster, *(bare.enter_context(Reader(bare.netns, port, bare.roots, bare.token))
                                         for port in (ISTIOD_PORT, 25012)))


@pytest.mark.parametrize("path", OURS, ids=lambda path: path.stem)
def test_our_manifests(comparison, path):
    comparison.assert_same(list(objects_in(path, path.stem)), DIFFERENCES.get(path.stem, ()))


@pytest.mark.parametrize("path", POLICY_SAMPLES, ids=[path.stem for path in POLICY_SAMPLES])
def test_istios_policy_samples(comparison, path):
    objects = list(objects_in(path, "foo"))
    selected = {**pod("a"), "metadata": {"namespace": objects[-1]["metadata"]["namespace"], "name": "a",
                                         "labels": {"app": "a"}}}
    comparison.assert_same([*objects, selected])


def test_istios_other_samples(comparison):
    """Each file has a namespace of its own."""
    path_from("LATEEN_SAMPLES")
    paths = [path for path in sorted(SAMPLES.rglob("*.yaml")) if path not in POLICY_SAMPLES]
    objects = [item for number, path in enumerate(paths) for item in objects_in(path, f"sample-{number}")]
    assert objects
    comparison.assert_same(objects)
