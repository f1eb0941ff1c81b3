"""A remote cluster for the control plane to read: a scripted API server that lists and watches what a test gives it."""

import manifests
from bare_control import running_pod
from scripted_api import ScriptedApi, encoded

NETWORK = "topology.istio.io/network"
SCOPES = [{"servicesSelector": {"matchLabels": {"istio.io/global": "true"}}, "scope": "GLOBAL"}]


def system_namespace(network):
    namespace = manifests.namespace("istio-system", meshed=False)
    namespace["metadata"]["labels"][NETWORK] = network
    return namespace


def service(name, vip, is_global=True):
    made = manifests.service(name, 80, 8080)
    made["metadata"]["labels"] = {"istio.io/global": "true"} if is_global else {}
    made["spec"]["clusterIP"] = vip
    return made


def pod(name, ip, app="cart"):
    return running_pod(name, ip, account=app, labels={"app": app})[0]


def gateway(network, *addresses):
    return {"apiVersion": "gateway.networking.k8s.io/v1", "kind": "Gateway",
            "metadata": {"namespace": "istio-system", "name": "lateen-gateway",
                         "labels": {NETWORK: network, "app.kubernetes.io/part-of": "lateen"}},
            "spec": {"gatewayClassName": "istio-east-west",
                     "listeners": [{"name": "mesh", "port": 15008, "protocol": "HBONE", "tls": {"mode": "Terminate"}}]},
            **({"status": {"addresses": [{"value": address} for address in addresses]}} if addresses else {})}


def remote_secret(name, **kubeconfigs):
    return {"apiVersion": "v1", "kind": "Secret",
            "metadata": {"namespace": "istio-system", "name": name, "labels": {"istio/multiCluster": "true"}},
            "data": {cluster: encoded(text) for cluster, text in kubeconfigs.items()}}


class RemoteCluster(ScriptedApi):
    """It accepts the tokens in `tokens`, and answers nothing while it is paused."""

    def __init__(self, directory, *objects):
        super().__init__(directory)
        self.tokens, self.paths, self.is_down = {"sesame"}, set(), False
        self._events, self._watches, self._held = [], [], None
        self.handle = self._answer
        self.put(*objects)

    def config(self, user=None, **cluster):
        return self.kubeconfig(user, **cluster).read_text()

    def put(self, *objects, event="MODIFIED"):
        for item in objects:
            self.loop.call_soon_threadsafe(self._record, event, item)

    def delete(self, *objects):
        self.put(*objects, event="DELETED")

    def cut(self):
        for transport in self.transports:
            self.loop.call_soon_threadsafe(transport.abort)

    def pause(self):
        self._held = []

    def resume(self):
        def answer_held():
            held, self._held = self._held, None
            for request in held:
                self._answer(request)

        self.loop.call_soon_threadsafe(answer_held)

    def _record(self, event, item):
        metadata = {**item["metadata"], "uid": item["metadata"]["name"], "resourceVersion": str(len(self._events) + 1)}
        self._events.append((event, {**item, "metadata": metadata}))
        for watch in self._watches:
            self._tell(watch, self._events[-1:])

    @staticmethod
    def _wanted(request, events):
        namespace = request.path.partition("/namespaces/")[2].partition("/")[0]
        return [(event, item) for event, item in events if request.path.endswith(f"/{item['kind'].lower()}s")
                and namespace in ("", item["metadata"].get("namespace"))]

    def _tell(self, watch, events):
        for event, item in self._wanted(watch, events):
            if watch.headers["authorization"].split()[1] in self.tokens:
                watch.event(event, item)

    def _answer(self, request):
        self.paths.add(request.path)
        if self._held is not None:
            self._held.append(request)
        elif self.is_down:
            request.refuse(503, "down for the test")
        elif request.headers.get("authorization", "").removeprefix("Bearer ") not in self.tokens:
            request.refuse(401, "Unauthorized")
        elif request.query.get("watch"):
            self._watches.append(request.begin())
            self._tell(request, self._events[int(request.query["resourceVersion"]):])
        else:
            last = {(item["metadata"].get("namespace"), item["metadata"]["name"]): (event, item)
                    for event, item in self._wanted(request, self._events)}
            request.page([item for event, item in last.values() if event != "DELETED"], len(self._events))
