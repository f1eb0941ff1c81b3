"""The data path when readers stall, windows run out, limits are met, or the proxy itself is disturbed."""

import os
import resource
import select
import signal
import socket
import subprocess
import sys
import time

import pytest
from h2.settings import SettingCodes

import pki
from harness import receive, wait_until
from hbone_peer import HBONE_PORT, Tunnel
from manifests import OUTSIDE, SPEAKS_HBONE, deployment, pod
from traffic import (KIB, MIB, abort, accept, assert_reset, assert_talks, background, connected_pair,
                     port_of)

CA = pki.Authority()


@pytest.fixture(scope="module")
def mesh(module_sandbox):
    module_sandbox.env |= {"ZTUNNEL_WORKER_THREADS": "1", "LATEEN_HALF_CLOSED_TIMEOUT": "1s"}
    module_sandbox.up(CA.secret(), pod("client", "node1"), pod("server", "node2"),
                      pod("outsider", "node2", labels=OUTSIDE), pod("peer", "node2", labels=SPEAKS_HBONE))
    return module_sandbox


@pytest.mark.parametrize("names", [("client", "outsider"), ("outsider", "server"), ("client", "server")], ids="-".join)
def test_a_reset_during_an_upload_never_becomes_a_clean_end(mesh, names):
    block = bytes(4 * MIB)

    def read_then_abort(end, size):
        receive(end, size)
        abort(end)

    for size in range(MIB, 2 * MIB, 20_000):
        client, server = connected_pair(*map(mesh.pod, names))
        reader = background(read_then_abort, server, size)
        with client, pytest.raises(ConnectionResetError):  # After a FIN, it would be BrokenPipeError.
            for _ in range(100):
                client.sendall(block)
        reader.result()


def test_streams_take_turns_when_the_tunnels_window_is_the_limit(mesh):
    app, peer = mesh.pod("client"), mesh.pod("peer")
    listener = app.listen()
    connection = peer.connect(app.ip, HBONE_PORT)
    tunnel = Tunnel.as_client(connection, CA.issue(peer.identity), {SettingCodes.INITIAL_WINDOW_SIZE: 1 << 30})
    pairs = []
    for _ in range(2):
        stream = tunnel.connect(f"{app.ip}:{port_of(listener)}")
        assert stream.status() == 200
        pairs.append((stream, accept(listener)))
    (bulk, bulk_app), (quiet, quiet_app) = pairs
    tunnel._take_data = lambda stream, event: stream.unread.extend(event.data)  # No credit goes back.

    window = tunnel.h2.inbound_flow_control_window
    background(bulk_app.sendall, bytes(window + 16 * MIB))
    assert len(receive(bulk, window)) == window
    quiet_app.sendall(b"hello")
    for _ in range(100):
        tunnel.h2.increment_flow_control_window(64 * KIB)
        tunnel.wait(lambda: len(bulk.unread) + len(quiet.unread) >= 64 * KIB)
        bulk.unread.clear()
        if quiet.unread:
            break
    assert quiet.unread == b"hello"


@pytest.mark.parametrize("server", ["server", "outsider"])
def test_a_half_closed_connection_lasts_only_while_it_moves(mesh, server):
    idle = connected_pair(mesh.pod("client"), mesh.pod(server))
    client, server = connected_pair(mesh.pod("client"), mesh.pod(server))
    client.shutdown(socket.SHUT_WR)
    for _ in range(20):
        server.sendall(b"x")
        assert client.recv(1) == b"x"
        time.sleep(0.12)
    assert_reset(client)
    assert_talks(*idle)


def test_silent_connections_to_the_tunnel_port_make_way_for_real_ones(mesh):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    peer, server = mesh.pod("peer"), mesh.pod("server")
    listener, real = server.listen(), peer.open_socket()  # While descriptors are low enough for select().
    silent = [mesh.pod("outsider").connect(server.ip, HBONE_PORT) for _ in range(1030)]
    assert_reset(silent[0])
    assert mesh.metrics("node2").total("lateen_limit_refusals_total", limit="handshakes") > 0
    real.connect((server.ip, HBONE_PORT))
    tunnel = Tunnel.as_client(real, CA.issue(peer.identity))
    assert tunnel.connect(f"{server.ip}:{port_of(listener)}").status() == 200


def test_many_uploads_to_a_server_that_pauses_wait_in_little_memory(sandbox):
    sandbox.up(deployment("uploader", replicas=10, node="node1"), pod("server", "node2"))
    server = sandbox.pod("server")
    listener = server.listen(8080)
    pairs = [(client.connect(server.ip, 8080), accept(listener)) for client in sandbox.pods("uploader")
             for _ in range(8)]
    clients, block = [client for client, _ in pairs], bytes(MIB)
    for client in clients:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 64 * KIB)
    while ready := select.select([], clients, [], 1)[1]:
        for client in ready:
            client.send(block)
    assert 0 < sandbox.metrics("node2").total("lateen_buffered_bytes") <= 32 * 4 * MIB + (len(pairs) - 32) * 512 * KIB


def test_a_killed_proxy_resets_both_ends(sandbox):
    sandbox.up(pod("client", "node1"), pod("server", "node2"))
    ends = connected_pair(sandbox.pod("client"), sandbox.pod("server"))
    assert_talks(*ends)
    os.kill(sandbox.pid("proxy", "node1"), signal.SIGKILL)
    for end in ends:
        assert_reset(end)


BORROW_SOCKETS = """
import ctypes, os, sys
process, borrowed = os.pidfd_open(int(sys.argv[1])), []
for fd in sys.argv[2:]:
    borrowed.append(ctypes.CDLL(None).syscall(438, process, int(fd), 0))  # pidfd_getfd
print(min(borrowed) >= 0, flush=True)
sys.stdin.read()
"""


def test_a_socket_that_another_process_holds_is_forgotten_when_it_is_closed(sandbox):
    """lsof holds one for a moment. This holds it for as long as it takes."""
    sandbox.up(pod("client", "node1"), pod("outsider", "node2", labels=OUTSIDE))
    pid = sandbox.pid("proxy", "node1")
    before = set(os.listdir(f"/proc/{pid}/fd"))
    client, server = connected_pair(sandbox.pod("client"), sandbox.pod("outsider"))
    assert_talks(client, server)
    new = set(os.listdir(f"/proc/{pid}/fd")) - before
    with subprocess.Popen([sys.executable, "-c", BORROW_SOCKETS, str(pid), *new], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as borrower:
        if borrower.stdout.readline() != b"True\n":
            pytest.skip("this user may not borrow the proxy's descriptors")
        abort(client)
        wait_until(lambda: "connection complete" in sandbox.logs("proxy", "node1"), "the connection to end")
        server.sendall(b"an event for the closed socket")
        assert_talks(*connected_pair(sandbox.pod("client"), sandbox.pod("outsider")))
    assert sandbox.pid("proxy", "node1") == pid
