"""The proxy speaks standard HBONE, as a server and as a client, with the independent peer of hbone_peer.py."""

import re
import socket

import pytest
from h2.errors import ErrorCodes
from h2.settings import SettingCodes

import pki
from harness import receive, receive_all
from hbone_peer import HBONE_PORT, Tunnel
from manifests import SPEAKS_HBONE, pod, policy, service, to_ports
from traffic import (KIB, MIB, abort, accept, assert_nobody_came, assert_reset, assert_talks, background, noise,
                     port_of)

PORT, SERVICE_PORT, CLOSED_PORT, DENIED_PORT = 8080, 80, 8081, 8082
WINDOW, FRAME_SIZE = SettingCodes.INITIAL_WINDOW_SIZE, SettingCodes.MAX_FRAME_SIZE
CA = pki.Authority()


@pytest.fixture(scope="module")
def mesh(module_sandbox):
    module_sandbox.env["ZTUNNEL_WORKER_THREADS"] = "1"  # Each worker has tunnels of its own.
    module_sandbox.up(CA.secret(), pod("app", "node1", labels={"version": "v2"}), pod("neighbour", "node1"),
                      pod("peer", "node2", labels=SPEAKS_HBONE), service("app", SERVICE_PORT, PORT),
                      service("peer", SERVICE_PORT, PORT), policy("deny", to_ports(DENIED_PORT), action="DENY"))
    return module_sandbox


class Rig:
    """The peer on one side, and on the other an application whose proxy is under test."""

    def __init__(self, mesh):
        self.app, self.peer = mesh.pod("app"), mesh.pod("peer")
        self.credentials = CA.issue(self.peer.identity)
        self.settings = {}  # For the tunnels still to be made.
        self.tunnels = []

    def close(self):
        for tunnel in self.tunnels:
            tunnel.close()


class ProxyAsServer(Rig):
    def __init__(self, mesh):
        super().__init__(mesh)
        self.listener = self.app.listen(PORT)
        self.authority = f"{self.app.ip}:{PORT}"

    def tunnel(self):
        if not self.tunnels:
            sock = self.peer.connect(self.app.ip, HBONE_PORT)
            self.tunnels.append(Tunnel.as_client(sock, self.credentials, self.settings))
        return self.tunnels[0]

    def open(self, *headers, **framing):
        """Returns the peer's stream and the application's socket."""
        stream = self.tunnel().connect(self.authority, *headers, **framing)
        assert stream.status() == 200
        return stream, accept(self.listener)


class ProxyAsClient(Rig):
    def __init__(self, mesh):
        super().__init__(mesh)
        self.listener = self.peer.listen(HBONE_PORT)

    def dial(self):
        return self.app.connect(self.peer.ip, PORT)

    def next_tunnel(self):
        self.tunnels.append(Tunnel.as_server(accept(self.listener), self.credentials, self.settings))
        return self.tunnels[-1]

    def next_request(self):
        return (self.tunnels[-1] if self.tunnels else self.next_tunnel()).accept()

    def open(self, *headers, **framing):
        client = self.dial()
        stream = self.next_request()
        stream.tunnel.send_headers(stream.id, [(":status", "200"), *headers], **framing)
        return stream, client


@pytest.fixture(params=[ProxyAsServer, ProxyAsClient])
def rig(request, mesh):
    yield (rig := request.param(mesh))
    rig.close()


as_server = pytest.mark.parametrize("rig", [ProxyAsServer], indirect=True)
as_client = pytest.mark.parametrize("rig", [ProxyAsClient], indirect=True)


def assert_reaches_application(stream, sock, size, **framing):
    data = noise(size)
    received = background(receive, sock, size)
    stream.sendall(data, **framing)
    assert received.result() == data


def assert_reaches_peer(stream, sock, size):
    data = noise(size)
    sent = background(sock.sendall, data)
    assert receive(stream, size) == data
    sent.result()


def baggage_of(stream):
    return dict(item.split("=") for item in stream.headers["baggage"].split(","))


def test_handshake(rig):
    tunnel = rig.open()[0].tunnel
    assert tunnel.peer_identities == [rig.app.identity]
    assert tunnel.tls.cipher()[:2] == ("TLS_AES_256_GCM_SHA384", "TLSv1.3")
    assert tunnel.tls.selected_alpn_protocol() == "h2"
    assert tunnel.h2.remote_settings.initial_window_size == 256 * KIB
    assert tunnel.h2.remote_settings.max_frame_size == MIB
    tunnel.ping()
    assert tunnel.h2.outbound_flow_control_window == 16 * MIB


def test_baggage_describes_the_pod(rig):
    assert baggage_of(rig.open()[0]) == {"k8s.cluster.name": "Kubernetes", "k8s.namespace.name": "default",
                                         "k8s.pod.name": "app", "service.name": "app", "service.version": "v2"}


def test_more_than_every_window_flows_each_way(rig):
    stream, sock = rig.open()
    assert_reaches_application(stream, sock, 20 * MIB)
    assert_reaches_peer(stream, sock, 20 * MIB)


@pytest.mark.parametrize("framing", [
    {"fragment_size": 1000}, {"fragment_size": 1000, "padding": 255, "priority": True}, {"padding": 0}], ids=str)
def test_headers_in_any_framing(rig, framing):
    for _ in range(2):  # The second block depends on the HPACK table that the first left.
        assert_talks(*rig.open(("x-filler", noise(3000).hex()), ("x-small", "indexed"), **framing))


@pytest.mark.parametrize("size, framing", [
    (2000, {"frame_size": 1}),
    (100 * KIB, {"frame_size": 1000, "padding": 0}),
    (100 * KIB, {"frame_size": 1000, "padding": 255}),
    (20 * MIB, {"frame_size": MIB}),
    (6 * MIB, {"frame_size": MIB - 256, "padding": 255}),
], ids=str)
def test_data_in_any_framing(rig, size, framing):
    assert_reaches_application(*rig.open(), size, **framing)


def test_padding_gets_its_window_back(rig):
    """The padding alone is more than the stream's window."""
    assert_reaches_application(*rig.open(), 20_000 * 64, frame_size=64, padding=255)


def test_frames_may_be_cut_anywhere_by_records(rig):
    rig.open()[0].tunnel.record_size = 1
    stream, sock = rig.open(("x-filler", "x" * 50), fragment_size=20, padding=3)
    assert_reaches_application(stream, sock, 500, frame_size=100, padding=7)
    stream.tunnel.ping()


def test_frames_without_meaning_are_ignored(rig):
    stream, sock = rig.open()
    stream.tunnel.h2.send_data(stream.id, b"")
    for stream_id in 0, stream.id:
        stream.tunnel.send_raw(frame(0xEE, stream_id, b"of an unknown type"))
    stream.tunnel.send_raw(frame(PRIORITY, stream.id, bytes(5)))
    stream.tunnel.change_settings({0xEE: 1})
    assert_talks(stream, sock)


@pytest.mark.parametrize("window", [1, 100])
def test_tiny_window_is_respected(rig, window):
    rig.settings = {WINDOW: window}
    stream, sock = rig.open()
    assert_reaches_peer(stream, sock, 300 * window)
    assert stream.tunnel.largest_data_frame == window


def test_end_waits_for_the_data_before_it(rig):
    rig.settings = {WINDOW: 10}
    stream, sock = rig.open()
    sock.sendall(data := noise(1000))
    sock.shutdown(socket.SHUT_WR)
    assert receive_all(stream) == data


def test_stream_without_window_holds_up_no_other(rig):
    stalled, sock = rig.open()
    stalled.returns_window = False
    window = stalled.tunnel.h2.local_settings.initial_window_size
    sent = background(sock.sendall, data := noise(2 * window))
    assert receive(stalled, window) == data[:window]
    assert_reaches_peer(*rig.open(), MIB)
    assert not stalled.unread
    stalled.tunnel.h2.increment_flow_control_window(window, stalled.id)
    assert receive(stalled, window) == data[window:]
    sent.result()


def test_window_setting_applies_to_open_streams(rig):
    rig.settings = {WINDOW: 0}
    stream, sock = rig.open()
    tunnel, stream.returns_window = stream.tunnel, False
    sock.sendall(data := noise(1000))
    tunnel.change_settings({WINDOW: 100})
    assert receive(stream, 100) == data[:100]

    # This leaves the window at -60, so 70 more make room for 10 bytes.
    tunnel.change_settings({WINDOW: 40})
    tunnel.h2.increment_flow_control_window(70, stream.id)
    assert receive(stream, 10) == data[100:110]
    tunnel.ping()
    assert not stream.unread

    tunnel.change_settings({WINDOW: 1000})
    assert receive(stream, 890) == data[110:]


def test_frame_size_setting_applies_to_open_streams(rig):
    rig.settings = {WINDOW: 4 * MIB, FRAME_SIZE: MIB}
    stream, sock = rig.open()
    assert_reaches_peer(stream, sock, 4 * MIB)
    stream.tunnel.change_settings({FRAME_SIZE: 16 * KIB})
    stream.tunnel.largest_data_frame = 0
    assert_reaches_peer(stream, sock, 4 * MIB)
    assert stream.tunnel.largest_data_frame <= 16 * KIB


def test_header_table_may_shrink_to_nothing(rig):
    first, _ = rig.open()
    first.tunnel.change_settings({SettingCodes.HEADER_TABLE_SIZE: 0})
    for _ in range(2):
        assert baggage_of(rig.open()[0]) == baggage_of(first)


def test_end_stream_is_a_half_close(rig):
    stream, sock = rig.open()
    stream.tunnel.h2.send_data(stream.id, b"last words", end_stream=True)
    stream.tunnel.flush()
    assert receive_all(sock) == b"last words"
    sock.sendall(b"answer")
    sock.close()
    assert receive_all(stream) == b"answer"


def test_half_close_is_end_stream(rig):
    stream, sock = rig.open()
    sock.shutdown(socket.SHUT_WR)
    assert receive_all(stream) == b""
    stream.sendall(b"answer")
    stream.end()
    assert receive_all(sock) == b"answer"


def test_resets_are_passed_on_and_spare_the_tunnel(rig):
    """RFC 9113 section 8.5."""
    survivor = rig.open()
    stream, sock = rig.open()
    stream.reset(ErrorCodes.CONNECT_ERROR)
    assert_reset(sock)
    stream, sock = rig.open()
    assert_talks(stream, sock)
    abort(sock)
    assert (stream.wait_for_reset(), stream.ended) == (ErrorCodes.CONNECT_ERROR, False)
    assert_talks(*survivor)


def test_reset_after_the_end_loses_no_data(rig):
    """RFC 9113 section 8.1: this is how a peer that has said all says that it will read no more."""
    stream, sock = rig.open()
    stream.sendall(data := noise(2 * MIB))
    stream.end()
    stream.reset(ErrorCodes.NO_ERROR)
    stream.tunnel.ping()
    assert receive_all(sock) == data


def test_lost_tunnel_is_not_taken_for_an_end(rig):
    stream, sock = rig.open()
    assert_talks(stream, sock)
    stream.tunnel.close()
    assert_reset(sock)


DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS, PUSH_PROMISE, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = range(10)
END_HEADERS, PADDED = 0x4, 0x8


def frame(kind, stream_id, payload, flags=0, length=None):
    length = len(payload) if length is None else length
    return length.to_bytes(3, "big") + bytes([kind, flags]) + stream_id.to_bytes(4, "big") + payload


def setting(code, value):
    return frame(SETTINGS, 0, code.to_bytes(2, "big") + value.to_bytes(4, "big"))


# Stream 1 is open when each is sent.
VIOLATIONS = {
    "data-on-stream-0": (frame(DATA, 0, b"x"), ErrorCodes.PROTOCOL_ERROR),
    "data-on-an-idle-stream": (frame(DATA, 99, b"x"), ErrorCodes.PROTOCOL_ERROR),
    "padding-longer-than-its-frame": (frame(DATA, 1, b"\x05abc", PADDED), ErrorCodes.PROTOCOL_ERROR),
    "continuation-of-nothing": (frame(CONTINUATION, 1, b"", END_HEADERS), ErrorCodes.PROTOCOL_ERROR),
    "interrupted-header-block": (frame(HEADERS, 1, b"") + frame(PING, 0, bytes(8)), ErrorCodes.PROTOCOL_ERROR),
    "broken-header-block": (frame(HEADERS, 1, b"\xff\x7f", END_HEADERS | 1), ErrorCodes.COMPRESSION_ERROR),
    "push-promise": (frame(PUSH_PROMISE, 1, (2).to_bytes(4, "big"), END_HEADERS), ErrorCodes.PROTOCOL_ERROR),
    "oversized-frame": (frame(HEADERS, 1, b"", length=MIB + 1), ErrorCodes.FRAME_SIZE_ERROR),
    "short-ping": (frame(PING, 0, bytes(7)), ErrorCodes.FRAME_SIZE_ERROR),
    "window-overflow": (frame(WINDOW_UPDATE, 0, b"\x7f\xff\xff\xff"), ErrorCodes.FLOW_CONTROL_ERROR),
    "window-setting-too-large": (setting(WINDOW, 1 << 31), ErrorCodes.FLOW_CONTROL_ERROR),
    "frame-size-setting-too-small": (setting(FRAME_SIZE, 100), ErrorCodes.PROTOCOL_ERROR),
}


@pytest.mark.parametrize("violation", VIOLATIONS)
def test_violation_ends_the_tunnel_with_its_code(rig, violation):
    wire, code = VIOLATIONS[violation]
    stream, sock = rig.open()
    assert_talks(stream, sock)
    stream.tunnel.send_raw(wire)
    stream.tunnel.wait_for_close()
    assert [goaway.error_code for goaway in stream.tunnel.goaways] == [code]
    assert_reset(sock)


def connect_to(authority):
    return [(":method", "CONNECT"), (":authority", authority)]


@as_server
@pytest.mark.parametrize("headers, status", [
    ([(":method", "GET"), (":scheme", "https"), (":authority", "{app}:8080"), (":path", "/")], 400),
    (connect_to("{app}"), 400),
    (connect_to("{app}:"), 400),
    (connect_to("{app}:73616"), 400),  # Cut to 16 bits, it is the open port.
    (connect_to(":8080"), 400),
    (connect_to("{neighbour}:8080"), 400),
    (connect_to("127.0.0.1:8080"), 400),
    (connect_to(f"{{app}}:{DENIED_PORT}"), 401),
    (connect_to(f"{{app}}:{CLOSED_PORT}"), 503),
    (connect_to("{app}:15001"), 503),
    (connect_to("{app}:15006"), 503),
    (connect_to("{app}:15008"), 503),
    (connect_to("unknown.default.svc.cluster.local:80"), 503),
    (connect_to("app.default.svc.cluster.local:8080"), 503),
], ids=lambda value: value if isinstance(value, int) else "-".join(text for _, text in value))
def test_bad_request_gets_its_status_and_spares_the_tunnel(mesh, rig, headers, status):
    neighbour = mesh.pod("neighbour")
    listeners = [rig.listener, rig.app.listen(DENIED_PORT), neighbour.listen(PORT)]
    stream = rig.tunnel().request([(name, text.format(app=rig.app.ip, neighbour=neighbour.ip))
                                   for name, text in headers])
    assert stream.status() == status
    assert receive_all(stream) == b""
    assert list(stream.headers) == [":status"]
    for listener in listeners:
        assert_nobody_came(listener)
    assert_talks(*rig.open())


@as_server
@pytest.mark.parametrize("header", [
    (":path", "/"), (":scheme", "https"), (":method", "CONNECT"), (":unknown", "x"), ("Upper-Case", "x")], ids=str)
def test_malformed_request_is_reset_and_spares_the_tunnel(rig, header):
    assert rig.tunnel().connect(rig.authority, header).wait_for_reset() == ErrorCodes.PROTOCOL_ERROR
    assert_nobody_came(rig.listener)
    assert_talks(*rig.open())


@as_server
def test_authority_may_name_a_service(rig):
    rig.authority = f"app.default.svc.cluster.local:{SERVICE_PORT}"
    assert_talks(*rig.open())


@as_server
def test_odd_telemetry_headers_do_no_harm(rig):
    assert_talks(*rig.open(("baggage", ',,=,"\\=='), ("baggage", ""), ("forwarded", 'host="'), ("traceparent", "00-")))


@as_server
def test_data_may_follow_the_request_at_once(rig):
    stream = rig.tunnel().connect(rig.authority)
    stream.sendall(data := noise(100 * KIB))
    stream.end()
    assert receive_all(accept(rig.listener)) == data
    assert stream.status() == 200


@as_server
def test_server_carries_as_many_streams_as_it_announces(rig):
    assert (limit := rig.tunnel().h2.remote_settings.max_concurrent_streams) == 200
    for pair in [rig.open() for _ in range(limit)]:
        assert_talks(*pair)


@as_server
def test_goaway_from_a_client_leaves_its_streams_open(rig):
    stream, sock = rig.open()
    stream.tunnel.send_goaway(0)
    stream.tunnel.ping()
    assert_talks(stream, sock)


def test_draining_proxy_sends_goaway_and_finishes_its_streams(sandbox):
    sandbox.env["CONNECTION_TERMINATION_DEADLINE"] = "60s"
    sandbox.up(CA.secret(), pod("app", "node1"), pod("peer", "node2", labels=SPEAKS_HBONE))
    stream, sock = ProxyAsServer(sandbox).open()
    assert sandbox.node("node1").http(15000, "/quitquitquit", "POST")[0] == 200
    stream.tunnel.wait(lambda: any(goaway.last_stream_id == stream.id for goaway in stream.tunnel.goaways))
    assert {goaway.error_code for goaway in stream.tunnel.goaways} == {ErrorCodes.NO_ERROR}
    assert_talks(stream, sock)
    stream.end()
    sock.close()
    assert receive_all(stream) == b""
    stream.tunnel.wait_for_close()


@as_client
@pytest.mark.parametrize("host, port, forwarded_host", [
    (None, PORT, ""), ("peer", SERVICE_PORT, ";host=peer.default.svc.cluster.local")], ids=["by-address", "by-service"])
def test_request_has_the_standard_headers(rig, host, port, forwarded_host):
    client = rig.app.connect(host or rig.peer.ip, port, keep_port=True)
    headers = rig.next_request().headers
    assert headers.keys() == {":method", ":authority", "baggage", "forwarded", "traceparent"}
    assert (headers[":method"], headers[":authority"]) == ("CONNECT", f"{rig.peer.ip}:{PORT}")
    assert headers["forwarded"] == f'for="{rig.app.ip}:{port_of(client)}"{forwarded_host}'
    assert re.fullmatch("00-[0-9a-f]{32}-[0-9a-f]{16}-00", headers["traceparent"])


@as_client
def test_client_sends_no_data_before_the_response(rig):
    rig.dial().sendall(b"early")
    stream = rig.next_request()
    stream.tunnel.ping()
    assert not stream.unread
    stream.respond(200)
    assert receive(stream, 5) == b"early"


@as_client
@pytest.mark.parametrize("status", [204, 400, 401, 503])
def test_any_other_status_resets_the_client_and_spares_the_tunnel(rig, status):
    client = rig.dial()
    rig.next_request().respond(status)
    assert_reset(client)
    assert_talks(*rig.open())


def assert_next_request_comes_on_a_new_tunnel(rig, client):
    stream = rig.next_tunnel().accept()
    stream.respond(200)
    assert_talks(client, stream)


@as_client
def test_goaway_moves_new_streams_to_a_new_tunnel(rig):
    stream, sock = rig.open()
    stream.tunnel.send_goaway(stream.id)
    stream.tunnel.ping()
    assert_next_request_comes_on_a_new_tunnel(rig, rig.dial())
    assert_talks(stream, sock)
    stream.end()
    sock.close()
    assert receive_all(stream) == b""
    stream.tunnel.wait_for_close()


@as_client
def test_request_that_crossed_a_goaway_is_sent_again(rig):
    """RFC 9113 section 8.7. Every proxy that drains causes this race."""
    served, _ = rig.open()
    client = rig.dial()
    rig.next_request().tunnel.send_goaway(served.id)
    assert_next_request_comes_on_a_new_tunnel(rig, client)


@as_client
def test_client_keeps_to_the_stream_limit_of_the_server(rig):
    rig.settings = {SettingCodes.MAX_CONCURRENT_STREAMS: 2}
    pairs = [rig.open(), rig.open()]
    assert_next_request_comes_on_a_new_tunnel(rig, rig.dial())
    for pair in pairs:
        assert_talks(*pair)
