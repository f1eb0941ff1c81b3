"""Drives a Kubernetes cluster, and the chart on it. kube_lab.py adds what only the lab allows.

    from workloads import pod

    def test_greeting(mesh, namespace):         # The chart is installed; the namespace is new, and labelled.
        client, server = namespace.start(pod("client", mesh.nodes[0]), pod("server", mesh.nodes[1]))
        assert client.fetch(server.ip) == "server"

    def test_sockets(lab, mesh, namespace):     # `lab` is the same object as `mesh`. It skips the test elsewhere.
        client, server = namespace.start(pod("client", "node1"), pod("server", "node2"))
        assert_talks(*connected_pair(lab.inside(client), lab.inside(server)))
        lab.node("node1").exec("nft", "list", "ruleset")

A test may call `install` with other values, or `uninstall`: `mesh` puts the defaults back for the next.
"""

import contextlib
import http.client
import json
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import yaml

import harness
from harness import LATEEN, ROOT, Metrics

CHART = ROOT / "deploy/chart"
SYSTEM = "istio-system"
MODE_LABEL = "istio.io/dataplane-mode"
REDIRECTION = "ambient.istio.io/redirection"
# Seconds for what involves a kubelet. Only a failing test waits that long.
PATIENCE = 120


def wait_until(condition, what, timeout=PATIENCE):
    return harness.wait_until(condition, what, timeout)


def run(*argv, check=True, **options):
    argv = [str(arg) for arg in argv]
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    result = subprocess.run(argv, capture_output=True, encoding="utf-8", errors="replace", **options)
    assert result.returncode == 0 or not check, f"{' '.join(argv)}:\n{result.stdout}{result.stderr}"
    return result


def merged(base, changes):
    """Helm values, the second laid over the first."""
    result = dict(base)
    for key, value in changes.items():
        result[key] = merged(base.get(key, {}), value) if isinstance(value, dict) else value
    return result


def is_ready(pod):
    conditions = {entry["type"]: entry["status"] for entry in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def bracketed(host):
    return f"[{host}]" if ":" in host else host


class Pod:
    """A pod that has started. `read` and the properties ask the API server afresh."""

    def __init__(self, cluster, found):
        self.cluster = cluster
        self.namespace, self.name = found["metadata"]["namespace"], found["metadata"]["name"]
        self.node = found["spec"]["nodeName"]
        self.ips = [entry["ip"] for entry in found["status"]["podIPs"]]
        self.ip = self.ips[0]

    def read(self):
        return self.cluster.get(f"/api/v1/namespaces/{self.namespace}/pods/{self.name}")

    @property
    def redirection(self):
        return self.read()["metadata"].get("annotations", {}).get(REDIRECTION)

    @property
    def restarts(self):
        return sum(container["restartCount"] for container in self.read()["status"]["containerStatuses"])

    def exec(self, *argv, **options):
        return self.cluster.kubectl("exec", "-i", "-n", self.namespace, self.name, "--", *argv, **options)

    def fetch(self, host, port=8080, path="/"):
        """The body of one HTTP response, or None. A pod of workloads.py answers with its name."""
        url = f"http://{bracketed(host)}:{port}{path}"
        result = self.exec("sh", "-c", 'timeout 10 wget -qO- "$0" || echo FAILED', url)
        return None if result.stdout.endswith("FAILED\n") else result.stdout.strip()


class Namespace:
    def __init__(self, cluster, meshed=True, labels=None):
        self.cluster = cluster
        self.name = f"lateen-test-{uuid.uuid4().hex[:6]}"
        labels = {**({MODE_LABEL: "ambient"} if meshed else {}), **(labels or {})}
        cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name, "labels": labels}})
        wait_until(lambda: cluster.get(f"/api/v1/namespaces/{self.name}/serviceaccounts/default"), "its account")

    def kubectl(self, *args, **options):
        return self.cluster.kubectl("-n", self.name, *args, **options)

    def apply(self, *objects, **options):
        """They go in this namespace, whichever they name, so tests/e2e/manifests.py serves here too."""
        moved = [{**item, "metadata": {**item["metadata"], "namespace": self.name}} for item in objects]
        return self.cluster.apply(*moved, **options)

    def start(self, *objects):
        """Applies them, and returns the pods among them once those are ready."""
        self.apply(*objects)
        return [self.pod(item["metadata"]["name"]) for item in objects if item["kind"] == "Pod"]

    def read_pod(self, name):
        return self.cluster.get(f"/api/v1/namespaces/{self.name}/pods/{name}")

    def pod(self, name):
        """Waits until it is ready."""
        found = wait_until(lambda: (pod := self.read_pod(name)) and is_ready(pod) and pod, f"pod {name} to be ready")
        return Pod(self.cluster, found)

    def events(self, name, reason):
        found = self.cluster.get(f"/api/v1/namespaces/{self.name}/events"
                                 f"?fieldSelector=involvedObject.name={name},reason={reason}")
        return [event["message"] for event in found["items"]]

    def wait_for_refusal(self, name, text):
        """Until a CNI plugin has failed that pod's start with that text."""
        wait_until(lambda: any(text in message for message in self.events(name, "FailedCreatePodSandBox")),
                   f"{name} to be refused")

    def set_meshed(self, meshed):
        label = f"{MODE_LABEL}=ambient" if meshed else f"{MODE_LABEL}-"
        self.cluster.kubectl("label", "--overwrite", "namespace", self.name, label)

    def delete(self):
        # A namespace waits 5 s before it deletes its pods, which would run into the next test.
        self.kubectl("delete", "deployments,statefulsets,jobs,pods", "--all", "--wait=false")
        self.cluster.kubectl("delete", "namespace", self.name, "--wait=false")


class Cluster:
    """The cluster of $KUBECONFIG. `defaults` are the Helm values that every install gets."""

    def __init__(self, defaults, prefix=()):
        self.defaults = merged({"crds": {"install": True}}, defaults)
        self.values = None  # Those given to the last `install`; None if there is no release.
        self.prefix = prefix
        self._held = contextlib.ExitStack()
        # Polling through one kubectl costs far less than starting one for each look.
        self._socket = Path(self._held.enter_context(tempfile.TemporaryDirectory())) / "api"
        self._held.enter_context(self.running("kubectl", "proxy", f"--unix-socket={self._socket}"))
        listed = wait_until(lambda: self._socket.exists() and self.get("/api/v1/nodes"), "the API server", 30)["items"]
        self.nodes = [node["metadata"]["name"] for node in listed if not node["spec"].get("taints")]

    def close(self):
        self._held.close()

    def run(self, *argv, **options):
        """Runs a program of this machine as a client of the cluster."""
        return run(*self.prefix, *argv, **options)

    @contextlib.contextmanager
    def running(self, *argv):
        with subprocess.Popen([*self.prefix, *argv], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                              stderr=subprocess.DEVNULL, encoding="utf-8") as child:
            try:
                yield child
            finally:
                child.terminate()

    def kubectl(self, *args, **options):
        return self.run("kubectl", *args, **options)

    def lateen(self, *args, **options):
        return self.run(LATEEN, *args, **options)

    def helm(self, *args, **options):
        return self.run("helm", "--namespace", SYSTEM, *args, **options)

    def apply(self, *objects, **options):
        return self.kubectl("apply", "--server-side", "-f", "-", input=yaml.safe_dump_all(objects), **options)

    def exchange(self, method, path, body=None, headers=None):
        """One request to the API server, for its status and text. A PATCH is a merge patch."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(PATIENCE)
            connection.sock.connect(str(self._socket))
            connection.request(method, path, body and json.dumps(body), {"Content-Type": kind, **(headers or {})})
            response = connection.getresponse()
            return response.status, response.read().decode()

    def request(self, method, path, body=None):
        """None unless it succeeds."""
        status, text = self.exchange(method, path, body)
        return text if status in (200, 201) else None

    def get_text(self, path):
        return self.request("GET", path)

    def get(self, path):
        return json.loads(self.get_text(path) or "null")

    def install(self, *flags, wait=True, chart=CHART, **values):
        """Installs or upgrades. Values of an earlier call are forgotten."""
        self.values = values
        self.helm("upgrade", "--install", "lateen", chart, "--create-namespace", "--reset-values", *flags, "-f", "-",
                  input=json.dumps(merged(self.defaults, values)))
        if wait:
            self.wait_for_mesh()

    def ensure_mesh(self):
        if self.values != {}:
            self.install(wait=False)
        self.wait_for_mesh()

    def uninstall(self):
        self.helm("uninstall", "lateen", "--ignore-not-found", f"--timeout={PATIENCE}s")
        self.values = None
        wait_until(lambda: not self._mesh_pods("part-of=lateen"), "the mesh's pods to go")

    def pods_rolled_out(self):
        """How many pods Lateen's parts should have; None while anything in its namespace is being updated."""
        listed = [self.get(f"/apis/apps/v1/namespaces/{SYSTEM}/{kind}") for kind in ("daemonsets", "deployments")]
        if None in listed:
            return None
        wanted = 0
        for item in (item for found in listed for item in found["items"]):
            status = item["status"]
            count = item["spec"].get("replicas", status.get("desiredNumberScheduled"))
            updated = status.get("updatedReplicas", status.get("updatedNumberScheduled", 0))
            if status.get("observedGeneration") != item["metadata"]["generation"] or updated != count:
                return None
            wanted += count if item["metadata"]["name"].startswith("lateen-") else 0
        return wanted

    def wait_for_mesh(self):
        """Until every part is rolled out and ready, and no old pod is left."""
        def settled():
            wanted = self.pods_rolled_out()
            return wanted is not None and len(pods := self._mesh_pods("part-of=lateen")) == wanted and all(
                map(is_ready, pods))

        wait_until(settled, "the mesh to be ready")

    def role_pods(self, role, node=None):
        """The ready pods of "control", "agent" or "proxy"."""
        pods = [Pod(self, found) for found in self._mesh_pods(f"name=lateen-{role}") if is_ready(found)]
        return [pod for pod in pods if node in (None, pod.node)]

    def metrics(self, role, node=None):
        return self.pod_metrics(self.role_pods(role, node)[0], 15020 if role == "proxy" else 15014)

    def pod_metrics(self, pod, port):
        text = self.get_text(f"/api/v1/namespaces/{SYSTEM}/pods/{pod.name}:{port}/proxy/metrics")
        assert text, f"{pod.name} gave no metrics"
        return Metrics(text)

    def diagnoses(self):
        """Titles and texts, for the report of a test that failed."""
        for title, args in {
            "Pods": ["get", "pods", "-A", "-o", "wide"],
            "Warnings": ["get", "events", "-A", "--field-selector=type=Warning", "--sort-by=lastTimestamp"],
            **{f"Logs of {role}": ["logs", "-n", SYSTEM, f"-lapp.kubernetes.io/name=lateen-{role}", "--prefix",
                                   "--tail=20"] for role in ("control", "agent", "proxy", "uninstall")},
        }.items():
            result = self.kubectl("--request-timeout=5s", *args, check=False)
            yield title, "\n".join((result.stdout + result.stderr).splitlines()[-40:])

    def complete(self, report):
        """Fails pytest's report if a sanitizer has spoken, and adds the diagnoses to one that has failed."""
        if found := self.take_sanitizer_reports():
            if not report.failed:
                report.outcome, report.longrepr = "failed", "A sanitizer reported an error"
            report.longrepr = f"{report.longrepr}\n\n{found}"
        if report.failed:
            report.sections.extend(self.diagnoses())

    def take_sanitizer_reports(self):
        return ""

    def release(self):
        """Ends what one test opened."""

    def _mesh_pods(self, selector):
        return self.get(f"/api/v1/namespaces/{SYSTEM}/pods?labelSelector=app.kubernetes.io/{selector}")["items"]
