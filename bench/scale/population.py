"""The objects of a large cluster, as its controllers and kubelets would have left them.

Each application is a Deployment's ten pods, a service account, a Service and its EndpointSlice. They are spread over 50
namespaces, with 50 pods on a node. A pod has one container with probes, resources and a dozen variables, and the usual
labels, token volume, tolerations and status: 4 KB of JSON, and 7 KB with its managedFields.
"""

import hashlib
import ipaddress
import uuid
from typing import Any, Iterator

Object = dict[str, Any]

SYSTEM = "istio-system"
PROXY_ACCOUNT = "ztunnel"  # Both control planes trust it.
REPLICAS, PODS_ON_A_NODE, NAMESPACES = 10, 50, 50
TIME = "2025-01-02T03:04:05Z"
TOKEN_MOUNT = {"name": "kube-api-access-x7k2p", "readOnly": True,
               "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}
TOKEN_VOLUME = {"name": TOKEN_MOUNT["name"], "projected": {"defaultMode": 420, "sources": [
    {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
    {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
    {"downwardAPI": {"items": [
        {"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}}]}}]}}
RESOURCES = {"limits": {"memory": "512Mi"}, "requests": {"cpu": "100m", "memory": "128Mi"}}
PROBE = {"httpGet": {"path": "/healthz", "port": "http", "scheme": "HTTP"}, "timeoutSeconds": 1, "periodSeconds": 10,
         "successThreshold": 1, "failureThreshold": 3}
CONDITIONS = "PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def uid_of(*names: str) -> str:
    return str(uuid.UUID(digest("/".join(names))[:32]))


def address(first: str, offset: int) -> str:
    return str(ipaddress.IPv4Address(first) + offset)


def new_object(kind: str, name: str, namespace: str = "", version: str = "v1", **metadata: Any) -> Object:
    place = {"namespace": namespace} if namespace else {}
    return {"apiVersion": version, "kind": kind, "metadata": {
        "name": name, **place, "uid": uid_of(kind, namespace, name), "creationTimestamp": TIME, **metadata}}


def plural_of(item: Object) -> str:
    kind = str(item["kind"]).lower()
    return f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}s"


def key_of(item: Object) -> str:
    """The object's path in a directory store, and below /registry in etcd."""
    return "/".join(filter(None, (plural_of(item), item["metadata"].get("namespace"), item["metadata"]["name"])))


def conditions(ready: bool) -> list[Object]:
    return [{"type": name, "status": str(ready or not name.endswith("Ready")), "lastProbeTime": None,
             "lastTransitionTime": TIME} for name in CONDITIONS]


def fields_of(value: Any) -> Object:
    """In the notation of managedFields. Lists whose items have none of these keys are atomic."""
    if isinstance(value, dict):
        return {f"f:{key}": fields_of(item) for key, item in value.items()}
    keys = "mountPath", "uid", "name", "type", "ip"
    if isinstance(value, list) and (key := next((key for key in keys if key in value[0]), None)):
        return {f'k:{{"{key}":"{item[key]}"}}': {".": {}, **fields_of(item)} for item in value}
    return {}


def with_managed_fields(pod: Object) -> Object:
    metadata, spec, status = pod["metadata"], pod["spec"], pod["status"]
    containers = [{**item, "ports": None, "volumeMounts": None} for item in spec["containers"]]
    created = {"metadata": {key: metadata[key] for key in ("annotations", "labels", "ownerReferences")},
               "spec": {**spec, "containers": containers, "volumes": None}}
    entry = {"operation": "Update", "apiVersion": "v1", "time": TIME, "fieldsType": "FieldsV1"}
    return {**pod, "metadata": {**metadata, "managedFields": [
        {"manager": "kube-controller-manager", **entry, "fieldsV1": fields_of(created)},
        {"manager": "kubelet", **entry, "subresource": "status",
         "fieldsV1": fields_of({"status": {**status, "containerStatuses": None}})}]}}


class Population:
    def __init__(self, pods: int, proxies: int, policies: int = 0):
        self.applications = max(1, pods // REPLICAS)
        self.pods, self.proxies, self.policies = self.applications * REPLICAS, proxies, policies
        self.nodes = max(1, pods // PODS_ON_A_NODE)
        self.resources = self.pods + self.applications + proxies + policies  # That xDS should carry.

    def surroundings(self) -> Iterator[Object]:
        """All but the pods and the policies, each after what it needs."""
        yield new_object("Namespace", SYSTEM)
        for number in range(min(NAMESPACES, self.applications)):
            yield new_object("Namespace", self.namespace_of(number), labels={"istio.io/dataplane-mode": "ambient"})
        yield from map(self.node, range(self.nodes))
        yield new_object("ServiceAccount", PROXY_ACCOUNT, SYSTEM)
        for number in range(self.applications):
            yield new_object("ServiceAccount", self.name_of(number), self.namespace_of(number))
            yield self.service(number)
            yield self.slice(number)

    def name_of(self, application: int) -> str:
        return f"application-{application}"

    def namespace_of(self, application: int) -> str:
        return f"team-{application % NAMESPACES}"

    def pod_name(self, number: int) -> str:
        name = self.name_of(number // REPLICAS)
        return f"{name}-{digest(name)[:10]}-{number:05x}"

    def resource_name(self, pod: int) -> str:
        return f"Kubernetes//Pod/{self.namespace_of(pod // REPLICAS)}/{self.pod_name(pod)}"

    def sample(self, count: int) -> list[int]:
        """Pods of different applications, from all over the population."""
        count = min(count, self.applications)
        return [index * self.applications // count * REPLICAS for index in range(count)]

    def node(self, number: int) -> Object:
        name = f"node-{number}"
        return new_object("Node", name, labels={
            "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
            "topology.kubernetes.io/region": "region-1", "topology.kubernetes.io/zone": f"region-1{'abc'[number % 3]}"})

    def proxy_pod(self, number: int) -> Object:
        ip = address("10.127.0.0", number)
        return {**new_object("Pod", f"ztunnel-{number}", SYSTEM),
                "spec": {"serviceAccountName": PROXY_ACCOUNT, "nodeName": f"node-{number % self.nodes}",
                         "containers": [{"name": "istio-proxy", "image": "registry.example/proxy:1"}]},
                "status": {"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}], "conditions": conditions(True)}}

    def pod(self, number: int, ready: bool = True) -> Object:
        name, namespace = self.name_of(number // REPLICAS), self.namespace_of(number // REPLICAS)
        replica_set = self.pod_name(number).rpartition("-")[0]
        image = f"registry.example/{namespace}/{name}"
        ip, host_ip = address("10.128.0.0", number), address("10.126.0.1", number % self.nodes)
        return {
            **new_object(
                "Pod", self.pod_name(number), namespace, generateName=f"{replica_set}-",
                labels={"app.kubernetes.io/name": name, "app.kubernetes.io/instance": f"{name}-production",
                        "app.kubernetes.io/version": "1.24.3", "app.kubernetes.io/managed-by": "Helm",
                        "helm.sh/chart": f"{name}-2.7.1", "pod-template-hash": digest(name)[:10]},
                annotations={"ambient.istio.io/redirection": "enabled", "checksum/config": digest(replica_set),
                             "prometheus.io/scrape": "true", "prometheus.io/port": "9090"},
                ownerReferences=[{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": replica_set,
                                  "uid": uid_of(replica_set), "controller": True, "blockOwnerDeletion": True}]),
            "spec": {
                "volumes": [TOKEN_VOLUME],
                "containers": [{
                    "name": "application", "image": f"{image}:1.24.3", "imagePullPolicy": "IfNotPresent",
                    "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"},
                              {"name": "metrics", "containerPort": 9090, "protocol": "TCP"}],
                    "env": [{"name": f"SETTING_NUMBER_{index}", "value": f"value-of-{name}"} for index in range(12)],
                    "resources": RESOURCES, "volumeMounts": [TOKEN_MOUNT], "livenessProbe": PROBE,
                    "readinessProbe": PROBE, "terminationMessagePath": "/dev/termination-log",
                    "terminationMessagePolicy": "File"}],
                "restartPolicy": "Always", "terminationGracePeriodSeconds": 30, "dnsPolicy": "ClusterFirst",
                "serviceAccountName": name, "serviceAccount": name, "nodeName": f"node-{number % self.nodes}",
                "securityContext": {"runAsNonRoot": True}, "schedulerName": "default-scheduler", "priority": 0,
                "enableServiceLinks": True, "preemptionPolicy": "PreemptLowerPriority",
                "tolerations": [{"key": f"node.kubernetes.io/{taint}", "operator": "Exists", "effect": "NoExecute",
                                 "tolerationSeconds": 300} for taint in ("not-ready", "unreachable")]},
            "status": {
                "phase": "Running", "conditions": conditions(ready), "hostIP": host_ip, "hostIPs": [{"ip": host_ip}],
                "podIP": ip, "podIPs": [{"ip": ip}], "startTime": TIME, "qosClass": "Burstable",
                "containerStatuses": [{
                    "name": "application", "state": {"running": {"startedAt": TIME}}, "lastState": {}, "ready": ready,
                    "restartCount": 0, "started": True, "image": f"{image}:1.24.3", "resources": RESOURCES,
                    "imageID": f"{image}@sha256:{digest(image)}", "containerID": f"containerd://{digest(ip)}"}]},
        }

    def bare_pod(self, number: int) -> Object:
        """With only what reaches a proxy."""
        pod = self.pod(number)
        spec, status = pod["spec"], pod["status"]
        return {**pod, "status": {"phase": "Running", "podIP": status["podIP"], "conditions": conditions(True)[2:3]},
                "spec": {"containers": [{"name": "application", "ports": spec["containers"][0]["ports"]}],
                         **{key: spec[key] for key in ("serviceAccountName", "nodeName")}}}

    def service(self, application: int) -> Object:
        name = self.name_of(application)
        return {**new_object("Service", name, self.namespace_of(application), labels={"app.kubernetes.io/name": name}),
                "spec": {"selector": {"app.kubernetes.io/name": name}, "clusterIP": address("10.96.0.10", application),
                         "ports": [{"name": "http", "port": 80, "targetPort": "http", "protocol": "TCP"}]}}

    def slice(self, application: int, unready_pod: int | None = None) -> Object:
        name, namespace = self.name_of(application), self.namespace_of(application)
        labels = {"kubernetes.io/service-name": name,
                  "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"}
        return {
            **new_object("EndpointSlice", f"{name}-b4x9z", namespace, "discovery.k8s.io/v1", labels=labels),
            "addressType": "IPv4", "ports": [{"name": "http", "port": 8080, "protocol": "TCP"}],
            "endpoints": [{
                "addresses": [address("10.128.0.0", pod)], "nodeName": f"node-{pod % self.nodes}",
                "conditions": {"ready": pod != unready_pod, "serving": pod != unready_pod, "terminating": False},
                "targetRef": {"kind": "Pod", "namespace": namespace, "name": self.pod_name(pod),
                              "uid": uid_of("Pod", namespace, self.pod_name(pod))},
            } for pod in range(application * REPLICAS, (application + 1) * REPLICAS)],
        }

    def policy(self, number: int, port: int = 8080) -> Object:
        """Lets two other applications call one."""
        target = number % self.applications
        callers = [f"cluster.local/ns/{self.namespace_of(caller)}/sa/{self.name_of(caller)}"
                   for caller in (number + 1, number + 2)]
        return {
            **new_object("AuthorizationPolicy", f"policy-{number}", self.namespace_of(target), "security.istio.io/v1"),
            "spec": {"selector": {"matchLabels": {"app.kubernetes.io/name": self.name_of(target)}}, "rules": [
                {"from": [{"source": {"principals": callers}}], "to": [{"operation": {"ports": [str(port)]}}]}]}}
