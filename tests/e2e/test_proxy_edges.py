"""Rare moments in the life of a proxy and its pods, and settings that change what it says."""

import json
import os
import select
import signal
import socket
import subprocess
import threading

import dns.message
import pytest

from harness import PATIENCE, wait_until
from hbone_peer import HBONE_PORT
from pki import Authority
from scripted_mesh import (PLAINTEXT, PORT, SERVICE_PORT, VIP, ScriptedMesh, answer, gateway, identity, member_of,
                           open_stream, service, start_hosts)
from stand_ins import ALLOW, DENY, NAMESPACE, POLICY, SELECTOR, authorization, encode, workload
from traffic import abort, accept, assert_nobody_came, assert_reset, assert_talks, background, connected_pair, port_of


@pytest.fixture(scope="module")
def hosts(module_sandbox):
    return start_hosts(module_sandbox)


@pytest.fixture
def idle(hosts, tmp_path_factory, request):
    """Not yet started."""
    with ScriptedMesh(hosts, tmp_path_factory.mktemp("rig"), **getattr(request, "param", {})) as running:
        yield running


@pytest.fixture
def mesh(idle):
    return idle.start()


def test_a_pod_that_is_not_yet_known_waits_through_other_news(idle):
    mesh = idle.start(addresses={})
    listener, client = idle.server.listen(PORT), idle.one.connect(idle.server.ip, PORT)
    for number in range(20):
        mesh.put({"other": workload("other")}, version=str(number))
    assert not select.select([client, listener], [], [], 0)[0]
    mesh.put(mesh.pod("server"))
    assert_talks(client, accept(listener))


def test_a_pod_that_stays_unknown_is_given_up_on_in_both_directions(idle):
    mesh = idle.start(addresses={})
    listeners = [host.listen(PORT) for host in (mesh.server, mesh.one)]
    for client in [mesh.one.connect(mesh.server.ip, PORT), mesh.server.connect(mesh.one.ip, PORT)]:
        assert_reset(client)
    for listener in listeners:
        assert_nobody_came(listener)
    for direction in "inbound", "outbound":
        mesh.wait_for_log(direction=direction, error="has not described pod default/server")


IGNORED = {"TLS12_ENABLED": "true", "UNSTABLE_ENABLE_SOCKS5": "true", "PROXY_WORKLOAD_INFO": "a/b/c",
           "TRUST_DOMAIN": "example.org", "ISTIO_META_DNS_PROXY_ADDR": "localhost:53", "RUST_LOG": "info,h2=off"}


@pytest.mark.parametrize("idle", [{**IGNORED, "SECRET_TTL": "2d", "CONNECTION_TERMINATION_DEADLINE": "1"}],
                         indirect=True)
def test_ztunnels_settings_are_followed_or_reported(mesh):
    assert {entry["message"].split()[0].rstrip(":") for entry in mesh.log(level="warn")} == IGNORED.keys()
    assert mesh.dump()["config"].items() >= {"certificateLifeMs": 48 * 3600 * 1000, "drainMs": 1000}.items()


def test_no_connection_that_races_a_denial_outlasts_it(mesh):
    def dial():
        socks = [mesh.client.open_socket() for _ in range(10)]
        denial = background(mesh.stream.send, POLICY, authorization("p", DENY, NAMESPACE, PORT))
        results = [sock.connect_ex((mesh.server.ip, PORT)) for sock in socks]
        assert denial.result() is None
        return [sock for sock, result in zip(socks, results) if result == 0]

    mesh.server.listen(PORT)
    for _ in range(10):
        for sock in dial():
            assert_reset(sock)
        assert mesh.stream.send(POLICY, removed=["default/p"]) is None


def test_a_denial_finds_the_connection_that_reuses_a_closed_ones_addresses(mesh):
    listener, tunnel = mesh.server.listen(PORT), mesh.tunnel_to_server()
    first, second = ((open_stream(tunnel, f"{mesh.server.ip}:{PORT}"), accept(listener)) for _ in range(2))
    abort(first[1])
    first[0].wait_for_reset()
    assert mesh.stream.send(POLICY, authorization("p", DENY, NAMESPACE, PORT)) is None
    assert_reset(second[1])


def test_a_dry_run_allow_refuses_nothing_and_says_what_it_would(mesh):
    ((key, content),) = authorization("p", ALLOW, NAMESPACE, 1).items()
    assert mesh.stream.send(POLICY, {key: content + encode((6, 1))}) is None
    assert_talks(*connected_pair(mesh.client, mesh.server, port=PORT))
    mesh.wait_for_log(scope="policy", message=f"default/server:{PORT} would by the dry run be denied")


@pytest.mark.parametrize("idle", [{"AUTHZ_POLICY_INFO_LOGGING": "true"}], indirect=True)
def test_each_decision_can_be_logged(mesh):
    assert mesh.stream.send(POLICY, authorization("p", ALLOW, NAMESPACE, PORT)) is None
    connected_pair(mesh.client, mesh.server, port=PORT)
    mesh.wait_for_log(level="info", scope="policy", message="is allowed by rule 0 of policy default/p")


@pytest.mark.parametrize("idle, expected", [({}, "claimed"), ({"ENABLE_RESPONSE_BAGGAGE": "false"}, "unknown")],
                         indirect=["idle"])
def test_baggage_can_be_turned_off(mesh, expected):
    mesh.server.listen(PORT)
    stream = open_stream(mesh.tunnel_to_server(), f"{mesh.server.ip}:{PORT}", ("baggage", "k8s.pod.name=claimed"))
    assert ("baggage" in stream.headers) == (expected == "claimed")
    assert mesh.metrics().total("istio_tcp_connections_opened_total", source_workload=expected) == 1


def test_resets_by_applications_are_not_logged_as_errors(mesh):
    listener = mesh.server.listen(PORT)
    for side in 0, 1:
        pair = mesh.client.connect(mesh.server.ip, PORT), accept(listener)
        assert_talks(*pair)
        abort(pair[side])
        assert_reset(pair[1 - side])
    wait_until(lambda: len(mesh.log(message="connection complete")) == 4, "both ends to log both")
    assert {entry["level"] for entry in mesh.log(scope="access")} == {"info"}


def test_clients_that_reset_before_they_are_accepted_go_quietly(mesh):
    pid = mesh.pid()
    mesh.server.listen(PORT)
    os.kill(pid, signal.SIGSTOP)
    try:
        for source, port in (mesh.client, PORT), (mesh.one, PORT), (mesh.one, HBONE_PORT):
            abort(source.connect(mesh.server.ip, port))
    finally:
        os.kill(pid, signal.SIGCONT)
    for end in connected_pair(mesh.one, mesh.server):
        end.close()
    wait_until(lambda: mesh.metrics().total("istio_tcp_sockets_open", reporter="source") == 0, "the sockets to close")
    mesh.stop_proxy()
    assert [entry for entry in mesh.log(scope="access") if entry["level"] != "info"] == []


def test_a_pod_without_ipv6_is_served(idle):
    def set_disabled(value):
        idle.two.exec("sh", "-c", f"echo {value} > /proc/sys/net/ipv6/conf/lo/disable_ipv6")

    mesh = idle.start()
    set_disabled(1)
    try:
        assert mesh.agent.add("two", mesh.two) == ""
        assert mesh.readiness()[0] == 200
        mesh.put(mesh.pod("two", node="node1"), service("shop", VIP))
        question = dns.message.make_query("shop", "A")
        udp = mesh.two.open_socket(kind=socket.SOCK_DGRAM)
        udp.sendto(question.to_wire(), ("127.0.0.1", 15053))
        assert [record.address for record in dns.message.from_wire(udp.recv(512)).answer[0]] == [VIP]
        mesh.two.connect("127.0.0.1", 15053)
        assert_talks(*connected_pair(mesh.client, mesh.two))
    finally:
        set_disabled(0)


def test_a_pod_that_failed_to_start_leaves_no_retry_behind(idle):
    idle.start_up()
    idle.agent.accept()
    with idle.one.listen(HBONE_PORT):
        assert idle.agent.add("deleted", idle.one) and idle.agent.add("moved", idle.one)
        assert idle.agent.delete("deleted") == idle.agent.add("moved", idle.two) == idle.agent.end_snapshot() == ""
    assert idle.readiness()[0] == 200
    assert {uid: entry["state"] for uid, entry in idle.dump()["workloadState"].items()} == {"moved": "Up"}


def test_a_pod_that_failed_to_start_does_not_wait_for_its_retry_to_move(idle):
    idle.start_up()
    idle.agent.accept()
    with idle.one.listen(HBONE_PORT):
        assert idle.agent.add("moved", idle.one) and idle.agent.add("pending", idle.one)
        assert idle.agent.add("moved", idle.two) == idle.agent.end_snapshot() == ""
    wait_until(lambda: idle.readiness()[0] == 200, "the pending pod to start")
    for pod in idle.one, idle.two:
        pod.connect("127.0.0.1", HBONE_PORT).close()


def test_a_ca_that_fails_or_hangs_at_a_renewal_costs_no_connection(idle):
    def fail_or_hang(name, key):
        if name == identity("client"):
            test_ended.wait(PATIENCE)
        return idle.control.sign_faithfully(name, key) if name == identity("two") else None

    mesh, test_ended = idle.start(), threading.Event()
    mesh.callback(test_ended.set)
    first = {name: mesh.wait_for_certificate(name) for name in ("client", "server")}
    mesh.control.sign = fail_or_hang
    mesh.roots_file.write_text(mesh.control.authority.root + Authority().root)  # This renews them all.
    wait_until(lambda: mesh.control.signing_requests.count(identity("client")) == 2, "a renewal")
    mesh.wait_for_log(message="closed for repairs")
    mesh.put(mesh.pod("two", node="node1"))
    assert mesh.agent.add("two", mesh.two) == ""
    for server in mesh.server, mesh.two:
        assert_talks(*connected_pair(mesh.client, server))
    assert {name: mesh.wait_for_certificate(name) for name in first} == first


def test_intermediates_are_sent_and_every_root_is_trusted(idle):
    issuer, second_root = Authority(parent=idle.control.authority), Authority()
    idle.control.sign = lambda name, key: [issuer.certify_identity(name, key), issuer.certificate,
                                           second_root.root + issuer.root]
    mesh = idle.start()
    mesh.put(mesh.pod("one"))
    foreign = second_root.issue(identity("one")).trusting(issuer.root)
    listener = mesh.server.listen(PORT)
    assert_talks(open_stream(mesh.tunnel_to_server(foreign), f"{mesh.server.ip}:{PORT}"), accept(listener))
    listener, client = mesh.one.listen(HBONE_PORT), mesh.client.connect(mesh.one.ip, PORT)
    assert_talks(client, answer(mesh.accept_tunnel(listener, "one", foreign)))


@pytest.mark.parametrize("hours", [1.5, 3], ids=["past-half-life", "past-expiry"])
def test_certificates_are_renewed_at_once_after_a_step_of_the_clock(hosts, tmp_path_factory, clock, hours):
    """A suspend is the same to the proxy: the wall clock moves on, and its timers do not."""
    with ScriptedMesh(hosts, tmp_path_factory.mktemp("rig"), **clock.variables) as mesh:
        mesh.control.sign = lambda *request: mesh.control.sign_faithfully(*request, hours=(-1, 2))
        pair = connected_pair(mesh.start().client, mesh.server)
        first = {name: mesh.wait_for_certificate(name) for name in ("client", "server")}
        mesh.control.sign = mesh.control.sign_faithfully
        clock.put_ahead(hours)
        for name in first:
            wait_until(lambda: mesh.wait_for_certificate(name) != first[name], "a new certificate")
        assert len(mesh.control.signing_requests) == 4
        assert_talks(*pair)
        assert_talks(*connected_pair(mesh.server, mesh.client))


@pytest.mark.parametrize("idle", [{"CONNECTION_TERMINATION_DEADLINE": "1h"}], indirect=True)
def test_a_drain_takes_nothing_new_and_ends_with_the_last_connection(mesh):
    mesh.put(mesh.pod("one", PLAINTEXT))
    pairs = [connected_pair(mesh.client, mesh.server), connected_pair(mesh.client, mesh.one),
             connected_pair(mesh.one, mesh.server)]
    mesh.process.terminate()
    wait_until(lambda: mesh.readiness()[0] == 500, "the drain")
    for source, port in (mesh.client, PORT), (mesh.one, PORT), (mesh.one, HBONE_PORT):
        with pytest.raises(ConnectionRefusedError):
            source.connect(mesh.server.ip, port)
    for pair in pairs:
        assert_talks(*pair)
        assert mesh.process.poll() is None
        for end in pair:
            end.close()
    assert mesh.process.wait(PATIENCE) == 0


@pytest.fixture
def busy(mesh):
    """Returns the client's end of one connection to a service."""
    mesh.put(service("shop", VIP), mesh.pod("server", member_of("shop"), policies=["p"]),
             service("guarded", "192.0.2.3", more=[(7, gateway("way"))]),
             mesh.pod("one", (8, gateway(ip="192.0.2.2")), (23, encode((1, 1), (2, 15088)))))
    assert mesh.stream.send(POLICY, authorization("p", ALLOW, SELECTOR, PORT)) is None
    listener, client = mesh.server.listen(PORT), mesh.client.connect(VIP, SERVICE_PORT, keep_port=True)
    accepted = accept(listener)
    client.sendall(b"12345")
    assert accepted.recv(5, socket.MSG_WAITALL) == b"12345"
    with accepted:
        yield client


def test_config_dump_lists_open_connections(mesh, busy):
    state = mesh.dump()["workloadState"]
    (outbound,), (inbound,) = state["client"]["connections"]["outbound"], state["server"]["connections"]["inbound"]
    assert state["client"]["connections"]["inbound"] == state["server"]["connections"]["outbound"] == []
    assert outbound.pop("ageMs") >= 0 <= inbound.pop("ageMs")
    assert outbound == {"src": f"{mesh.client.ip}:{port_of(busy)}", "originalDst": f"{VIP}:{SERVICE_PORT}",
                        "actualDst": f"{mesh.server.ip}:{HBONE_PORT}", "protocol": "HBONE",
                        "peerIdentity": identity("server"), "bytesSent": 5, "bytesReceived": 0}
    assert inbound.pop("src").startswith(f"{mesh.client.ip}:")
    assert inbound == {"originalDst": "shop", "actualDst": f"{mesh.server.ip}:{PORT}", "protocol": "HBONE",
                       "peerIdentity": identity("client"), "bytesSent": 0, "bytesReceived": 5}
    abort(busy)
    wait_until(lambda: not any("connections" in pod for pod in mesh.dump()["workloadState"].values()), "the end")


@pytest.mark.skipif(not os.environ.get("LATEEN_ISTIOCTL"), reason="LATEEN_ISTIOCTL is not set")
def test_istioctl_reads_config_dump(mesh, busy, tmp_path):
    def rows(what):
        done = subprocess.run([os.environ["LATEEN_ISTIOCTL"], "ztunnel-config", what, "--file", tmp_path / "dump"],
                              stdout=subprocess.PIPE, text=True, check=True)
        return [line.split() for line in done.stdout.splitlines()]

    (tmp_path / "dump").write_text(json.dumps(mesh.dump()))
    assert ["default", "server", ",".join(mesh.server.ips), "node1", "None", "HBONE"] in rows("workload")
    assert ["default", "shop", VIP, "None", "1/1"] in rows("service")
    assert ["default", "p", "Allow", "WorkloadSelector"] in rows("policy")
    assert [identity("client"), "Leaf", "Available", "true"] in [row[:4] for row in rows("certificate")]
    assert ["client.default", "Outbound", f"client.default:{port_of(busy)}", f"server.default:{HBONE_PORT}",
            f"shop:{SERVICE_PORT}", "HBONE"] in rows("connections")
