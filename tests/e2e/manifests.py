"""Small Kubernetes objects, as dictionaries. A name is "namespace/name", or just "name" in `default`.

A pod or deployment carries the label app=<name> and runs as the service account <name>, unless told otherwise.
"""

import json
from pathlib import Path
from typing import Any

Object = dict[str, Any]
Labels = dict[str, str]

# Labels that keep a pod out of the mesh, whatever its namespace says.
OUTSIDE = {"istio.io/dataplane-mode": "none"}
# Labels of a pod that has no proxy, and answers HBONE itself.
SPEAKS_HBONE = {**OUTSIDE, "networking.istio.io/tunnel": "http"}
# The flags that read a mesh with slices, entries and a waypoint.
SHOWCASE = [f"--filename={Path(__file__).parents[1]}/interop/manifests/{name}.yaml"
            for name in ("endpoint-slices", "resolutions", "sandwich")]


def namespace(name: str, meshed: bool = True) -> Object:
    labels = {"istio.io/dataplane-mode": "ambient"} if meshed else {}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def pod(name: str, node: str | None = None, account: str | None = None, labels: Labels | None = None) -> Object:
    metadata = _metadata(name)
    metadata["labels"] = {"app": metadata["name"], **(labels or {})}
    spec = {"serviceAccountName": account or metadata["name"], "containers": [{"name": "app", "image": "app"}]}
    if node:
        spec["nodeName"] = node
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def deployment(name: str, replicas: int = 1, **pod_options: Any) -> Object:
    template = pod(name, **pod_options)
    labels = template["metadata"]["labels"]
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": labels.copy()},
        "template": {"metadata": {"labels": labels}, "spec": template["spec"]},
    }
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": _metadata(name), "spec": spec}


def service(name: str, port: int, target_port: int | None = None, app: str | None = None) -> Object:
    """Selects the pods labelled app=<app>, by default those of its own name."""
    metadata = _metadata(name)
    spec = {"selector": {"app": app or metadata["name"]}, "ports": [{"port": port, "targetPort": target_port or port}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def service_entry(name: str, host: str, port: int, **spec: Any) -> Object:
    """Its one port is named "tcp"."""
    spec = {"hosts": [host], "ports": [{"name": "tcp", "number": port}], **spec}
    return {"apiVersion": "networking.istio.io/v1", "kind": "ServiceEntry", "metadata": _metadata(name), "spec": spec}


def workload_entry(name: str, address: str, **spec: Any) -> Object:
    spec = {"address": address, **spec}
    return {"apiVersion": "networking.istio.io/v1", "kind": "WorkloadEntry", "metadata": _metadata(name), "spec": spec}


def sliced_service(name: str, ports: dict[int, int], endpoints: list[Object]) -> list[Object]:
    """A Service without a selector, and its EndpointSlice. `ports` maps the one's ports to the other's."""
    metadata = _metadata(name)
    spec = {"ports": [{"name": f"p{port}", "port": port} for port in ports]}
    return [
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec},
        {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {**metadata, "labels": {"kubernetes.io/service-name": metadata["name"]}},
            "addressType": "IPv4",
            "ports": [{"name": f"p{port}", "port": target} for port, target in ports.items()],
            "endpoints": endpoints,
        },
    ]


def pod_endpoint(name: str) -> Object:
    """For a slice. The mesh takes the address from the pod."""
    return {"addresses": ["192.0.2.1"], "targetRef": {"kind": "Pod", **_metadata(name)}}


def mesh_settings(**settings: Any) -> Object:
    data = {"mesh": json.dumps(settings)}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": _metadata("istio-system/istio"), "data": data}


def policy(name: str, *rules: Object, action: str = "ALLOW", app: str | None = None) -> Object:
    """An AuthorizationPolicy for the pods labelled app=<app>, or for the whole namespace."""
    return _security("AuthorizationPolicy", name, app, {"action": action, "rules": list(rules)})


def from_accounts(*accounts: str) -> Object:
    """A rule that matches those service accounts."""
    principals = ["cluster.local/ns/{namespace}/sa/{name}".format(**_metadata(account)) for account in accounts]
    return {"from": [{"source": {"principals": principals}}]}


def to_ports(*ports: int) -> Object:
    """A rule that matches those ports."""
    return {"to": [{"operation": {"ports": [str(port) for port in ports]}}]}


def peer_authentication(name: str, mode: str, app: str | None = None) -> Object:
    return _security("PeerAuthentication", name, app, {"mtls": {"mode": mode}})


def network_policy(name: str, app: str | None = None, **spec: Any) -> Object:
    spec = {"podSelector": {"matchLabels": {"app": app}} if app else {}, **spec}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": _metadata(name), "spec": spec}


def with_metadata(item: Object, **fields: Labels) -> Object:
    """A copy with more labels or annotations."""
    more = {key: {**item["metadata"].get(key, {}), **values} for key, values in fields.items()}
    return {**item, "metadata": {**item["metadata"], **more}}


def _security(kind: str, name: str, app: str | None, spec: Object) -> Object:
    if app:
        spec["selector"] = {"matchLabels": {"app": app}}
    return {"apiVersion": "security.istio.io/v1", "kind": kind, "metadata": _metadata(name), "spec": spec}


def _metadata(name: str) -> Object:
    namespace_name, _, short_name = name.rpartition("/")
    return {"namespace": namespace_name or "default", "name": short_name}
