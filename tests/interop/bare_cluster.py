"""istiod on a lab with no nodes, whose network leads nowhere else."""

import contextlib
import http.client
import os
import subprocess
from pathlib import Path

from cluster import SYSTEM, Cluster, wait_until
from istio import path_from
from kube_lab import KUBE_LAB, kube_lab, running_lab, socket_in

ISTIOD_PORT = 15012
ZONE = {"topology.kubernetes.io/region": "north", "topology.kubernetes.io/zone": "north-a"}


def gateway_api_definition(kind, plural, scope):
    version = {"served": True, "subresources": {"status": {}},
               "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}}
    return {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural}.gateway.networking.k8s.io",
                         "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}},
            "spec": {"group": "gateway.networking.k8s.io", "scope": scope, "names": {"kind": kind, "plural": plural},
                     "versions": [{"name": name, "storage": name == "v1", **version} for name in ("v1", "v1beta1")]}}


class BareCluster(contextlib.ExitStack):
    """Lasts for a `with` block. `roots` and `token` are what a node proxy needs to reach a control plane in `netns`."""

    def __init__(self, directory):
        super().__init__()
        self._directory = directory
        self._programs, self._charts = map(path_from, ("LATEEN_ISTIO_BIN", "LATEEN_ISTIO_CHARTS"))

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self._start()
            on_failure.pop_all()
        return self

    def _start(self):
        self.enter_context(running_lab("--nodes", "0", "--dual-stack"))
        cluster = self.cluster = self.enter_context(contextlib.closing(Cluster({}, prefix=(KUBE_LAB, "run"))))
        kubeconfig = Path(kube_lab("kubeconfig").stdout.strip())
        self.netns = f"/proc/{(kubeconfig.parents[1] / 'control/pid').read_text().split()[0]}/ns/net"
        cluster.helm("upgrade", "--install", "istio-base", self._charts / "base", "--create-namespace", "--set",
                     "defaultRevision=")
        cluster.apply(gateway_api_definition("Gateway", "gateways", "Namespaced"),
                      gateway_api_definition("GatewayClass", "gatewayclasses", "Cluster"),
                      {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node1", "labels": ZONE}})
        # Its controllers for gateways would overwrite the addresses that the manifests give them.
        self.enter_context(self.serving(
            8080, self._programs / "pilot-discovery", "discovery", "--kubeconfig", kubeconfig,
            PILOT_ENABLE_AMBIENT="true", POD_NAME="istiod", POD_NAMESPACE=SYSTEM, REVISION="default",
            PILOT_ENABLE_GATEWAY_API_DEPLOYMENT_CONTROLLER="false", PILOT_ENABLE_GATEWAY_API_STATUS="false"))
        roots = wait_until(lambda: cluster.get(f"/api/v1/namespaces/{SYSTEM}/configmaps/istio-ca-root-cert"), "roots")
        self.roots = roots["data"]["root-cert.pem"]
        self.token = cluster.kubectl("create", "token", "default", "-n", SYSTEM, "--audience=istio-ca").stdout.strip()

    @contextlib.contextmanager
    def serving(self, port, *argv, **variables):
        """Runs a control plane, and waits until `port` says that it is ready."""
        def is_ready():
            assert process.poll() is None, f"{argv[0]} has exited; see {log.name}"
            with contextlib.suppress(OSError), contextlib.closing(http.client.HTTPConnection("localhost")) as client:
                client.sock = socket_in(self.netns)
                client.sock.connect(("127.0.0.1", port))
                client.request("GET", "/ready")
                return client.getresponse().status == 200

        with open(self._directory / f"{argv[0].name}.log", "w") as log, subprocess.Popen(
                [KUBE_LAB, "run", *argv], cwd=self._directory, stdout=log, stderr=log,
                env=os.environ | variables) as process:
            try:
                wait_until(is_ready, f"{argv[0].name} to be ready")
                yield
            finally:
                process.terminate()
        assert process.returncode == 0, f"see {log.name}"
