"""Who is let in, and what the wire shows. Each refusal comes with the nearest case that must succeed."""

import contextlib
import dataclasses
import socket
import ssl

import pytest

import pki
from harness import receive
from hbone_peer import HBONE_PORT, Tunnel
from manifests import OUTSIDE, SPEAKS_HBONE, from_accounts, peer_authentication, pod, policy, service, to_ports
from traffic import (accept, assert_nobody_came, assert_refused, assert_reset, assert_talks, connected_pair, noise,
                     port_of)

PORT, OTHER_PORT = 8080, 8081
ETH_P_ALL = 3
CA = pki.Authority()


@pytest.fixture(scope="module")
def mesh(module_sandbox):
    module_sandbox.env["ZTUNNEL_WORKER_THREADS"] = "1"  # So that two connections of one pod share a tunnel.
    module_sandbox.up(CA.secret(), pod("alice", "node1"), pod("bob", "node1"), pod("server", "node2"),
                      pod("bystander", "node2"), pod("outsider", "node1", labels=OUTSIDE),
                      pod("peer", "node2", labels=SPEAKS_HBONE), service("server", PORT))
    return module_sandbox


@contextlib.contextmanager
def applied(sandbox, *manifests):
    sandbox.apply(*manifests)
    try:
        yield
    finally:
        sandbox.delete(*manifests)


def packets_sent_by(host, action):
    """All that crosses the pod's link to its node during `action`."""
    tap = host.open_socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL))
    tap.bind(("eth0", ETH_P_ALL))
    action()
    tap.setblocking(False)
    packets = []
    with contextlib.suppress(BlockingIOError):
        while True:
            packets.append(tap.recv(1 << 16))
    return packets


@pytest.mark.parametrize("source, destination, readable", [
    ("alice", "server", False), ("alice", "bob", False), ("outsider", "server", True), ("alice", "outsider", True)])
def test_payload_is_readable_only_when_one_end_is_outside_the_mesh(mesh, source, destination, readable):
    secret = noise(500)
    client, server = connected_pair(mesh.pod(source), mesh.pod(destination))

    def exchange():
        for sender, receiver in (client, server), (server, client):
            sender.sendall(secret)
            assert receive(receiver, len(secret)) == secret

    carriers = [packet for packet in packets_sent_by(mesh.pod(source), exchange) if len(packet) > len(secret)]
    assert len(carriers) >= 2
    assert {secret[:16] in packet for packet in carriers} == {readable}


@pytest.mark.parametrize("strict", [
    peer_authentication("istio-system/default", "STRICT"),
    peer_authentication("default", "STRICT"),
    peer_authentication("server", "STRICT", app="server"),
], ids=["mesh", "namespace", "workload"])
def test_strict_refuses_plaintext(mesh, strict):
    outsider, server = mesh.pod("outsider"), mesh.pod("server")
    listener = server.listen(PORT)
    with applied(mesh, strict):
        for host in server.ip, "server":
            assert_refused(outsider, host, PORT)
        assert_nobody_came(listener)
        assert_talks(mesh.pod("alice").connect("server", PORT), accept(listener))
    assert_talks(outsider.connect("server", PORT), accept(listener))


@pytest.mark.parametrize("state", ["SYN_SENT", "ESTABLISHED"])
def test_stale_conntrack_entry_is_no_way_around_strict(mesh, state):
    """NAT is decided once for each entry, so a SYN that matches an old one is not redirected to the proxy."""
    outsider, server = mesh.pod("outsider"), mesh.pod("server")
    listener = server.listen(PORT)
    client = outsider.open_socket()
    client.bind((outsider.ip, 0))
    server.exec("conntrack", "--create", "-p", "tcp", "-s", outsider.ip, "--sport", port_of(client), "-d", server.ip,
                "--dport", PORT, "--state", state, "--timeout", 60)
    with applied(mesh, peer_authentication("default", "STRICT")):
        # Had the SYN been redirected, the proxy's listener would have accepted it, and reset it afterwards.
        with pytest.raises(ConnectionRefusedError):
            client.connect((server.ip, PORT))
        assert_nobody_came(listener)
        assert_talks(mesh.pod("alice").connect(server.ip, PORT), accept(listener))


def under_another_root(identity, name=""):
    return dataclasses.replace(pki.Authority(name).issue(identity), roots=CA.root)


# From the identity that would be right, each makes the arguments of a Tunnel that differ from good ones in one way.
FLAWS = {
    "foreign-root": lambda identity: {"credentials": under_another_root(identity)},
    "foreign-root-of-the-same-name": lambda identity: {"credentials": under_another_root(identity, CA.name)},
    "expired": lambda identity: {"credentials": CA.issue(identity, hours=(-2, -1))},
    "not-yet-valid": lambda identity: {"credentials": CA.issue(identity, hours=(1, 2))},
    "other-trust-domain": lambda identity: {"credentials": CA.issue(identity.replace(".local", ".example"))},
    "longer-trust-domain": lambda identity: {"credentials": CA.issue(identity.replace(".local", ".local.example"))},
    "not-spiffe": lambda identity: {"credentials": CA.issue(identity.replace("spiffe:", "https:"))},
    "tls-1.2": lambda identity: {"credentials": CA.issue(identity), "version": ssl.TLSVersion.TLSv1_2},
}
CLIENT_FLAWS = FLAWS | {
    "no-certificate": lambda identity: {"credentials": pki.Credentials(CA.root)},
    "for-servers-only": lambda identity: {"credentials": CA.issue(identity, usages=[pki.SERVER])},
}
SERVER_FLAWS = FLAWS | {
    "other-account": lambda identity: {"credentials": CA.issue(identity.replace("/sa/peer", "/sa/server"))},
    "longer-account": lambda identity: {"credentials": CA.issue(identity + "2")},
    "other-namespace": lambda identity: {"credentials": CA.issue(identity.replace("/ns/default", "/ns/other"))},
    "for-clients-only": lambda identity: {"credentials": CA.issue(identity, usages=[pki.CLIENT])},
}


def fails_in_tls():
    """The proxy's alert says why, unless its reset overtakes the alert. A failed check of our own does not count."""
    return pytest.raises((ssl.SSLError, ConnectionError), match="ALERT|UNSUPPORTED_PROTOCOL|reset|Broken pipe")


@pytest.mark.parametrize("flaw", CLIENT_FLAWS)
def test_flawed_client_is_refused(mesh, flaw):
    peer, server = mesh.pod("peer"), mesh.pod("server")
    listener = server.listen(PORT)
    with fails_in_tls():
        Tunnel.as_client(peer.connect(server.ip, HBONE_PORT), **CLIENT_FLAWS[flaw](peer.identity))

    with Tunnel.as_client(peer.connect(server.ip, HBONE_PORT), CA.issue(peer.identity)) as tunnel:
        stream = tunnel.connect(f"{server.ip}:{PORT}")
        assert stream.status() == 200
        assert_talks(stream, accept(listener))


@pytest.mark.parametrize("flaw", SERVER_FLAWS)
def test_flawed_server_is_refused(mesh, flaw):
    alice, peer = mesh.pod("alice"), mesh.pod("peer")
    listener, plaintext_listener = peer.listen(HBONE_PORT), peer.listen(PORT)
    client = alice.connect(peer.ip, PORT)
    with accept(listener) as sock, fails_in_tls():
        Tunnel.as_server(sock, **SERVER_FLAWS[flaw](peer.identity))
    assert_reset(client)
    assert_nobody_came(plaintext_listener)

    client = alice.connect(peer.ip, PORT)
    with Tunnel.as_server(accept(listener), CA.issue(peer.identity)) as tunnel:
        stream = tunnel.accept()
        stream.respond(200)
        assert_talks(client, stream)


def test_policy_follows_the_certificate_and_not_the_headers(mesh):
    alice, peer, server = mesh.pod("alice"), mesh.pod("peer"), mesh.pod("server")
    listener = server.listen(PORT)
    claims = [("forwarded", f'for="{alice.ip}:1234"'), ("baggage", "k8s.namespace.name=default,k8s.pod.name=alice")]
    from_her_address = {"from": [{"source": {"ipBlocks": [alice.ip]}}]}
    with applied(mesh, policy("only-alice", from_accounts("alice"), from_her_address, app="server")):
        with Tunnel.as_client(peer.connect(server.ip, HBONE_PORT), CA.issue(peer.identity)) as tunnel:
            assert tunnel.connect(f"{server.ip}:{PORT}", *claims).status() == 401
        assert_nobody_came(listener)
        with Tunnel.as_client(peer.connect(server.ip, HBONE_PORT), CA.issue(alice.identity)) as tunnel:
            assert tunnel.connect(f"{server.ip}:{PORT}", *claims).status() == 200
            assert accept(listener).getpeername()[0] == peer.ip


ALICE = ("alice", "server", PORT)
ALICE_ON_OTHER_PORT = ("alice", "server", OTHER_PORT)
ALICE_TO_BYSTANDER = ("alice", "bystander", PORT)
BOB = ("bob", "server", PORT)
OUTSIDER = ("outsider", "server", PORT)
CONNECTIONS = [ALICE, ALICE_ON_OTHER_PORT, ALICE_TO_BYSTANDER, BOB, OUTSIDER]


def open_connections(mesh):
    pairs = {}
    for key in CONNECTIONS:
        client, server, port = key
        pairs[key] = connected_pair(mesh.pod(client), mesh.pod(server), port=port)
        assert_talks(*pairs[key])
    return pairs


def assert_only_these_are_denied(mesh, pairs, denied):
    """Both the connections that were open, and new ones like them."""
    for key, pair in pairs.items():
        client, server, port = mesh.pod(key[0]), mesh.pod(key[1]), key[2]
        if key in denied:
            for end in pair:
                assert_reset(end)
            with server.listen(port) as listener:
                assert_refused(client, server.ip, port)
                assert_nobody_came(listener)
        else:
            assert_talks(*pair)
            assert_talks(*connected_pair(client, server, port=port))


@pytest.mark.parametrize("change, denied", [
    (policy("p", from_accounts("alice"), action="DENY"), {ALICE, ALICE_ON_OTHER_PORT, ALICE_TO_BYSTANDER}),
    (policy("p", from_accounts("alice"), action="DENY", app="server"), {ALICE, ALICE_ON_OTHER_PORT}),
    (policy("p", to_ports(OTHER_PORT), action="DENY"), {ALICE_ON_OTHER_PORT}),
    (policy("p", from_accounts("alice"), app="server"), {BOB, OUTSIDER}),
    (policy("istio-system/p", from_accounts("bob"), action="DENY"), {BOB}),
    (policy("elsewhere/p"), set()),
    (peer_authentication("p", "STRICT"), {OUTSIDER}),
    (peer_authentication("p", "STRICT", app="server"), {OUTSIDER}),
], ids=["namespace", "selector", "one-stream-of-a-tunnel", "allow", "mesh-wide", "other-namespace", "strict",
        "strict-by-selector"])
def test_new_policy_closes_just_what_it_denies(mesh, change, denied):
    pairs = open_connections(mesh)
    with applied(mesh, change):
        assert_only_these_are_denied(mesh, pairs, denied)
    open_connections(mesh)


def test_one_apply_of_two_policies_closes_just_what_they_deny_together(mesh):
    pairs = open_connections(mesh)
    with applied(mesh, policy("nothing"), policy("alice", from_accounts("alice"), app="server")):
        assert_only_these_are_denied(mesh, pairs, {ALICE_TO_BYSTANDER, BOB, OUTSIDER})
    assert_talks(*pairs[ALICE])


def test_narrowed_policy_closes_just_what_it_denies(mesh):
    with applied(mesh, policy("p", to_ports(PORT, OTHER_PORT))):
        pairs = open_connections(mesh)
        mesh.apply(policy("p", to_ports(PORT)))
        assert_only_these_are_denied(mesh, pairs, {ALICE_ON_OTHER_PORT})


def test_deleted_policy_closes_just_what_it_alone_allowed(mesh):
    with applied(mesh, policy("kept", from_accounts("alice"), app="server")):
        with applied(mesh, policy("deleted", to_ports(PORT), app="server")):
            pairs = open_connections(mesh)
        assert_only_these_are_denied(mesh, pairs, {BOB, OUTSIDER})


def test_pod_that_comes_under_a_policy_loses_just_what_that_denies(mesh):
    with applied(mesh, policy("p", from_accounts("bob"), action="DENY", app="guarded")):
        pairs = open_connections(mesh)
        mesh.apply(pod("server", "node2", labels={"app": "guarded"}))
        try:
            assert_only_these_are_denied(mesh, pairs, {BOB})
        finally:
            mesh.apply(pod("server", "node2"))
