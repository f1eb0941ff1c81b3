"""What a hostile peer sends to the HBONE port or to the control plane is refused, counted, and harms no other."""

import contextlib
import select
import socket
import ssl

import pytest
from grpc import StatusCode
from h2.errors import ErrorCodes
from hyperframe.frame import (ContinuationFrame, DataFrame, HeadersFrame, PingFrame, PriorityFrame, RstStreamFrame,
                              SettingsFrame, WindowUpdateFrame)

import pki
from bare_control import NODE_ID, Control, Store, running_pod
from confinement import process_status
from harness import wait_until
from hbone_peer import HBONE_PORT, Tunnel
from manifests import SPEAKS_HBONE, pod
from stand_ins import POLICY, encode
from traffic import KIB, MIB, accept, assert_talks, port_of

CA = pki.Authority()
FAILURES = "lateen_tunnel_failures_total"
FLOOD, LONG_FLOOD = 3000, 13000
MEMORY_CAP = 16 * MIB  # With a sanitizer's share. EXPANDING would come to 40 MB.
CONNECT = b"\x02\x07CONNECT\x01\x03a:1"
# One field of 4,000 bytes goes into the table, and each further byte stands for it.
EXPANDING = b"\x40\x01x\x7f\xa1\x1e" + b"y" * 4000 + b"\xbe" * 10000


def wire(frames):
    return b"".join(frame.serialize() for frame in frames)


def request(stream_id, block=CONNECT):
    return HeadersFrame(stream_id, block, flags=["END_HEADERS"])


CLOSED_STREAM = wire([request(1), RstStreamFrame(1, ErrorCodes.CANCEL)])
ABUSES = {
    "pings": wire([PingFrame(0)] * FLOOD),
    "settings": wire([SettingsFrame(0)] * FLOOD),
    "priorities": wire([PriorityFrame(1)] * FLOOD),
    "empty-data": wire([request(1), *[DataFrame(1)] * FLOOD]),
    "window-updates": wire([WindowUpdateFrame(0, 1)] * LONG_FLOOD),
    "ends-of-a-closed-stream": CLOSED_STREAM + wire([DataFrame(1, flags=["END_STREAM"])] * LONG_FLOOD),
    "resets-of-a-closed-stream": CLOSED_STREAM + wire([RstStreamFrame(1, ErrorCodes.CANCEL)] * LONG_FLOOD),
    "rapid-resets": wire(frame for stream_id in range(1, 2 * FLOOD, 2)
                         for frame in (request(stream_id), RstStreamFrame(stream_id, ErrorCodes.CANCEL))),
    "empty-continuations": wire([HeadersFrame(1, CONNECT), *[ContinuationFrame(1)] * FLOOD]),
    "endless-header-block": wire([HeadersFrame(1, CONNECT), *[ContinuationFrame(1, b"\0\x01x\x01y" * KIB)] * 20]),
    "hpack-expansion": wire([request(1, CONNECT + EXPANDING)]),
}


@pytest.fixture(scope="module")
def mesh(module_sandbox):
    module_sandbox.up(CA.secret(), pod("app", "node1"), pod("peer", "node1", labels=SPEAKS_HBONE), nodes=1)
    return module_sandbox


def tunnel_as(mesh, identity):
    return Tunnel.as_client(mesh.pod("peer").connect(mesh.pod("app").ip, HBONE_PORT), CA.issue(identity))


@contextlib.contextmanager
def counted_once(mesh, reason):
    """Meanwhile, a tunnel of the same peer goes on."""
    listener = mesh.pod("app").listen()
    stream = tunnel_as(mesh, mesh.pod("peer").identity).connect(f"{mesh.pod('app').ip}:{port_of(listener)}")
    assert stream.status() == 200
    before = mesh.metrics("node1").total(FAILURES, reason=reason)
    yield
    assert mesh.metrics("node1").total(FAILURES, reason=reason) == before + 1
    assert_talks(stream, accept(listener))


@contextlib.contextmanager
def within_memory_cap(pid):
    """The peak is that of the process's life, so it is this abuse's if it rises."""
    def peak():
        return int(process_status(f"/proc/{pid}")["VmHWM"].split()[0]) * KIB

    before = peak()
    yield
    assert peak() - before < MEMORY_CAP


@pytest.mark.parametrize("abuse", ABUSES)
def test_on_the_hbone_port(mesh, abuse):
    with counted_once(mesh, "flood"), within_memory_cap(mesh.pid("proxy")):
        sock = mesh.pod("peer").connect(mesh.pod("app").ip, HBONE_PORT)
        tunnel = Tunnel.as_client(sock, CA.issue(mesh.pod("peer").identity))
        with contextlib.suppress(ConnectionError):
            sock.sendall(tunnel.seal_only(ABUSES[abuse]))
            while sock.recv(64 * KIB):
                pass


@pytest.mark.parametrize("name", ["{}\0", "{}\0.example", "spiffe://cluster.local\0.example/ns/default/sa/peer"])
def test_nul_in_a_certificates_name(mesh, name):
    with counted_once(mesh, "handshake"), pytest.raises((ssl.SSLError, ConnectionError)):
        tunnel_as(mesh, name.format(mesh.pod("peer").identity))


@pytest.fixture(scope="module")
def control(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("store"))
    store.put(*running_pod("cart"))
    with Control(store, "--webhook-config=validator") as control:
        yield control


@pytest.mark.parametrize("abuse", ABUSES)
def test_on_the_grpc_port(control, abuse):
    before = control.metric("protocol_violations_total")
    with within_memory_cap(control.process.pid), control.connect(control.grpc_port, "h2") as tls:
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            tls.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + SettingsFrame(0).serialize())
            tls.sendall(ABUSES[abuse])
        wait_until(lambda: control.metric("protocol_violations_total") == before + 1, "it to be counted")
    assert control.sign(control.store.token("default/cart"))


def test_dripped_requests_and_handshakes_on_the_control_planes_ports_run_out_of_time(control):
    hello = b"\x16\x03\x01\x10\x00\x01\x00\x0f\xfc"
    beginnings = {control.http_port: b"GET /metrics HTTP/1.1\r\nx: ", control.webhook_port: hello,
                  control.grpc_port: hello}
    with contextlib.ExitStack() as stack:
        dripping = [stack.enter_context(socket.create_connection(("127.0.0.1", port))) for port in beginnings]
        for sock, beginning in zip(dripping, beginnings.values()):
            sock.sendall(beginning)

        def are_all_closed():
            for sock in select.select(dripping, [], [], 0.5)[0]:
                dripping.remove(sock)
            for sock in dripping:
                with contextlib.suppress(ConnectionError):
                    sock.sendall(b"x")
            return not dripping

        are_all_closed()
        assert len(dripping) == len(beginnings)
        wait_until(are_all_closed, "the time limits", 30)


def test_deeply_nested_metadata_on_the_grpc_port(control):
    """A Struct in a Value in a Struct, as deep as the limit on size allows."""
    def header(number, length):
        return bytes([number << 3 | 2]) + encode((1, length))[1:]

    headers, length = [], 0
    for number in (5, 2, 1) * 15_000:
        headers.append(header(number, length))
        length += len(headers[-1])
    nested = b"".join(reversed(headers))
    token = control.store.token("default/cart")
    stream = control.stream(token, node_id=None)
    stream.send(POLICY, (1, encode((1, NODE_ID), (3, nested))))
    assert stream.end()[0] == StatusCode.INVALID_ARGUMENT and "nested more than 32 deep" in stream.end()[1]
    assert control.sign(token)
