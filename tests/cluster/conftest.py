"""One cluster for the whole run. cluster.py shows how to write a test, and CONTRIBUTING.md how to pick the cluster."""

import contextlib
import os

import pytest
import yaml

from cluster import Cluster, Namespace, merged
from kube_lab import Lab, running_lab

TEST_TIME_LIMIT = 400

clusters = []


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(TEST_TIME_LIMIT))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    for cluster in clusters:
        cluster.complete(report)


@contextlib.contextmanager
def own_cluster():
    """KUBECONFIG alone is not taken as consent: it is often set, and these tests install and uninstall the mesh."""
    if not os.environ.get("KUBECONFIG"):
        pytest.exit("with LATEEN_IMAGE, KUBECONFIG must name the cluster to test")
    values = dict.fromkeys(("control", "agent", "proxy"), {"image": os.environ["LATEEN_IMAGE"]})
    if path := os.environ.get("LATEEN_VALUES"):
        with open(path) as file:
            values = merged(values, yaml.safe_load(file))
    with contextlib.closing(Cluster(values)) as cluster:
        found = cluster.kubectl("get", "pods", "-A", "-oname", "-lapp in (istiod, ztunnel)").stdout
        if found or len(cluster.nodes) < 2:
            pytest.exit("the cluster must have no mesh yet, and two nodes with no taint")
        try:
            yield cluster
        finally:
            cluster.uninstall()


@contextlib.contextmanager
def lab_cluster():
    with running_lab(), contextlib.closing(Lab()) as lab:
        yield lab


@pytest.fixture(scope="session")
def cluster():
    """With or without the mesh, as the last test left it."""
    with own_cluster() if os.environ.get("LATEEN_IMAGE") else lab_cluster() as cluster:
        clusters.append(cluster)
        yield cluster
        clusters.remove(cluster)


@pytest.fixture(scope="session")
def lab(cluster):
    """The cluster, for a test that needs its nodes' insides."""
    if not isinstance(cluster, Lab):
        pytest.skip("it needs the lab's nodes")
    return cluster


@pytest.fixture
def mesh(cluster):
    """The cluster, with the chart's defaults installed and ready."""
    cluster.ensure_mesh()
    return cluster


def namespaces_that_clean_up(cluster):
    made = []

    def new(**options):
        made.append(Namespace(cluster, **options))
        return made[-1]

    yield new
    cluster.release()
    for namespace in made:
        namespace.delete()


@pytest.fixture
def new_namespace(cluster):
    """Call it, perhaps with meshed=False or labels, for a namespace that lasts for this test."""
    yield from namespaces_that_clean_up(cluster)


@pytest.fixture(scope="module")
def new_module_namespace(cluster):
    yield from namespaces_that_clean_up(cluster)


@pytest.fixture
def namespace(new_namespace):
    return new_namespace()


@pytest.fixture
def late_crd(mesh):
    """For VirtualServices, which the chart has none for."""
    name = "virtualservices.networking.istio.io"
    if mesh.get(f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}"):
        yield
        return
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    mesh.apply({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name},
                "spec": {"group": "networking.istio.io", "scope": "Namespaced",
                         "names": {"kind": "VirtualService", "plural": "virtualservices"},
                         "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}]}})
    mesh.kubectl("wait", "--for=condition=Established", "crd", name)
    yield
    mesh.kubectl("delete", "crd", name)


@pytest.fixture(autouse=True)
def release_sockets():
    yield
    for cluster in clusters:
        cluster.release()
