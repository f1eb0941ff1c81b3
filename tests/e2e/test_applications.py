"""Whatever an application does with the network works as it would without the mesh."""

import re
import select
import socket
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest

from harness import Pod, receive, receive_all, stopped, wait_until
from hbone_peer import HBONE_PORT
from manifests import OUTSIDE, deployment, peer_authentication, pod, service
from traffic import (GIB, MIB, abort, accept, assert_carries_both_ways, assert_refused, assert_reset, assert_talks,
                     background, connected_pair, noise, port_of)

WORKERS = 2
POOL_STREAMS = 100
SERVICE_PORT, TARGET_PORT = 80, 8080

# Each takes another way through the proxy: (client, server, whether it is dialled by its service, whether tunnelled).
ROUTES = {
    "across-nodes": ("client", "server", False, True),
    "same-node": ("client", "neighbour", False, True),
    "by-service": ("client", "server", True, True),
    "itself-by-service": ("client", "client", True, True),
    "out-of-the-mesh": ("client", "outsider", False, False),
    "out-by-service": ("client", "outsider", True, False),
    "into-the-mesh": ("outsider", "neighbour", False, False),
    "in-by-service": ("outsider", "server", True, False),
}
# One for each way of moving bytes, for the tests that move many.
RELAYS = ["across-nodes", "out-of-the-mesh", "into-the-mesh"]


class Route(NamedTuple):
    client: Pod
    server: Pod
    address: tuple[str, int]
    tunnelled: bool

    def open(self):
        with self.server.listen(TARGET_PORT) as listener:
            return self.client.connect(*self.address), accept(listener)


@pytest.fixture(scope="module")
def mesh(module_sandbox):
    module_sandbox.env["ZTUNNEL_WORKER_THREADS"] = str(WORKERS)
    module_sandbox.up(
        pod("client", "node1"), pod("neighbour", "node1"), pod("server", "node2"),
        pod("outsider", "node2", labels=OUTSIDE), pod("pooled", "node2"),
        deployment("web", replicas=3), deployment("legacy", replicas=3, labels=OUTSIDE), deployment("cut-off", 2),
        *(service(name, SERVICE_PORT, TARGET_PORT)
          for name in ("client", "server", "outsider", "web", "legacy", "cut-off", "empty")))
    return module_sandbox


@pytest.fixture(params=ROUTES)
def route(request, mesh):
    client, server, by_service, tunnelled = ROUTES[request.param]
    # In a pod of the same name, the bare name would mean the pod itself.
    address = (f"{server}.default", SERVICE_PORT) if by_service else (mesh.pod(server).ip, TARGET_PORT)
    return Route(mesh.pod(client), mesh.pod(server), address, tunnelled)


@pytest.fixture(params=["client-acts", "server-acts"])
def ends(request, route):
    """The end that acts, and the end that sees it."""
    client, server = route.open()
    with client, server:
        yield (client, server) if request.param == "client-acts" else (server, client)


def test_route_goes_through_a_proxy(mesh, route):
    """Without this, all that follows would also pass on a mesh that captured nothing."""
    def opened():
        security = "mutual_tls" if route.tunnelled else "unknown"
        return sum(mesh.metrics(node).total("istio_tcp_connections_opened_total", connection_security_policy=security)
                   for node in ("node1", "node2"))

    before = opened()
    assert_talks(*route.open())
    wait_until(lambda: opened() == before + (2 if route.tunnelled else 1), "each proxy to count the connection")


def test_server_sees_the_address_of_the_client(route):
    _, server = route.open()
    assert server.getpeername()[0] == route.client.ip
    assert server.getsockname() == (route.server.ip, TARGET_PORT)


def test_server_may_speak_first(route):
    client, server = route.open()
    server.sendall(b"220 ready\r\n")
    assert receive(client, 11) == b"220 ready\r\n"


def test_bytes_are_never_interpreted(route):
    openings = [b"\0", bytes(range(256)), b"GET / HTTP/1.1\r\nHost", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
                b"\x16\x03\x01\xff\xff", b"\r\n\r\n\0\r\nQUIT\n\x21\x11"]
    for opening in openings:
        client, server = route.open()
        for sender, receiver in (client, server), (server, client):
            sender.sendall(opening)
            assert receive(receiver, len(opening)) == opening


def test_half_close_leaves_the_other_direction_open(ends):
    closer, other = ends
    closer.sendall(b"last words")
    closer.shutdown(socket.SHUT_WR)
    assert receive_all(other) == b"last words"
    answer = noise(MIB)
    received = background(receive_all, closer)
    other.sendall(answer)
    other.close()
    assert received.result() == answer


def test_half_close_before_any_data(route):
    listener = route.server.listen(TARGET_PORT)
    client = route.client.connect(*route.address)
    client.shutdown(socket.SHUT_WR)
    with accept(listener) as server:
        assert receive_all(server) == b""
        server.sendall(b"still heard")
    assert receive_all(client) == b"still heard"


def test_close_delivers_all_that_was_sent(ends):
    closer, other = ends
    data = noise(8 * MIB)
    received = background(receive_all, other)
    closer.sendall(data)
    closer.close()
    assert received.result() == data


def test_reset_stays_a_reset(ends):
    aborter, other = ends
    assert_talks(aborter, other)
    abort(aborter)
    assert_reset(other)


def test_last_words_arrive_before_the_reset(ends):
    """As when a server turns down an upload with an error message, and closes with the rest unread."""
    aborter, other = ends
    assert_talks(aborter, other)
    aborter.sendall(b"too large")
    abort(aborter)
    assert receive(other, 9) == b"too large"
    assert_reset(other)


def test_writer_learns_that_the_reader_has_gone(ends):
    closer, writer = ends
    assert_talks(closer, writer)
    closer.close()
    with pytest.raises((BrokenPipeError, ConnectionResetError)):
        for _ in range(256):
            writer.sendall(bytes(MIB))


def test_closed_port_gives_a_reset(route):
    assert_refused(route.client, *route.address)
    assert_talks(*route.open())


def test_service_without_the_port_or_without_endpoints_gives_a_reset(mesh):
    client, listener = mesh.pod("client"), mesh.pod("server").listen(TARGET_PORT)
    assert_refused(client, "server", TARGET_PORT)
    assert_refused(client, "empty", SERVICE_PORT)
    assert_talks(client.connect("server", SERVICE_PORT), accept(listener))


@pytest.mark.parametrize("route, size", zip(RELAYS, [GIB, 64 * MIB, 64 * MIB]), indirect=["route"])
def test_bulk_data_arrives_intact_both_ways(route, size):
    assert_carries_both_ways(*route.open(), size)


def test_streams_that_share_tunnels_do_not_mix(mesh):
    pairs = [connected_pair(mesh.pod("client"), mesh.pod("server")) for _ in range(16)]
    for transfer in [background(assert_carries_both_ways, *pair, 2 * MIB + index) for index, pair in enumerate(pairs)]:
        transfer.result()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", None], ids=["loopback", "localhost", "own-address"])
def test_pod_calls_itself_directly(mesh, host):
    itself = mesh.pod("client")
    client, server = connected_pair(itself, itself, host and itself.resolve(host, socket.AF_INET)[0])
    assert_talks(client, server)
    assert server.getpeername() == client.getsockname(), "a proxy stood between them"


def test_listener_on_loopback_stays_private(mesh):
    client, server = mesh.pod("client"), mesh.pod("server")
    with server.listen(TARGET_PORT, "127.0.0.1"):
        assert_refused(client, server.ip, TARGET_PORT)
    listener = server.listen(TARGET_PORT, server.ip)
    assert_talks(client.connect(server.ip, TARGET_PORT), accept(listener))


@pytest.mark.parametrize("route", RELAYS, indirect=True)
def test_udp_is_untouched(route):
    client, server = (host.open_socket(kind=socket.SOCK_DGRAM) for host in (route.client, route.server))
    server.bind(route.address)
    client.sendto(b"question", route.address)
    assert server.recvfrom(100) == (b"question", (route.client.ip, port_of(client)))
    server.sendto(b"answer", (route.client.ip, port_of(client)))
    assert client.recvfrom(100) == (b"answer", route.address)


@pytest.mark.parametrize("route", RELAYS, indirect=True)
def test_ping_is_untouched(route):
    assert " 1 received" in route.client.exec("ping", "-n", "-c1", "-W20", route.server.ip).stdout


def servers_reached(client, name, listeners, count):
    reached = Counter()
    for _ in range(count):
        with client.connect(name, SERVICE_PORT) as sock:
            sock.sendall(b"sent at once")
            with accept(*listeners) as server:
                assert receive(server, 12) == b"sent at once"
                reached[server.getsockname()[0]] += 1
    return reached


@pytest.mark.parametrize("name", ["web", "legacy"])
def test_service_spreads_connections(mesh, name):
    replicas = mesh.pods(name)
    reached = servers_reached(mesh.pod("client"), name, [replica.listen(TARGET_PORT) for replica in replicas], 300)
    assert reached.keys() == {replica.ip for replica in replicas}
    assert min(reached.values()) >= 50  # Six standard deviations below a fair share.


@pytest.mark.parametrize("name", ["web", "legacy"])
def test_another_endpoint_is_tried_when_one_is_not_listening(mesh, name):
    client, survivor = mesh.pod("client"), mesh.pods(name)[1]
    assert_refused(client, name, SERVICE_PORT)
    assert servers_reached(client, name, [survivor.listen(TARGET_PORT)], 30) == {survivor.ip: 30}


def test_another_endpoint_is_tried_when_one_cannot_be_reached(mesh):
    lost, survivor = replicas = mesh.pods("cut-off")
    lost.exec("nft", "-f", "-", input="""table inet outage {
        chain input { type filter hook input priority 0; meta l4proto tcp reject with tcp reset; }
    }""")
    listeners = [replica.listen(TARGET_PORT) for replica in replicas]
    assert servers_reached(mesh.pod("client"), "cut-off", listeners, 30) == {survivor.ip: 30}
    lost.exec("nft", "delete table inet outage")
    wait_until(lambda: lost.ip in servers_reached(mesh.pod("client"), "cut-off", listeners, 1), "its return to use")


def tunnels_into(server):
    return set(server.exec("ss", "-Htn", "state", "established", f"sport = :{HBONE_PORT}").stdout.split()[3::4])


def test_connections_share_tunnels_until_those_are_full(mesh):
    client, server = mesh.pod("client"), mesh.pod("pooled")
    for _ in range(30):
        one, other = connected_pair(client, server)
        with one, other:
            assert_talks(one, other)
    assert 1 <= len(first := tunnels_into(server)) <= WORKERS

    pairs = [connected_pair(client, server) for _ in range(WORKERS * POOL_STREAMS + 1)]
    for pair in pairs:
        assert_talks(*pair)
    assert WORKERS < len(later := tunnels_into(server)) <= 2 * WORKERS
    assert first < later


def resident_bytes(pid):
    """Without the four bytes of shadow that ThreadSanitizer keeps for each."""
    resident = int(re.search(r"VmRSS:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) * 1024
    return resident // 5 if "libtsan" in Path(f"/proc/{pid}/maps").read_text() else resident


def send_until_stalled(senders, data):
    """Returns how much of `data` each took. A pause that is mistaken for the stall only makes the test milder."""
    sent = dict.fromkeys(senders, 0)
    while writable := select.select([], [sock for sock in senders if sent[sock] < len(data)], [], 0.5)[1]:
        for sock in writable:
            sent[sock] += sock.send(data[sent[sock]:sent[sock] + MIB])
    return list(sent.values())


@pytest.mark.parametrize("client_reads", [True, False], ids=["client-stalls", "server-stalls"])
def test_stalled_readers_hold_up_nobody_and_cost_bounded_memory(sandbox, client_reads):
    sandbox.env["ZTUNNEL_WORKER_THREADS"] = "1"  # So that there is one tunnel.
    sandbox.up(pod("client", "node1"), pod("server", "node2"))
    client, server = sandbox.pod("client"), sandbox.pod("server")
    busy = connected_pair(client, server)
    # Together their windows are larger than the tunnel's.
    stalled = [connected_pair(client, server)[::1 if client_reads else -1] for _ in range(6)]
    assert len(tunnels_into(server)) == 1
    proxies = [sandbox.pid("proxy", node) for node in ("node1", "node2")]
    before = sum(map(resident_bytes, proxies))

    offered = memoryview(noise(MIB) * 64)
    taken = send_until_stalled([sender for _, sender in stalled], offered)
    assert max(taken) < len(offered), "the sender was never slowed down"
    assert sum(map(resident_bytes, proxies)) - before < len(stalled) * 16 * MIB

    assert_carries_both_ways(*busy, 32 * MIB)
    for (reader, sender), count in zip(stalled, taken):
        sender.close()
        assert receive_all(reader) == offered[:count]


@pytest.mark.parametrize("known", [[], [pod("early", "node1", labels=OUTSIDE)]], ids=["for-xds", "for-a-certificate"])
def test_early_connection_waits(sandbox, known):
    """Under STRICT, so that a connection which did not wait, and left in plaintext, is refused."""
    sandbox.up(pod("server", "node2"), peer_authentication("strict", "STRICT"), *known)
    server = sandbox.pod("server")
    listener = server.listen(TARGET_PORT)

    def is_enrolled():
        return any(entry["name"] == "early" and entry["meshed"] and entry["ips"] for entry in sandbox.status()["pods"])

    with stopped(sandbox.pid("control")):
        applied = background(sandbox.apply, pod("early", "node1"))
        wait_until(is_enrolled, "the pod to start without the control plane")
        sandbox.refresh()
        client = sandbox.pod("early").connect(server.ip, TARGET_PORT)
        client.sendall(b"early")
        assert not select.select([client, listener], [], [], 0.3)[0], "the connection did not wait"
    applied.result()
    assert receive(accepted := accept(listener), 5) == b"early"
    assert_talks(client, accepted)
