"""The proxy's own connection may have the very addresses and ports of one that was captured. Conntrack zones keep the
two apart. Each test leaves the pod one ephemeral port, so that they must meet."""

import platform
import re
import socket

import dns.message
import pytest

from harness import receive
from manifests import OUTSIDE, pod, service
from traffic import accept, assert_talks, port_of

PORT = 40000


@pytest.fixture
def inside(module_sandbox):
    return module_sandbox.pod("inside")


@pytest.fixture(scope="module")
def outside(module_sandbox):
    module_sandbox.up(pod("inside", "node1"), pod("outside", "node2", labels=OUTSIDE), service("web", 80))
    module_sandbox.exec("inside", "tee", "/proc/sys/net/ipv4/ip_local_port_range", input=f"{PORT} {PORT}")
    return module_sandbox.pod("outside")


def test_a_delivery_from_the_clients_own_port(outside, inside):
    listener = inside.listen(80)
    client = outside.open_socket()
    client.bind((outside.ip, PORT))
    client.connect((inside.ip, 80))
    server, source = listener.accept()
    with server:
        assert source == (outside.ip, PORT)
        for sender, receiver in (client, server), (server, client):
            sender.sendall(b"hello")
            assert receive(receiver, 5) == b"hello"


@pytest.mark.skipif([int(part) for part in re.findall(r"\d+", platform.release())[:2]] < [6, 7],
                    reason="an older kernel confuses the two connections")
def test_two_connections_from_one_port_to_two_ports(outside, inside):
    for port in 81, 82:
        listener, client = inside.listen(port), outside.open_socket()
        client.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        client.bind((outside.ip, PORT + 1))
        client.connect((inside.ip, port))
        assert_talks(client, accept(listener))


def test_a_relayed_query_from_the_port_of_a_captured_one(outside, inside):
    server = outside.open_socket(kind=socket.SOCK_DGRAM)
    server.bind((outside.ip, 53))

    def ask(port, name):
        client = inside.open_socket(kind=socket.SOCK_DGRAM)
        client.bind((inside.ip, port))
        client.sendto(dns.message.make_query(name, "A").to_wire(), (outside.ip, 53))
        return client

    with ask(PORT, "web.default.svc.cluster.local.") as client:
        assert dns.message.from_wire(client.recv(512)).answer
    with ask(PORT + 1, "example.test.") as client:
        query, source = server.recvfrom(512)
        assert source == (inside.ip, PORT)
        server.sendto(response := dns.message.make_response(dns.message.from_wire(query)).to_wire(), source)
        assert client.recv(512) == response


@pytest.mark.parametrize("index, listening", [(0, "0.0.0.0"), (0, "::"), (1, "::")])
def test_a_silent_connection_that_is_older_than_the_rules_outlives_a_delivery_from_its_port(sandbox, index, listening):
    sandbox.up(pod("client", "node1", labels=OUTSIDE), pod("server", "node2", labels=OUTSIDE), dual_stack=True)
    client, server = sandbox.pod("client"), sandbox.pod("server")
    listener = server.listen(80, listening)
    older = client.connect(server.ips[index], 80), accept(listener)
    sandbox.apply(pod("server", "node2"))
    server.exec("tee", "/proc/sys/net/ipv4/ip_local_port_range", input="{0} {0}".format(port_of(older[0])))
    assert_talks(client.connect(server.ips[index], 80), accept(listener))
    assert sandbox.metrics("node2").total("istio_tcp_connections_opened_total") == 1
    assert_talks(*older)
    older[0].close()
    assert older[1].recv(1) == b""
