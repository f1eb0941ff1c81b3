"""What Lateen does not act on is reported, with the chart's own rights and webhook."""

import pytest

from cluster import SYSTEM, wait_until
from harness import LATEEN
from manifests import service

ROUTES = {"apiVersion": "networking.istio.io/v1", "kind": "VirtualService", "metadata": {"name": "routes"}, "spec": {}}
CRD = "virtualservices.networking.istio.io"


@pytest.fixture
def late_crd(mesh):
    if mesh.get(f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{CRD}"):
        yield
        return
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    mesh.apply({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": CRD},
                "spec": {"group": "networking.istio.io", "scope": "Namespaced",
                         "names": {"kind": "VirtualService", "plural": "virtualservices"},
                         "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}]}})
    mesh.kubectl("wait", "--for=condition=Established", "crd", CRD)
    yield
    mesh.kubectl("delete", "crd", CRD)


def test_kinds_and_fields_that_have_no_effect(mesh, namespace, late_crd):
    hidden = service("cart", 80)
    hidden["metadata"]["annotations"] = {"networking.istio.io/exportTo": "."}
    wait_until(lambda: "Warning: Lateen does not act on kind VirtualService" in namespace.apply(ROUTES, hidden).stderr,
               "the webhook, which is skipped while it is slow")
    listed = mesh.run(LATEEN, "get", "services", "-n", namespace.name)
    assert f"VirtualService {namespace.name}/routes is left out" in listed.stderr
    wait_until(lambda: "exportTo: hides nothing" in namespace.kubectl("describe", "service", "cart").stdout, "an Event")
    # The leader can take a minute to notice the CRD, so its own report is left to the end-to-end tests.
    mesh.kubectl("auth", "can-i", "watch", CRD, "-A", f"--as=system:serviceaccount:{SYSTEM}:lateen-control")
