"""A real API server with no nodes, from tests/cluster/lab. Its controllers are stopped: they would evict the pods."""

import base64
import contextlib
import http.client
import itertools
import json
import os
import socket
import ssl
import subprocess
import uuid
from pathlib import Path
from typing import Any, Iterable, Iterator

from harness import ROOT, wait_until
from scale.population import SYSTEM, Object, key_of, new_object, plural_of

KUBE_LAB = ROOT / "tests/cluster/lab/kube-lab"
SUBNET = "10.10.0"  # The lab's default.
HOST, PORT = f"{SUBNET}.10", 6443
ETCD_PORT, ETCD_WRITES_AT_ONCE = 2379, 100
SOCKET_SENDER = "from socket import *; made = socket(); send_fds(socket(fileno=0), [b'.'], [made.fileno()])"


class Refusal(RuntimeError):
    def __init__(self, status: int, text: str):
        super().__init__(f"{status}: {text}")
        self.status = status


def collection_of(item: Object) -> str:
    group = f"/apis/{item['apiVersion']}" if "/" in item["apiVersion"] else "/api/v1"
    namespace = item["metadata"].get("namespace")
    return f"{group}{f'/namespaces/{namespace}' if namespace else ''}/{plural_of(item)}"


def path_of(item: Object) -> str:
    return f"{collection_of(item)}/{item['metadata']['name']}"


def exchange(connection: http.client.HTTPConnection, method: str, path: str, body: Any, content_type: str) -> Any:
    connection.request(method, path, None if body is None else json.dumps(body).encode(),
                       {"Content-Type": content_type})
    response = connection.getresponse()
    text = response.read().decode()
    if response.status >= 300:
        raise Refusal(response.status, f"{method} {path}: {text[:500]}")
    return json.loads(text)


class ApiServer:
    def __init__(self, name: str):
        self._name = name
        self._connection = http.client.HTTPConnection(HOST, PORT)

    def lab(self, *args: str, text: str = "", check: bool = True) -> str:
        done = subprocess.run([KUBE_LAB, *args], input=text, capture_output=True, text=True,
                              env={**os.environ, "KUBE_LAB_NAME": self._name})
        if check and done.returncode != 0:
            raise RuntimeError(f"kube-lab {' '.join(args)}: {done.stderr}")
        return done.stdout

    @property
    def pki(self) -> Path:
        return Path(self.lab("kubeconfig").strip()).parent

    def connect(self) -> None:
        """As the administrator. The server drops a connection that has been idle for 90 s."""
        pki = self.pki
        context = ssl.create_default_context(cafile=pki / "ca.crt")
        context.load_cert_chain(pki / "admin.crt", pki / "admin.key")
        self._connection.close()
        self._connection.sock = context.wrap_socket(self._dial(HOST, PORT), server_hostname=HOST)
        self._connection.auto_open = 0  # It would dial from this machine's own network.

    def call(self, method: str, path: str, body: Any = None) -> Any:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        return exchange(self._connection, method, path, body, content_type)

    def find(self, item: Object) -> Any:
        try:
            return self.call("GET", path_of(item))
        except Refusal as refusal:
            if refusal.status != http.HTTPStatus.NOT_FOUND:
                raise
            return None

    def ensure(self, item: Object) -> None:
        """The server chooses a Service's address."""
        item.get("spec", {}).pop("clusterIP", None)
        try:
            self.call("POST", collection_of(item), item)
        except Refusal as refusal:
            if refusal.status != http.HTTPStatus.CONFLICT:
                raise

    def restore_pods(self, pods: Iterable[Object]) -> None:
        """Straight into etcd, as from a backup, which takes a tenth of the time. The server reads JSON there too."""
        def encoded(text: str) -> str:
            return base64.b64encode(text.encode()).decode()

        writes = ({"requestPut": {"key": encoded(f"/registry/{key_of(pod)}"), "value": encoded(json.dumps(pod))}}
                  for pod in pods)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", ETCD_PORT)) as etcd:
            etcd.sock, etcd.auto_open = self._dial("127.0.0.1", ETCD_PORT), 0
            while some := list(itertools.islice(writes, ETCD_WRITES_AT_ONCE)):
                exchange(etcd, "POST", "/v3/kv/txn", {"success": some}, "application/json")

    def token(self, namespace: str, account: str, **spec: Any) -> str:
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return str(self.call("POST", path, {"spec": spec})["status"]["token"])

    def proxy_token(self, pod: Object) -> str:
        return self.token(pod["metadata"]["namespace"], pod["spec"]["serviceAccountName"], audiences=["istio-ca"],
                          boundObjectRef={"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"]})

    def published_roots(self) -> str:
        config_map = new_object("ConfigMap", "istio-ca-root-cert", SYSTEM)
        wait_until(lambda: bool(self.find(config_map)), "a control plane's roots", 60)
        return str(self.find(config_map)["data"]["root-cert.pem"])

    def _dial(self, host: str, port: int) -> socket.socket:
        """A socket belongs to the network of the process that made it."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            subprocess.run([KUBE_LAB, "run", "/usr/bin/python3", "-c", SOCKET_SENDER], stdin=theirs.fileno(),
                           check=True, env={**os.environ, "KUBE_LAB_NAME": self._name})
            sock = socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.settimeout(120)
        sock.connect((host, port))
        return sock


@contextlib.contextmanager
def api_server() -> Iterator[ApiServer]:
    """If the lab that KUBE_LAB_NAME names is up, that is used, and left up with all that was put in it."""
    api = ApiServer(os.environ.get("KUBE_LAB_NAME", f"bench-{uuid.uuid4().hex[:8]}"))
    with contextlib.ExitStack() as stack:
        if not api.lab("kubeconfig", check=False):
            stack.callback(api.lab, "down")
            api.lab("up", "--nodes", "0")
        elif any(api.pki.parent.glob("node*")):
            raise RuntimeError("KUBE_LAB_NAME names a lab with nodes, and the benchmark needs one with none")
        api.lab("stop", "control", "kube-controller-manager")
        api.connect()
        yield api
