"""What Lateen does not act on is reported, with the chart's own rights and webhook."""

from cluster import SYSTEM, wait_until
from manifests import service

ROUTES = {"apiVersion": "networking.istio.io/v1", "kind": "VirtualService", "metadata": {"name": "routes"}, "spec": {}}
CRD = "virtualservices.networking.istio.io"


def test_kinds_and_fields_that_have_no_effect(mesh, namespace, late_crd):
    hidden = service("cart", 80)
    hidden["metadata"]["annotations"] = {"networking.istio.io/exportTo": "."}
    wait_until(lambda: "Warning: Lateen does not act on kind VirtualService" in namespace.apply(ROUTES, hidden).stderr,
               "the webhook, which is skipped while it is slow")
    listed = mesh.lateen("get", "services", "-n", namespace.name)
    assert f"VirtualService {namespace.name}/routes is left out" in listed.stderr
    wait_until(lambda: "exportTo: hides nothing" in namespace.kubectl("describe", "service", "cart").stdout, "an Event")
    # The leader can take a minute to notice the CRD, so its own report is left to the end-to-end tests.
    mesh.kubectl("auth", "can-i", "watch", CRD, "-A", f"--as=system:serviceaccount:{SYSTEM}:lateen-control")
