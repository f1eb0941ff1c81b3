"""What `lateen status` makes of the parts that only a cluster has, from a scripted API server that forwards no port."""

import json

from bare_control import running_pod
from harness import lateen
from manifests import OUTSIDE, with_metadata
from remote_cluster import RemoteCluster

GATEWAY = {"app.kubernetes.io/name": "lateen-gateway", "app.kubernetes.io/part-of": "lateen", **OUTSIDE}


def test_it_shows_the_east_west_gateway_and_counts_sidecars(tmp_path):
    gateway = running_pod("istio-system/way-in", node="node1", labels=GATEWAY)[0]
    gateway["status"] = {"containerStatuses": [{"state": {"waiting": {"reason": "ErrImagePull"}}}]}
    impostor = running_pod("shop/way-in", "10.0.0.1", labels=GATEWAY)[0]
    injected = with_metadata(running_pod("shop/cart", "10.0.0.2")[0], annotations={"sidecar.istio.io/status": "{}"})
    with RemoteCluster(tmp_path, gateway, injected) as api:
        text, as_json = (lateen("status", "--kubeconfig", api.kubeconfig(), "-o", form, check=False)
                         for form in ("text", "json"))
        api.delete(gateway, injected)
        api.put(impostor)
        without = lateen("status", "--kubeconfig", api.kubeconfig(), check=False).stdout
    health = json.loads(as_json.stdout)
    assert [(each["name"], each["node"], each["ready"]) for each in health["gateways"]] == [("way-in", "node1", False)]
    assert [(each["code"], each["name"], each["text"]) for each in health["findings"]] == [
        ("LAT0302", "way-in", "ErrImagePull")]
    assert (health["sidecars"], text.returncode) == ({"pods": 1, "synced": 0}, 1)
    assert "NOT READY" in text.stdout.partition("EAST-WEST GATEWAY")[2] and "Sidecars: 1, of which 0" in text.stdout
    assert "LAT0301" in without and "GATEWAY" not in without and "Sidecars" not in without
