"""Two linked labs with one mesh, set up as docs/multi-cluster.md says."""

import contextlib
import json
import uuid

from cluster import MODE_LABEL, SYSTEM, Namespace, merged, wait_until
from kube_lab import Lab, kube_lab, running_lab
from manifests import service, with_metadata
from pki import Authority
from traffic import background
from workloads import account, pod

NAMES = "west", "east"
GLOBAL = {"istio.io/global": "true"}
GATEWAY_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
    "metadata": {"name": "gateways.gateway.networking.k8s.io",
                 "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"}},
    "spec": {"group": "gateway.networking.k8s.io", "scope": "Namespaced",
             "names": {"kind": "Gateway", "plural": "gateways"},
             "versions": [{"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}, "schema": {
                 "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}}]}}


def in_both(function, *columns):
    return [each.result() for each in [background(function, *row) for row in zip(*columns)]]


def values_for(lab, name, flat):
    """The gateway takes the proxy's defaults, which say where sanitizers report."""
    gateway = {**lab.defaults["proxy"], "enabled": not flat, "replicas": 1, "terminationGracePeriodSeconds": 10,
               "service": {"type": "ClusterIP", "externalIPs": [lab.node("node1").ip]}}
    return {"clusterName": name, "network": "" if flat else name, "multiCluster": {"enabled": True},
            "control": {"replicas": 1}, "gateway": gateway}


def prepare(lab, name, root, flat):
    lab.kubectl("label", "node", "node1", f"topology.kubernetes.io/region={name}")
    lab.apply(GATEWAY_CRD, {"apiVersion": "v1", "kind": "Namespace", "metadata": {
        "name": SYSTEM, "labels": {"topology.istio.io/network": "shared" if flat else name}}})
    lab.root = root
    lab.apply(Authority(parent=root).cacerts("istio"))
    lab.kubectl("wait", "--for=condition=Established", "crd", GATEWAY_CRD["metadata"]["name"])
    lab.values = values_for(lab, name, flat)
    lab.lateen("install", "-f", "-", input=json.dumps(merged(lab.defaults, lab.values)))


def introduce(lab, name, other):
    other.kubectl("apply", "-f", "-", input=lab.lateen("remote-secret", "--name", name).stdout)


@contextlib.contextmanager
def linked_labs(flat):
    """Apart from a flat link, they have the same pod range, and so pods with the same addresses."""
    suffix = uuid.uuid4().hex[:6]
    with contextlib.ExitStack() as stack:
        def start(name, subnet):
            flags = "--nodes", 1, "--subnet", subnet, "--pod-subnet", subnet if flat else 30
            stack.enter_context(running_lab(*flags, lab=f"{name}-{suffix}"))
            return stack.enter_context(contextlib.closing(Lab(f"{name}-{suffix}")))

        labs = in_both(start, NAMES, (31, 32))
        kube_lab("link", labs[1].name, "flat" if flat else "hosts", lab=labs[0].name)
        root = Authority()
        in_both(lambda lab, name: prepare(lab, name, root, flat), labs, NAMES)
        in_both(introduce, labs, NAMES, labs[::-1])
        for lab in labs:
            stack.callback(lab.release)
        yield labs


class Shop(Namespace):
    """The same namespace in each cluster, with a client, and a server that answers with the cluster's name."""

    def __init__(self, lab, name):
        self.cluster, self.name, self.here = lab, "shop", name
        lab.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop",
                                                                         "labels": {MODE_LABEL: "ambient"}}})
        self.apply(account("server"), account(f"{name}-client"), self.service("server", GLOBAL))
        (self.client,) = self.start(pod("client", serviceAccountName=f"{name}-client"))
        self.start_server()

    def start_server(self):
        (self.server,) = self.start(pod(self.here, labels={"app": "server"}, serviceAccountName="server"))

    @staticmethod
    def service(name, labels, port=80, target=8080, **spec):
        item = with_metadata(service(name, port, target, "server"), labels=labels)
        item["spec"].update(spec)
        return item

    def answers(self, host="server", count=24):
        """Who answers that many requests. "-" is a failure."""
        script = f"for i in $(seq {count}); do timeout 30 wget -qO- {host} 2>/dev/null || echo -; done"
        return set(self.client.exec("sh", "-c", script).stdout.split())

    def await_answers(self, *names, **options):
        wait_until(lambda: self.answers(**options) == set(names), f"answers from exactly {names}", 60)
