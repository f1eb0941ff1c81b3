"""A scripted control plane (on grpcio) and node agent, and a proxy of its own between them.

They say what Lateen's own never would. Messages are written by field number, apart from the project's schemas.
"""

import contextlib
import fcntl
import ipaddress
import json
import queue
import socket
import struct
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import grpc
from cryptography import x509

from harness import LATEEN, PATIENCE, Metrics, wait_until
from pki import Authority
from traffic import background, port_of

ADDRESS = "type.googleapis.com/istio.workload.Address"
POLICY = "type.googleapis.com/istio.security.Authorization"
SERVER_NAME = "control.test"
SIOCGSKNS = 0x894C
ALLOW, DENY = range(2)
GLOBAL, NAMESPACE, SELECTOR = range(3)
# What a response says of the rest of its push: Lateen's two marks, and a version of istiod's.
MORE, END, UNMARKED = "lateen/more", "lateen/end", "2030-01-02T03:04:05Z/7"


def encode(*fields):
    """Each field is (number, value), with a number, text or bytes for a value."""
    def varint(value):
        return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)

    parts = []
    for number, value in fields:
        if isinstance(value, int):
            parts += [varint(number << 3), varint(value)]
        else:
            data = value.encode() if isinstance(value, str) else value
            parts += [varint(number << 3 | 2), varint(len(data)), data]
    return b"".join(parts)


def decode(data):
    """The list of values of each field number."""
    def varint():
        nonlocal at
        at += 1
        byte = data[at - 1]
        return byte if byte < 0x80 else byte & 0x7F | varint() << 7

    at, fields = 0, defaultdict(list)
    while at < len(data):
        tag, value = varint(), varint()
        if tag & 7 == 2:
            value, at = data[at:at + value], at + value
        fields[tag >> 3].append(value)
    return fields


def decode_map(entries):
    return {entry[1][0].decode(): b"".join(entry[2]) for entry in map(decode, entries)}


def workload(name, account=None, trust_domain="cluster.local", ips=(), policies=(), node="node1", more=()):
    """An Address for a pod in `default`, with `name` as its uid too. `more` has fields that override the others."""
    return encode((1, encode((20, name), (1, name), (2, "default"), (5, 1), (6, trust_domain), (7, account or name),
                             (9, node), *[(3, packed(ip)) for ip in ips],
                             *[(16, f"default/{policy}") for policy in policies], *more)))


def authorization(name, action, scope, *ports):
    """A policy in `default` with a rule for each port, as an entry for XdsStream.send."""
    rules = [(5, encode((1, encode((2, encode((9, port))))))) for port in ports]
    return {f"default/{name}": encode((1, name), (2, "default"), (3, scope), (4, action), *rules)}


def packed(ip):
    return ipaddress.ip_address(ip).packed


class XdsStream:
    def __init__(self, requests, metadata):
        self.metadata = metadata
        self.responses = queue.Queue()
        self._answers, self._changes = queue.Queue(), queue.Queue()
        self._nonce = 0
        self.subscriptions = {}
        for _ in ADDRESS, POLICY:
            request = decode(next(requests))
            self.subscriptions[request[2][0].decode()] = request
        background(lambda: [(self._answers if request[6] else self._changes).put(request)
                            for request in map(decode, requests)])

    def held(self, type_url):
        return decode_map(self.subscriptions[type_url][5])

    def send(self, type_url, resources=None, removed=(), version="v1", mark=END, aliases=()):
        """Returns the text of the NACK, or None for an ACK."""
        self._nonce += 1
        items = [(2, encode((1, version), (2, encode((1, type_url), (2, content))), (3, name),
                            *[(4, alias) for alias in aliases]))
                 for name, content in (resources or {}).items()]
        self.responses.put(encode((1, mark), *items, (4, type_url), (5, str(self._nonce)),
                                  *[(6, name) for name in removed]))
        answer = self._answers.get(timeout=PATIENCE)
        assert (answer[2], answer[6]) == ([type_url.encode()], [str(self._nonce).encode()])
        return decode(answer[7][0])[2][0].decode() if answer[7] else None

    def next_change(self):
        """The names to which the next request on demand subscribes, and those from which it unsubscribes."""
        request = self._changes.get(timeout=PATIENCE)
        return tuple([name.decode() for name in request[field]] for field in (3, 4))

    def end(self):
        self.responses.put(None)


class ControlPlane:
    """`sign` may be replaced. It gives the chain for an identity and a public key, or None to refuse."""

    def __init__(self, directory):
        self.authority = Authority()
        self.sign = self.sign_faithfully
        self.signing_requests = []
        self.own_identity = None  # Of a proxy that asks in nobody else's name.
        self._streams = queue.Queue()
        self._path = str(directory / "grpc")
        self._server = grpc.server(ThreadPoolExecutor(32), [
            grpc.method_handlers_generic_handler("envoy.service.discovery.v3.AggregatedDiscoveryService", {
                "DeltaAggregatedResources": grpc.stream_stream_rpc_method_handler(self._serve_xds)}),
            grpc.method_handlers_generic_handler("istio.v1.auth.IstioCertificateService", {
                "CreateCertificate": grpc.unary_unary_rpc_method_handler(self._serve_certificate)}),
        ], options=[("grpc.max_receive_message_length", 4 << 20)])
        pem = self.authority.issue_for_host(SERVER_NAME).certificate_and_key.encode()
        self._server.add_secure_port(f"unix:{self._path}", grpc.ssl_server_credentials([(pem, pem)]))
        self._server.start()

    def sign_faithfully(self, identity, key, hours=(-1, 24)):
        return [self.authority.certify_identity(identity, key, hours), self.authority.root]

    def next_stream(self):
        return self._streams.get(timeout=PATIENCE)

    def serve_on(self, listener):
        """grpcio cannot adopt a socket from another network namespace, so connections are copied to its own."""
        def copy(source, target):
            with source, contextlib.suppress(OSError):
                while data := source.recv(1 << 16):
                    target.sendall(data)
                target.shutdown(socket.SHUT_RDWR)

        def accept_all():
            while True:
                outer, inner = listener.accept()[0], socket.socket(socket.AF_UNIX)
                inner.connect(self._path)
                for source, target in (outer, inner), (inner, outer):
                    source.settimeout(None)
                    background(copy, source, target)

        listener.settimeout(None)
        background(accept_all)

    def stop(self):
        self._server.stop(None).wait()

    def _serve_xds(self, requests, context):
        stream = XdsStream(requests, dict(context.invocation_metadata()))
        context.add_callback(stream.end)
        self._streams.put(stream)
        yield from iter(stream.responses.get, None)

    def _serve_certificate(self, message, context):
        request = decode(message)
        identity = self.own_identity or decode(
            decode_map(decode(request[4][0])[1])["ImpersonatedIdentity"])[3][0].decode()
        self.signing_requests.append(identity)
        chain = self.sign(identity, x509.load_pem_x509_csr(request[1][0]).public_key())
        if not chain:
            context.abort(grpc.StatusCode.UNAVAILABLE, "closed for repairs")
        return encode(*[(1, element) for element in chain])


class Agent:
    """Each request returns the error in its acknowledgement, which is empty for success."""

    def __init__(self, directory):
        self.path = str(directory / "zds")
        self.listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.listener.bind(self.path)
        self.listener.listen()
        self.connection = None

    def accept(self):
        """Hangs up on the proxy, if it is connected, and takes its next connection."""
        self.hang_up()
        self.connection = self.listener.accept()[0]
        assert self.connection.recv(1024) == b"\x08\x01"

    def request(self, packet, fds=()):
        socket.send_fds(self.connection, [packet], fds)
        return b"".join(decode(decode(self.connection.recv(1024))[1][0])[1]).decode()

    def add(self, name, host, account=None):
        """Announces the network namespace of `host` as the pod `name`, which is its UID too."""
        with host.open_socket() as sock, open(fcntl.ioctl(sock, SIOCGSKNS), "rb") as namespace:
            info = encode((1, name), (2, "default"), (3, account or name))
            return self.request(encode((1, encode((1, name), (2, info)))), [namespace.fileno()])

    def keep(self, name):
        return self.request(encode((5, encode((1, name)))))

    def delete(self, name):
        return self.request(encode((2, encode((2, name)))))

    def end_snapshot(self):
        return self.request(encode((3, b"")))

    def hang_up(self):
        if self.connection:
            self.connection.close()


class Rig(contextlib.ExitStack):
    """Runs a proxy in `home`, a pod outside the mesh, until the end of the `with` block. `ca` is `control`, unless
    it is external."""

    def __init__(self, home, directory, external_ca=False, role="ztunnel", **variables):
        super().__init__()
        self.home = home
        self.agent = Agent(directory)
        for undo in self.agent.listener.close, self.agent.hang_up:
            self.callback(undo)
        self.control, address, self.roots_file = self._serve(directory / "control")
        self.ca, ca_address, ca_roots_file = (self._serve(directory / "ca") if external_ca
                                              else (self.control, address, self.roots_file))
        self.token_file = directory / "token"
        self.token_file.write_text("first-token\n")
        variables = {"ALT_XDS_HOSTNAME": SERVER_NAME, "ALT_CA_HOSTNAME": SERVER_NAME, "CA_ADDRESS": ca_address,
                     "XDS_ROOT_CA": self.roots_file, "CA_ROOT_CA": ca_roots_file,
                     "CONNECTION_TERMINATION_DEADLINE": "0", "LOG_FORMAT": "json", **variables}
        self._log_file = directory / "log"
        log = self.enter_context(open(self._log_file, "a"))
        self.spawn_proxy = lambda *flags: home.spawn(
            "env", *[f"{name}={value}" for name, value in variables.items()], LATEEN, "proxy", role,
            "--xds-address", address, "--node", "node1", "--token-file", self.token_file,
            "--agent-socket", self.agent.path, "--workers", 1, *flags, stdout=log, stderr=log)
        self.process = self.spawn_proxy()
        self.callback(lambda: print(self._log_file.read_text()))  # pytest shows it if the test fails.
        self.callback(self.stop_proxy)

    def start_up(self, *names):
        """Brings the proxy to readiness, with a workload for each name, and returns its xDS stream."""
        stream = self.control.next_stream()
        assert stream.send(POLICY) is None
        assert stream.send(ADDRESS, {name: workload(name) for name in names}) is None
        self.agent.accept()
        assert self.agent.end_snapshot() == ""
        return stream

    def readiness(self):
        return self.home.http(15021, "/healthz/ready")

    def dump(self):
        return json.loads(self.home.http(15000, "/config_dump")[1])

    def metrics(self):
        return Metrics(self.home.http(15020, "/metrics")[1])

    def wait_for_certificate(self, account, state="Available"):
        def find():
            return next((entry for entry in self.dump()["certificates"]
                         if entry["identity"].endswith(f"/sa/{account}") and entry["state"].startswith(state)), None)

        return wait_until(find, f"the certificate of {account} to be {state}")

    def log(self, **parts):
        """The whole lines so far whose fields have those texts in them."""
        entries = map(json.loads, self._log_file.read_text().split("\n")[:-1])
        return [entry for entry in entries if all(part in entry.get(key, "") for key, part in parts.items())]

    def wait_for_log(self, **parts):
        return wait_until(lambda: self.log(**parts), f"a line with {parts}")

    def pid(self):
        """Of the proxy itself, and not of the command that entered its pod."""
        credentials = self.agent.connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
        return struct.unpack("iII", credentials)[0]

    def stop_proxy(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0

    def _serve(self, directory):
        directory.mkdir()
        server, listener = ControlPlane(directory), self.home.listen(ip="127.0.0.1")
        server.serve_on(listener)
        self.callback(server.stop)
        self.callback(listener.shutdown, socket.SHUT_RDWR)
        (directory / "roots.pem").write_text(server.authority.root)
        return server, f"127.0.0.1:{port_of(listener)}", directory / "roots.pem"
