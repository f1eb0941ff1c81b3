"""`lateen control` by itself on loopback, with a store of its own, and a client for it on grpcio."""

import base64
import collections
import contextlib
import http.client
import json
import os
import queue
import socket
import ssl
import subprocess
from pathlib import Path
from typing import NamedTuple

import grpc
import h2.connection
import h2.events
import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import manifests
from harness import BUILD, LATEEN, Metrics, PATIENCE, stopped, wait_until
from stand_ins import ADDRESS, POLICY, decode, encode

SERVER_NAME = "istiod.istio-system.svc"
XDS_METHOD = "/envoy.service.discovery.v3.AggregatedDiscoveryService/DeltaAggregatedResources"
CA_METHOD = "/istio.v1.auth.IstioCertificateService/CreateCertificate"
NODE_ID = "ztunnel~10.0.0.1~proxy.istio-system~istio-system.svc.cluster.local"


def running_pod(name, ip=None, **options):
    """The pod, and its service account."""
    pod = manifests.pod(name, **options)
    if ip:
        pod["status"] = {"phase": "Running", "podIP": ip, "conditions": [{"type": "Ready", "status": "True"}]}
    metadata = {"namespace": pod["metadata"]["namespace"], "name": pod["spec"]["serviceAccountName"]}
    return pod, {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}


def config_map(name, data, **metadata):
    namespace, name = name.split("/")
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name, **metadata},
            "data": data}


def mesh_config(**fields):
    return config_map("istio-system/istio", {"mesh": yaml.safe_dump(fields)})


def struct(**texts):
    return encode(*[(1, encode((1, key), (2, encode((3, text))))) for key, text in texts.items()])


def signing_request(key=None):
    """It asks for a name that must never be granted."""
    builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    name = x509.UniformResourceIdentifier("spiffe://cluster.local/ns/kube-system/sa/admin")
    builder = builder.add_extension(x509.SubjectAlternativeName([name]), critical=True)
    request = builder.sign(key or ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    return request.public_bytes(serialization.Encoding.PEM)


def secured(sock, roots, protocol):
    """A TLS socket that has checked the control plane's certificate."""
    context = ssl.create_default_context(cadata=roots)
    context.set_alpn_protocols([protocol])
    tls = context.wrap_socket(sock, server_hostname=SERVER_NAME)
    assert tls.selected_alpn_protocol() == protocol
    return tls


class Store:
    def __init__(self, path: Path):
        self.path = path

    def put(self, *objects):
        """Returns the revision."""
        return int(self._tool("put", input=yaml.safe_dump_all(objects)))

    def delete(self, *objects):
        return int(self._tool("delete", input=yaml.safe_dump_all(objects)))

    def put_live(self, item):
        """For a kind that manifests do not have."""
        self._tool("put-live", item["kind"], input=json.dumps(item))

    def get(self, kind, name, namespace="istio-system"):
        """Or None."""
        return json.loads(self._tool("get", kind, namespace, name, check=False, stderr=subprocess.DEVNULL) or "null")

    def token(self, pod, audience="istio-ca"):
        return self._tool("token", *pod.split("/"), audience)

    def published_roots(self, namespace="istio-system"):
        return (self.get("ConfigMap", "istio-ca-root-cert", namespace) or {}).get("data", {}).get("root-cert.pem")

    def secret_entry(self, key):
        return base64.b64decode(self.get("Secret", "istio-ca-secret")["data"][key])

    def _tool(self, *args, check=True, **options):
        if not (BUILD / "store-tool").exists():
            pytest.skip("this build has no store-tool; configure it with -Dtests=true")
        return subprocess.run([BUILD / "store-tool", self.path, *args], stdout=subprocess.PIPE, text=True, check=check,
                              **options).stdout


class Response(NamedTuple):
    type_url: str
    nonce: str
    versions: dict
    contents: dict
    aliases: dict
    removed: list
    mark: str

    @property
    def summary(self):
        return self.type_url, sorted(self.versions), self.removed


class Stream:
    def __init__(self, channel, metadata, node):
        self._node = node
        self._requests = queue.Queue()
        self.call = channel.stream_stream(XDS_METHOD)(iter(self._requests.get, None), PATIENCE, metadata)
        self.send_bytes = self._requests.put

    def send(self, type_url, *fields, subscribe=(), unsubscribe=(), held=None):
        node, self._node = [(1, self._node)] if self._node else [], None
        self.send_bytes(encode(*node, (2, type_url), *fields, *[(3, name) for name in subscribe],
                               *[(4, name) for name in unsubscribe],
                               *[(5, encode((1, name), (2, version))) for name, version in (held or {}).items()]))

    def receive(self, ack=True):
        fields = decode(next(self.call))
        resources = {resource[3][0].decode(): resource for resource in map(decode, fields[2])}
        assert len(resources) == len(fields[2]), "a resource came twice"
        response = Response(
            type_url=fields[4][0].decode(),
            nonce=fields[5][0].decode(),
            versions={name: b"".join(resource[1]).decode() for name, resource in resources.items()},
            contents={name: decode(decode(resource[2][0])[2][0]) for name, resource in resources.items()},
            aliases={name: [alias.decode() for alias in resource[4]] for name, resource in resources.items()},
            removed=sorted(name.decode() for name in fields[6]),
            mark=fields[1][0].decode())
        if ack:
            self.send(response.type_url, (6, response.nonce))
        return response

    def sync(self):
        """Subscribes to everything as a proxy does, and returns the first two responses."""
        self.send(ADDRESS)
        self.send(POLICY)
        return sorted([self.receive(), self.receive()])

    def end(self):
        """Waits for the end of the stream, and returns its code and message."""
        with contextlib.suppress(grpc.RpcError):
            list(self.call)
        return self.call.code(), self.call.details()

    def close(self):
        self._requests.put(None)
        self.call.cancel()


class RawClient:
    """HTTP/2 by hand: it gives no flow-control credit, and sends only when told to."""

    def __init__(self, tls):
        self._tls = tls
        self._events = collections.deque()
        self.h2 = h2.connection.H2Connection()
        self.h2.initiate_connection()
        self.flush()

    def call(self, method, token, *headers, message=None, last=False):
        stream = self.h2.get_next_available_stream_id()
        self.h2.send_headers(stream, [(":method", "POST"), (":scheme", "https"), (":authority", SERVER_NAME),
                                      (":path", method), ("content-type", "application/grpc"),
                                      ("authorization", f"Bearer {token}"), *headers])
        if message:
            self.h2.send_data(stream, b"\0" + len(message).to_bytes(4, "big") + message, end_stream=last)
        return stream

    def flush(self):
        self._tls.sendall(self.h2.data_to_send())

    def next_end(self):
        """The event or the headers that end the next stream to end."""
        while self._events or (data := self._tls.recv(1 << 16)):
            if not self._events:
                self._events.extend(self.h2.receive_data(data))
                continue
            event = self._events.popleft()
            if isinstance(event, (h2.events.StreamReset, h2.events.ConnectionTerminated)):
                return event
            if b"grpc-status" in dict(getattr(event, "headers", ())):
                return {name.decode(): value.decode() for name, value in event.headers}

    def next_status(self):
        """Passes over the reset that follows the status of an unfinished request."""
        while isinstance(end := self.next_end(), h2.events.StreamReset):
            pass
        return end["grpc-status"]


class Control(contextlib.ExitStack):
    """Runs until the end of the `with` block, and must then exit cleanly. `store` may be the path of a kubeconfig."""

    def __init__(self, store, *flags, exit_code=0, **variables):
        super().__init__()
        self.store, self.exit_code = store, exit_code
        # Held for the process's life, so that no other test can take the ports.
        self.grpc_port, self.http_port, self.webhook_port = (self._reserve_port() for _ in range(3))
        source = ["--kubeconfig", store] if isinstance(store, Path) else ["--store", store.path]
        self.process = subprocess.Popen(
            [LATEEN, "control", *source, "--grpc-address", f"127.0.0.1:{self.grpc_port}",
             "--monitoring-address", f"127.0.0.1:{self.http_port}", "--readiness-address=",
             "--webhook-address", f"127.0.0.1:{self.webhook_port}", *flags],
            env={**os.environ, **variables})
        self.callback(self.stop)

    def __enter__(self):
        try:
            wait_until(self._is_ready, "control to be ready")
        except BaseException:
            self.close()
            raise
        return self

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == self.exit_code

    def frozen(self):
        return stopped(self.process.pid)

    def http(self, path):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.http_port)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def wait_until_waiting_for(self, what):
        def says_so():
            with contextlib.suppress(ConnectionRefusedError):
                return self.http("/ready") == (503, f"not ready: waiting for {what}\n")

        wait_until(says_so, f"control to wait for {what}")

    def sync_report(self):
        return json.loads(self.http("/debug/sync")[1])

    def metric(self, name):
        (sample,) = Metrics(self.http("/metrics")[1]).select(f"lateen_control_{name}")
        return sample.value

    def wait_for_revision(self, revision):
        wait_until(lambda: self.sync_report()["storeRevision"] >= revision, f"revision {revision}")

    def connect(self, port, protocol, source="127.0.0.1"):
        sock = socket.create_connection(("127.0.0.1", port), source_address=(source, 0))
        return self.enter_context(secured(sock, self.store.published_roots(), protocol))

    def channel(self):
        options = [("grpc.ssl_target_name_override", SERVER_NAME), ("grpc.use_local_subchannel_pool", 1),
                   ("grpc.enable_http_proxy", 0), ("grpc.http2.bdp_probe", 0)]  # No probe: a small, fixed window.
        credentials = grpc.ssl_channel_credentials(self.store.published_roots().encode())
        return self.enter_context(grpc.secure_channel(f"127.0.0.1:{self.grpc_port}", credentials, options))

    def stream(self, token, node_id=NODE_ID, headers=(), **metadata):
        node = node_id and encode((1, node_id), (3, struct(**{"NODE_NAME": "node1", **metadata})))
        stream = Stream(self.channel(), [*_bearer(token), *headers], node)
        self.callback(stream.close)
        return stream

    def start_signing(self, token, identity=None, csr=None, seconds=0, message=None):
        if message is None:
            metadata = [(4, struct(ImpersonatedIdentity=identity))] if identity else []
            message = encode((1, signing_request() if csr is None else csr), (3, seconds), *metadata)
        return self.channel().unary_unary(CA_METHOD).future(message, PATIENCE, _bearer(token))

    def sign(self, token, identity=None, **options):
        """Returns the chain, in PEM."""
        return decode(self.start_signing(token, identity, **options).result())[1]

    def _reserve_port(self):
        sock = self.enter_context(socket.socket())
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind(("127.0.0.1", 0))
        return sock.getsockname()[1]

    def _is_ready(self):
        assert self.process.poll() is None, "control has exited"
        with contextlib.suppress(ConnectionRefusedError):
            return self.http("/ready")[0] == 200 and (isinstance(self.store, Path) or self.store.published_roots())


def _bearer(token):
    return [("authorization", f"Bearer {token}")] if token else []
