"""Roles die, networks fail and resources run out. Nothing is let through, and nothing is left behind."""

import base64
import contextlib
import json
import os
import queue
import resource
import signal
import socket
import ssl
import time
from pathlib import Path

import pytest
from cryptography import x509

import pki
from bare_control import Store
from handover_peer import socket_path
from harness import LATEEN, Sandbox, receive, wait_until
from hbone_peer import HBONE_PORT
from manifests import OUTSIDE, from_accounts, pod, policy
from scripted_mesh import ScriptedMesh, answer, start_hosts
from streaming import start_echo, streaming
from traffic import (MIB, accept, assert_carries_both_ways, assert_nobody_came, assert_reset,
                     assert_talks, background, connected_pair, port_of)

REFUSALS, FAILURES = "lateen_limit_refusals_total", "lateen_tunnel_failures_total"


@pytest.fixture(scope="module")
def mesh(module_sandbox):
    module_sandbox.up(*(pod(name, "node1") for name in ("client", "neighbour", "distant")), pod("server", "node2"),
                      pod("outsider", "node2", labels=OUTSIDE))
    return module_sandbox


@contextlib.contextmanager
def rule(sandbox, hook, text):
    """In force on node2."""
    node = sandbox.node("node2")
    node.exec("nft", "-f", "-", input=f"table ip fault {{\nchain fault {{\ntype {hook} priority -110\n{text}\n}}\n}}")
    try:
        yield
    finally:
        node.exec("nft", "delete", "table", "ip", "fault")


def served_pods(mesh, node):
    return mesh.metrics(node).total("workload_manager_active_proxy_count")


def kill(mesh, role):
    old = mesh.pid(role)
    os.kill(old, signal.SIGKILL)

    def is_back():
        status = mesh.status()
        return (status if role == "control" else status["nodes"][0])[role]["pid"] not in (None, old)

    wait_until(is_back, f"a new {role}")


@pytest.mark.parametrize("role", ["control", "agent", "proxy"])
def test_a_role_is_killed_while_pods_come_and_go(mesh, role):
    client, server = mesh.pod("client"), mesh.pod("server")
    before, pods = served_pods(mesh, "node1"), [pod(f"brief-{number}", "node1") for number in range(4)]
    start_echo(server)
    with contextlib.nullcontext() if role == "proxy" else streaming(client, server.ip, 20):
        mesh.apply(*pods[:2])
        changes = background(lambda: (mesh.apply(*pods[2:]), mesh.delete(*pods[:2])))
        kill(mesh, role)
        changes.result()
        mesh.apply(only_these := policy("only-these", from_accounts("client", "brief-2", "brief-3"), app="server"))
        for name in "brief-2", "brief-3":  # With an identity, so through a tunnel.
            assert_talks(*connected_pair(mesh.pod(name), server))
        mesh.delete(*pods[2:], only_these)
    wait_until(lambda: served_pods(mesh, "node1") == before, "the pods to be let go")


def test_with_no_proxy_captured_traffic_fails_and_never_flows_in_plaintext(mesh):
    client, outsider = mesh.pod("client"), mesh.pod("outsider")
    paths = [(one, other, other.listen()) for one, other in
             [(client, outsider), (outsider, client), (client, mesh.pod("server"))]]
    proxy, supervisor = mesh.pid("proxy"), mesh.status()["supervisor"]["pid"]
    os.kill(supervisor, signal.SIGSTOP)  # So that it starts no other.
    try:
        os.kill(proxy, signal.SIGKILL)
        wait_until(lambda: not os.listdir(f"/proc/{proxy}/fd") and len(os.listdir(f"/proc/{proxy}/task")) == 1,
                   "the proxy to die")
        for one, other, listener in paths:
            with pytest.raises(ConnectionError):
                one.connect(other.ip, port_of(listener)).recv(1)
            assert_nobody_came(listener)
    finally:
        os.kill(supervisor, signal.SIGCONT)
    mesh.apply(pod("client", "node1"))  # It returns once the roles are ready.
    wait_until(lambda: served_pods(mesh, "node1") == 3, "the next proxy")
    assert_talks(*connected_pair(client, outsider))


def test_a_short_partition_only_delays(mesh):
    client, server = connected_pair(mesh.pod("client"), mesh.pod("server"))
    listener = mesh.pod("server").listen()
    with rule(mesh, "filter hook forward", "drop"):
        client.sendall(b"late")
        new = mesh.pod("neighbour").connect(mesh.pod("server").ip, port_of(listener))
        mesh.restart("proxy", "node1")
        assert_nobody_came(listener)
    assert receive(server, 4) == b"late"
    assert_talks(new, accept(listener))


def test_lost_packets_lose_no_byte(mesh):
    with rule(mesh, "filter hook forward", "numgen inc mod 25 == 0 counter drop"):
        assert_carries_both_ways(*connected_pair(mesh.pod("client"), mesh.pod("server")), 4 * MIB)
        assert "counter packets 0 " not in mesh.node("node2").exec("nft", "list", "table", "ip", "fault").stdout


def delay(source, sink, seconds):
    """Copies one direction."""
    pieces = queue.Queue()

    def deliver():
        for due, data in iter(pieces.get, None):
            time.sleep(max(0, due - time.monotonic()))
            sink.sendall(data)

    background(deliver)
    with contextlib.suppress(OSError):
        while data := source.recv(MIB):
            pieces.put((time.monotonic() + seconds, data))
    pieces.put(None)


def test_a_hand_over_with_bytes_on_a_long_wire(mesh):
    client, server, relay = map(mesh.pod, ("distant", "server", "outsider"))
    detour, listener = relay.listen(HBONE_PORT), server.listen()
    with rule(mesh, "nat hook prerouting", f"ip saddr {client.ip} tcp dport {HBONE_PORT} dnat to {relay.ip}"):
        near = client.connect(server.ip, port_of(listener))
        wire = accept(detour), relay.connect(server.ip, HBONE_PORT)
        for ends in wire, wire[::-1]:
            background(delay, *ends, 0.1)
        transfer = background(assert_carries_both_ways, near, accept(listener), 24 * MIB)
        mesh.restart("proxy")
        transfer.result()


def test_an_address_that_passes_at_once_to_another_identity_inherits_no_tunnel(sandbox, tmp_path_factory):
    with ScriptedMesh(start_hosts(sandbox), tmp_path_factory.mktemp("rig")) as mesh:
        mesh.start(mesh.pod("one"))
        listener = mesh.one.listen(HBONE_PORT)
        older = mesh.client.connect(mesh.one.ip, 80)
        stream = answer(mesh.accept_tunnel(listener, "one"))

        mesh.put(mesh.pod("two", ips=mesh.one.ips), removed=["one"])
        misled = mesh.client.connect(mesh.one.ip, 80)
        with pytest.raises((ssl.SSLError, ConnectionError)):
            mesh.accept_tunnel(listener, "one")
        assert_reset(misled)
        newer = mesh.client.connect(mesh.one.ip, 80)
        assert_talks(newer, answer(mesh.accept_tunnel(listener, "two")))
        assert_talks(older, stream)


def test_the_root_changes_under_traffic(sandbox):
    """The sandbox gives a proxy the roots only when it starts, so each step has a hand-over too."""
    def has_renewed(node):
        (held,) = json.loads(sandbox.node(node).http(15000, "/config_dump")[1])["certificates"]
        leaf = x509.load_pem_x509_certificate(base64.b64decode(held["certChain"][0]["pem"]))
        return len(held["rootCerts"]) == len(roots) and issuer.name in leaf.issuer.rfc4514_string()

    old, new = pki.Authority(), pki.Authority()
    sandbox.env["POOL_MAX_STREAMS_PER_CONNECTION"] = "1"  # So that new connections keep shaking hands.
    sandbox.up(old.cacerts(), pod("client", "node1"), pod("server", "node2"))
    store = Store(Path(sandbox.status()["directory"], "store"))
    start_echo(server := sandbox.pod("server"))
    with streaming(sandbox.pod("client"), server.ip, 2):
        for issuer, roots in (old, [old, new]), (new, [new, old]), (new, [new]):
            sandbox.apply(issuer.cacerts(roots="".join(each.root for each in roots)))
            wait_until(lambda: store.published_roots().count("BEGIN") == len(roots), "the roots to be published")
            sandbox.restart("proxy")
            assert has_renewed("node1") and has_renewed("node2")
            assert_talks(*connected_pair(sandbox.pod("client"), server))


def cpu_seconds(pid):
    return time.clock_gettime(~pid << 3 | 2)


@contextlib.contextmanager
def no_descriptors(pid):
    """Fails if the process is busy while it lacks them."""
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        yield
        began = cpu_seconds(pid)
        time.sleep(1)
        assert cpu_seconds(pid) - began < 0.1
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


def test_a_proxy_with_no_descriptors_waits_quietly_and_keeps_what_it_has(mesh):
    client, server = mesh.pod("client"), mesh.pod("server")
    older, listener = connected_pair(client, server), server.listen()
    with no_descriptors(mesh.pid("proxy")):
        waiting = client.connect(server.ip, port_of(listener))
        mesh.node("node1").connect("127.0.0.1", 15020)
        assert_talks(*older)
    assert_talks(waiting, accept(listener))
    assert mesh.metrics("node1").total(REFUSALS, limit="descriptors") > 0


def test_a_control_plane_with_no_descriptors_waits_quietly(mesh):
    with no_descriptors(mesh.pid("control")):
        for port in 15012, 15014:
            mesh.node("node1").connect("istiod.istio-system.svc", port)
    assert mesh.node("node1").http(15014, "/metrics", host="istiod.istio-system.svc")[0] == 200


def test_an_agent_with_no_descriptors_waits_quietly(mesh):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as sock, no_descriptors(mesh.pid("agent")):
        sock.connect(str(socket_path(mesh, "node1").with_name("ztunnel.sock")))
    mesh.apply(pod("later", "node1"))
    assert_talks(*connected_pair(mesh.pod("later"), mesh.pod("server")))
    mesh.delete(pod("later"))


def proxy_behind(directory, shell):
    program = directory / "proxy"
    program.write_text(f'#!/bin/sh\n{shell}\nexec {LATEEN} "$@"\n')
    program.chmod(0o755)
    return program


def test_a_pod_that_opens_connections_without_end_meets_its_own_quota(mesh, tmp_path):
    mesh.lateen("sandbox", "restart", "proxy", "--node", "node1", "--proxy", proxy_behind(tmp_path, "ulimit -n 400"))
    greedy, server = mesh.pod("client"), mesh.pod("server")
    start_echo(server)
    with pytest.raises(ConnectionResetError):
        for count in range(400):
            (sock := greedy.connect(server.ip, 7000)).sendall(b"x")
            assert sock.recv(1) == b"x"
    assert count > 200
    assert mesh.metrics("node1").total(REFUSALS, limit="pod_sockets") > 0
    assert_talks(*connected_pair(mesh.pod("neighbour"), server))
    greedy.release()
    wait_until(lambda: mesh.metrics("node1").total("istio_tcp_sockets_open") < 50, "the sockets to close")
    assert_talks(*connected_pair(greedy, server))
    mesh.restart("proxy", "node1")


def test_a_full_disk_costs_only_the_log(mesh, tmp_path):
    mesh.lateen("sandbox", "restart", "proxy", "--proxy", proxy_behind(tmp_path, "exec >/dev/full 2>&1"))
    start_echo(server := mesh.pod("server"))
    with streaming(mesh.pod("client"), server.ip, 20):
        assert_talks(*connected_pair(mesh.pod("neighbour"), server))
        mesh.restart("proxy")


@pytest.mark.skipif(not os.environ.get("LATEEN_FULL_SIZE"), reason="it fills a gigabyte; set LATEEN_FULL_SIZE")
def test_a_pod_that_never_reads_meets_its_own_quota(sandbox):
    sandbox.env |= dict.fromkeys(("HTTP2_STREAM_WINDOW_SIZE", "HTTP2_CONNECTION_WINDOW_SIZE"), str(1500 * MIB))
    sandbox.up(pod("client", "node1"), pod("deaf", "node2"), pod("neighbour", "node2"))
    sender, deaf = connected_pair(sandbox.pod("client"), sandbox.pod("deaf"))
    other = connected_pair(sandbox.pod("client"), sandbox.pod("neighbour"))
    with pytest.raises(ConnectionResetError):
        for _ in range(1200):
            sender.sendall(bytes(MIB))
            assert_talks(*other)
    metrics = sandbox.metrics("node2")
    assert (metrics.total(REFUSALS, limit="pod_buffer"), metrics.total("lateen_buffered_bytes")) == (1, 0)
    deaf.close()


@pytest.fixture(scope="module", autouse=True)
def cut_off():
    """A sandbox of its own, whose real time limits run out while the other tests run."""
    with contextlib.ExitStack() as stack:
        stack.callback((sandbox := Sandbox()).down)
        sandbox.up(pod("client", "node1"), pod("server", "node2"), pod("outsider", "node1", labels=OUTSIDE))
        ends = connected_pair(sandbox.pod("client"), sandbox.pod("server"))
        slow = sandbox.pod("outsider").connect(sandbox.pod("client").ip, HBONE_PORT)
        slow.sendall(b"\x16\x03\x01")
        partition = stack.enter_context(contextlib.ExitStack())
        partition.enter_context(rule(sandbox, "filter hook forward", "drop"))
        yield sandbox, ends, slow, partition.close


def test_a_peer_that_vanishes_and_a_handshake_that_never_ends_run_out_of_time(cut_off):
    sandbox, ends, slow, mend = cut_off
    for end in ends:
        end.settimeout(60)
        assert_reset(end)
    with contextlib.suppress(ConnectionResetError):
        assert slow.recv(1) == b""
    for node, timeouts in ("node1", 2), ("node2", 1):
        assert sandbox.metrics(node).total(FAILURES, reason="timeout") == timeouts
        wait_until(lambda: sandbox.metrics(node).total("istio_tcp_sockets_open") == 0, "the sockets to close")
    mend()
    assert_talks(*connected_pair(sandbox.pod("client"), sandbox.pod("server")))
