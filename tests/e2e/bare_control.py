"""`lateen control` by itself on loopback, with a store of its own, and a client for it on grpcio."""

import base64
import contextlib
import http.client
import json
import os
import queue
import socket
import subprocess
from pathlib import Path
from typing import NamedTuple

import grpc
import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import manifests
from harness import BUILD, LATEEN, PATIENCE, Metrics, wait_until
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


def struct(**texts):
    return encode(*[(1, encode((1, key), (2, encode((3, text))))) for key, text in texts.items()])


def signing_request(key=None):
    """It asks for a name that must never be granted."""
    builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    name = x509.UniformResourceIdentifier("spiffe://cluster.local/ns/kube-system/sa/admin")
    builder = builder.add_extension(x509.SubjectAlternativeName([name]), critical=True)
    request = builder.sign(key or ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    return request.public_bytes(serialization.Encoding.PEM)


class Store:
    def __init__(self, path: Path):
        self.path = path

    def put(self, *objects):
        """Returns the revision."""
        return int(self._tool("put", input=yaml.safe_dump_all(objects)))

    def delete(self, *objects):
        return int(self._tool("delete", input=yaml.safe_dump_all(objects)))

    def get(self, kind, name):
        """From istio-system, or None."""
        return json.loads(self._tool("get", kind, "istio-system", name, check=False) or "null")

    def token(self, pod, audience="istio-ca"):
        return self._tool("token", *pod.split("/"), audience)

    def published_roots(self):
        return (self.get("ConfigMap", "istio-ca-root-cert") or {}).get("data", {}).get("root-cert.pem")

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
            versions={name: resource[1][0].decode() for name, resource in resources.items()},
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


class Control(contextlib.ExitStack):
    """Runs until the end of the `with` block, and must then exit cleanly."""

    def __init__(self, store, *flags, **variables):
        super().__init__()
        self.store = store
        # Held for the process's life, so that no other test can take the ports.
        self.grpc_port, self.http_port = (self._reserve_port() for _ in range(2))
        self.process = subprocess.Popen(
            [LATEEN, "control", "--store", store.path, "--grpc-address", f"127.0.0.1:{self.grpc_port}",
             "--monitoring-address", f"127.0.0.1:{self.http_port}", "--readiness-address=", *flags],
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
        assert self.process.wait(PATIENCE) == 0

    def http(self, path):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.http_port)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def sync_report(self):
        return json.loads(self.http("/debug/sync")[1])

    def metric(self, name):
        (sample,) = Metrics(self.http("/metrics")[1]).select(f"lateen_control_{name}")
        return sample.value

    def wait_for_revision(self, revision):
        wait_until(lambda: self.sync_report()["storeRevision"] >= revision, f"revision {revision}")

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
            return self.http("/ready")[0] == 200 and self.store.published_roots()


def _bearer(token):
    return [("authorization", f"Bearer {token}")] if token else []
