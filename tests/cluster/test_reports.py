"""What Lateen does not act on is reported, with the chart's own rights and webhook."""

import json

import pytest

from cluster import wait_until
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
    def warnings():
        found = json.loads(namespace.kubectl("get", "events", "--field-selector=reason=NotActedOn", "-ojson").stdout)
        return {item["involvedObject"]["kind"]: item["message"] for item in found["items"]}

    hidden = service("cart", 80)
    hidden["metadata"]["annotations"] = {"networking.istio.io/exportTo": "."}
    assert "Warning: Lateen does not act on kind VirtualService" in namespace.apply(ROUTES, hidden).stderr
    listed = mesh.run(LATEEN, "get", "services", "-n", namespace.name)
    assert f"VirtualService {namespace.name}/routes is left out" in listed.stderr
    wait_until(lambda: len(warnings()) == 2, "both Events")
    assert "exportTo: hides nothing" in warnings()["Service"]
    assert "does not act on virtualservices" in namespace.kubectl("describe", "virtualservice", "routes").stdout
