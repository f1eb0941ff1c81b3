"""A new proxy takes over from the old one, and no connection notices."""

import os
import socket
from pathlib import Path

import pytest
from hyperframe.frame import DataFrame

import pki
from handover_peer import proxy_with
from harness import LATEEN, receive, receive_all
from hbone_peer import HBONE_PORT, Tunnel
from manifests import OUTSIDE, SPEAKS_HBONE, pod, service
from streaming import start_echo, streaming
from traffic import (KIB, MIB, accept, assert_carries_both_ways, assert_reset, assert_talks, background,
                     connected_pair, noise, port_of)

CA = pki.Authority()
# LATEEN_FULL_SIZE=1 takes minutes.
RESTARTS, CONNECTIONS = (20, 2000) if os.environ.get("LATEEN_FULL_SIZE") else (3, 300)
PATHS = [("client", "server"), ("client", "outsider"), ("outsider", "server")]


@pytest.fixture(scope="module")
def mesh(module_sandbox):
    module_sandbox.up(CA.secret(), pod("client", "node1"), pod("server", "node2"), service("server", 80),
                      pod("outsider", "node2", labels=OUTSIDE), pod("peer", "node2", labels=SPEAKS_HBONE))
    return module_sandbox


def pairs_of(mesh):
    return [connected_pair(*map(mesh.pod, names)) for names in PATHS]


def test_idle_connections_go_on_and_are_counted_once(mesh):
    pairs = pairs_of(mesh)
    for pair in pairs:
        assert_talks(*pair)
    names = "istio_tcp_connections_opened_total", "istio_tcp_sent_bytes_total", "istio_tcp_sockets_open"
    before = [mesh.metrics("node2").total(name) for name in names], mesh.pid("proxy", "node2")
    mesh.restart("proxy")
    assert mesh.pid("proxy", "node2") != before[1]
    assert [mesh.metrics("node2").total(name) for name in names] == before[0]
    for pair in pairs + pairs_of(mesh):
        assert_talks(*pair)
    assert mesh.pod("client").resolve("server")


def test_busy_connections_lose_no_byte(mesh):
    transfers = [background(assert_carries_both_ways, *pair, 200 * MIB) for pair in pairs_of(mesh)]
    while not all(transfer.done() for transfer in transfers):
        mesh.restart("proxy")
    for transfer in transfers:
        transfer.result()


def test_unread_bytes_and_a_half_close_are_kept(mesh):
    data, pairs = noise(12 * MIB), pairs_of(mesh)

    def send_and_end(end):
        end.sendall(data)
        end.shutdown(socket.SHUT_WR)

    senders = [background(send_and_end, client) for client, _ in pairs]
    mesh.restart("proxy")
    for (client, server), sender in zip(pairs, senders):
        assert receive_all(server) == data
        sender.result()
    mesh.restart("proxy")
    for client, server in pairs:
        server.sendall(b"still open")
        assert receive(client, 10) == b"still open"


@pytest.mark.timeout(900)
def test_numbered_bytes_and_new_connections_through_restarts_of_both_ends(mesh):
    start_echo(server := mesh.pod("server"))
    with streaming(mesh.pod("client"), server.ip, CONNECTIONS) as report:
        for _ in range(RESTARTS):
            mesh.restart("proxy")
    print(report)
    assert report["short_connections"] > 0


def test_the_number_of_workers_may_change(mesh, tmp_path):
    start_echo(server := mesh.pod("server"))
    with streaming(mesh.pod("client"), server.ip, 50):
        for workers in 5, 1:
            mesh.lateen("sandbox", "restart", "proxy", "--proxy", proxy_with(tmp_path, ZTUNNEL_WORKER_THREADS=workers))
            threads = Path(f"/proc/{mesh.pid('proxy')}/task").glob("*/comm")
            assert sum(path.read_text().startswith("worker-") for path in threads) == workers
        mesh.restart("proxy")


def test_dns_and_new_socket_settings_reach_the_pods_that_are_there(sandbox, tmp_path):
    def keeps_alive():
        client, _ = connected_pair(sandbox.pod("client"), sandbox.pod("server"))
        return "keepalive" in sandbox.pod("client").exec("ss", "-Htno", f"dport = :{client.getsockname()[1]}").stdout

    sandbox.env["INPOD_PORT_REUSE"] = "false"
    sandbox.up(pod("client", "node1"), pod("server", "node1"), service("server", 80), nodes=1)
    assert keeps_alive()
    sandbox.lateen("sandbox", "restart", "proxy", "--proxy", proxy_with(tmp_path, KEEPALIVE_ENABLED="false"))
    assert not keeps_alive()
    assert sandbox.pod("client").resolve("server") and "listen for DNS" not in sandbox.logs("proxy")


def test_each_worker_keeps_its_tunnel_to_each_peer(sandbox):
    def connect_on_each_worker():
        pairs = [connected_pair(sandbox.pod("client"), sandbox.pod(name)) for name in "aabb"]
        for pair in pairs:
            assert_talks(*pair)
        return sandbox.metrics("node1").total("lateen_tunnels_opened_total", reporter="source")

    sandbox.env["ZTUNNEL_WORKER_THREADS"] = "2"
    sandbox.up(*(pod(name, "node1") for name in ("client", "a", "b")), nodes=1)
    assert connect_on_each_worker() == 4
    sandbox.restart("proxy")
    assert connect_on_each_worker() == 4


def test_another_implementation_keeps_its_header_table_and_what_it_had_half_sent(mesh):
    app, peer = mesh.pod("client"), mesh.pod("peer")
    listener = app.listen()
    authority = f"{app.ip}:{port_of(listener)}"
    ends = []
    for _ in range(3):
        sock = peer.connect(app.ip, HBONE_PORT)
        stream = Tunnel.as_client(sock, CA.issue(peer.identity)).connect(authority)
        assert stream.status() == 200
        ends.append((sock, stream, accept(listener)))
    (_, in_data, data_app), (_, in_headers, _), (record_sock, in_record, record_app) = ends

    data = noise(KIB)
    frame = DataFrame(in_data.id, data, pad_length=40, flags=["PADDED"]).serialize()
    in_data.tunnel.send_raw(frame[:500])
    in_headers.tunnel.h2.send_headers(3, [(":method", "CONNECT"), (":authority", authority)])
    request = in_headers.tunnel.h2.data_to_send()
    assert len(request) == 9 + 2, "both fields should be references to the table"
    in_headers.tunnel.send_raw(request[:-1])
    record = in_record.tunnel.seal_only(frame)
    record_sock.sendall(record[:500])
    assert receive(data_app, 490) == data[:490]

    mesh.restart("proxy", "node1")
    in_data.tunnel.send_raw(frame[500:])
    assert receive(data_app, KIB - 490) == data[490:]
    record_sock.sendall(record[500:])
    assert receive(record_app, KIB) == data
    second = in_headers.tunnel.track(3)
    in_headers.tunnel.send_raw(request[-1:])
    assert second.status() == 200
    assert_talks(second, accept(listener))
    for _, stream, application in ends:
        assert_talks(stream, application)


def stream_from_peer(mesh, credentials, *headers):
    app = mesh.pod("client")
    listener = app.listen()
    tunnel = Tunnel.as_client(mesh.pod("peer").connect(app.ip, HBONE_PORT), credentials)
    stream = tunnel.connect(f"{app.ip}:{port_of(listener)}", *headers)
    assert stream.status() == 200
    return stream, accept(listener)


def test_a_client_that_is_known_only_by_its_baggage_keeps_its_series(mesh):
    stream, app = stream_from_peer(mesh, CA.issue(mesh.pod("peer").identity), ("x-forwarded-network", "far"),
                                   ("baggage", "k8s.deployment.name=stranger"))
    for _ in range(2):
        app.sendall(b"12345")
        assert receive(stream, 5) == b"12345"
        mesh.restart("proxy", "node1")
    series = mesh.metrics("node1").select("istio_tcp_sent_bytes_total", source_workload="stranger")
    assert [sample.value for sample in series] == [10]


def test_a_peer_that_only_the_next_proxy_knows_to_be_revoked_is_cut_off(mesh, tmp_path):
    revoked, valid = (CA.issue(mesh.pod("peer").identity) for _ in range(2))
    (_, doomed), spared = stream_from_peer(mesh, revoked), stream_from_peer(mesh, valid)
    (crl := tmp_path / "crl.pem").write_bytes(CA.revoke(revoked.certificate_and_key))
    mesh.lateen("sandbox", "restart", "proxy", "--node", "node1", "--proxy", proxy_with(tmp_path, CRL_PATH=crl))
    assert_reset(doomed)
    assert_talks(*spared)


def test_a_request_is_answered_to_the_next_proxy(mesh):
    peer = mesh.pod("peer")
    listener = peer.listen(HBONE_PORT)
    client = mesh.pod("client").connect(peer.ip, 80)
    client.sendall(b"early")
    with Tunnel.as_server(accept(listener), CA.issue(peer.identity)) as tunnel:
        stream = tunnel.accept()
        mesh.restart("proxy", "node1")
        stream.respond(200)
        assert receive(stream, 5) == b"early"
        assert_talks(stream, client)


@pytest.mark.timeout(900)
def test_ztunnel_as_the_far_end(sandbox):
    if not (ztunnel := os.environ.get("LATEEN_ZTUNNEL")):
        pytest.skip("LATEEN_ZTUNNEL is not set")
    sandbox.up(pod("near", "node1"), pod("far", "node2"), proxy=Path(ztunnel))
    sandbox.restart("proxy", "node1")
    near, far = sandbox.pod("near"), sandbox.pod("far")
    start_echo(near)
    start_echo(far)
    with streaming(near, far.ip, CONNECTIONS // 2), streaming(far, near.ip, CONNECTIONS // 2):
        for _ in range(RESTARTS):
            sandbox.restart("proxy", "node1")
    assert os.path.samefile(f"/proc/{sandbox.pid('proxy', 'node2')}/exe", ztunnel)


@pytest.mark.timeout(900)
def test_upgrade_from_an_earlier_release_and_roll_back(mesh):
    if not (earlier := os.environ.get("LATEEN_EARLIER")):
        pytest.skip("LATEEN_EARLIER is not set")
    mesh.lateen("sandbox", "restart", "proxy", "--proxy", earlier)
    start_echo(server := mesh.pod("server"))
    transfers = [background(assert_carries_both_ways, *pair, 50 * MIB) for pair in pairs_of(mesh)]
    with streaming(mesh.pod("client"), server.ip, CONNECTIONS):
        for program in (LATEEN, earlier) * RESTARTS + (LATEEN,):
            opened = mesh.metrics("node2").total("istio_tcp_connections_opened_total")
            mesh.lateen("sandbox", "restart", "proxy", "--proxy", program)
            assert os.path.samefile(f"/proc/{mesh.pid('proxy')}/exe", program)
            assert mesh.metrics("node2").total("istio_tcp_connections_opened_total") >= opened >= CONNECTIONS
    for transfer in transfers:
        transfer.result()
