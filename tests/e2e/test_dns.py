"""The proxy answers the mesh's names inside each pod, and relays the rest unchanged to whichever server was asked."""

import contextlib
import socket

import dns.flags
import dns.message
import dns.rcode
import pytest

from harness import receive, wait_until
from manifests import OUTSIDE, deployment, pod, service
from traffic import accept, background, connected_pair, noise

WEB = "web.default.svc.cluster.local."
FAMILIES = [socket.AF_INET, socket.AF_INET6]


def headless(name):
    manifest = service(name, 80)
    manifest["spec"]["clusterIP"] = "None"
    return manifest


@pytest.fixture(scope="module")
def mesh(module_sandbox):
    module_sandbox.up(pod("client", "node1"), pod("neighbour", "node1"), pod("resolver", "node2", labels=OUTSIDE),
                      service("web", 80), service("shop/cart", 80), deployment("many", 30, labels=OUTSIDE),
                      headless("many"), dual_stack=True)
    return module_sandbox


def resolver_address(mesh, family=socket.AF_INET):
    """Port 53 of a pod on which nothing listens unless a test does."""
    return next(ip for ip in mesh.pod("resolver").ips if (":" in ip) == (family == socket.AF_INET6)), 53


def udp_client(mesh, family=socket.AF_INET, name="client"):
    sock = mesh.pod(name).open_socket(family, socket.SOCK_DGRAM)
    sock.connect(resolver_address(mesh, family))
    return sock


def udp_server(mesh, family=socket.AF_INET):
    sock = mesh.pod("resolver").open_socket(family, socket.SOCK_DGRAM)
    sock.bind(resolver_address(mesh, family))
    return sock


def query(name, kind="A", **options):
    return dns.message.make_query(name, kind, **options).to_wire()


def response_to(wire, padding=b""):
    return wire[:2] + bytes([wire[2] | 0x80]) + wire[3:] + padding


def ask(sock, name, kind="A", **options):
    sock.send(query(name, kind, **options))
    return dns.message.from_wire(sock.recv(65535))


def framed(wire):
    return len(wire).to_bytes(2, "big") + wire


def read_frame(sock):
    return receive(sock, int.from_bytes(receive(sock, 2), "big"))


def records(response):
    return [(str(rrset.name), str(record)) for rrset in response.answer for record in rrset]


def vip(mesh, name=WEB):
    """As the cluster's own DNS has it."""
    return mesh.pod("resolver").resolve(name, socket.AF_INET)[0]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_service_is_answered_without_any_server(mesh, family):
    response = ask(udp_client(mesh, family), WEB.upper())
    assert records(response) == [(WEB.upper(), vip(mesh))]
    assert response.flags & dns.flags.AA and response.answer[0].ttl == 30


def test_the_first_search_domain_is_enough_for_another_namespace(mesh):
    asked = "cart.shop.default.svc.cluster.local."
    expected = vip(mesh, "cart.shop.svc.cluster.local.")
    assert records(ask(udp_client(mesh), asked)) == [(asked, "cart.shop."), ("cart.shop.", expected)]
    assert mesh.pod("client").resolve("cart.shop", socket.AF_INET) == [expected]


@pytest.mark.parametrize("name", [WEB, "cart.shop.default.svc.cluster.local."])
def test_a_family_that_a_service_lacks_has_no_records(mesh, name):
    response = ask(udp_client(mesh), name, "AAAA")
    assert (response.rcode(), response.answer) == (dns.rcode.NOERROR, [])


def test_a_long_answer_is_truncated_and_whole_with_edns_or_tcp(mesh):
    name, expected = "many.default.svc.cluster.local.", {member.ip for member in mesh.pods("many")}
    assert ask(udp_client(mesh), name).flags & dns.flags.TC
    stream = mesh.pod("client").connect(*resolver_address(mesh))
    stream.sendall(framed(query(name)))
    for response in ask(udp_client(mesh), name, use_edns=0), dns.message.from_wire(read_frame(stream)):
        assert not response.flags & dns.flags.TC
        assert {address for _, address in records(response)} == expected


@pytest.mark.parametrize("family", FAMILIES)
def test_other_packets_reach_the_addressed_server_unchanged(mesh, family):
    client, server = udp_client(mesh, family), udp_server(mesh, family)
    for wire in query("ExAmPlE.test.", want_dnssec=True), query(WEB, "SRV"), query(WEB)[:-3], noise(300):
        client.send(wire)
        received, sender = server.recvfrom(65535)
        assert received == wire
        assert sender[0] in mesh.pod("client").ips and sender[1] != client.getsockname()[1]
        server.sendto(response := response_to(wire, noise(3000)), sender)
        assert client.recv(65535) == response


def test_one_socket_can_ask_two_servers(mesh):
    server, client = udp_server(mesh), mesh.pod("client").open_socket(kind=socket.SOCK_DGRAM)
    other = mesh.pod("many").open_socket(kind=socket.SOCK_DGRAM)
    other.bind((mesh.pod("many").ip, 53))
    for target in server, other:
        client.sendto(query("example.test."), target.getsockname())
    for target in other, server:
        wire, sender = target.recvfrom(512)
        target.sendto(response_to(wire), sender)
        assert client.recvfrom(512) == (response_to(wire), target.getsockname())


def test_a_server_that_is_not_there_fails_at_once_and_is_counted(mesh):
    def failures():
        return mesh.metrics("node1").total("istio_dns_upstream_failures_total", source_canonical_service="client",
                                           request_query_type="mx", request_protocol="udp")

    before = failures()
    assert ask(udp_client(mesh), "example.test.", "MX").rcode() == dns.rcode.SERVFAIL
    assert failures() == before + 1
    stream = mesh.pod("client").connect(*resolver_address(mesh))
    stream.sendall(framed(query("example.test.")))
    assert stream.recv(1) == b""


def test_a_query_sent_straight_to_the_proxy_goes_to_the_clusters_server_once(mesh):
    def requests():
        return mesh.metrics("node1").total("istio_dns_requests_total", request_query_type="txt")

    before, client = requests(), mesh.pod("client").open_socket(kind=socket.SOCK_DGRAM)
    client.connect(("127.0.0.1", 15053))
    assert ask(client, "nothing.default.svc.cluster.local.", "TXT").rcode() == dns.rcode.NXDOMAIN
    assert requests() == before + 1


def test_a_silent_server_holds_a_bounded_number_of_sockets(mesh):
    def open_files():
        return mesh.metrics("node1").total("process_open_fds")

    before, server = open_files(), udp_server(mesh)
    neighbour, client = udp_client(mesh, name="neighbour"), udp_client(mesh)
    neighbour.send(query("patient.test."))
    wire, sender = server.recvfrom(512)
    for _ in range(1000):
        client.send(query("ignored.test."))
        server.recv(512)
    assert open_files() - before < 600
    assert records(ask(client, WEB))
    server.sendto(response_to(wire), sender)
    assert neighbour.recv(512) == response_to(wire)


@pytest.mark.parametrize("family", FAMILIES)
def test_one_tcp_connection_carries_both_kinds_of_query(mesh, family):
    ip, port = resolver_address(mesh, family)
    listener, client = mesh.pod("resolver").listen(port, ip), mesh.pod("client").connect(ip, port)
    transfer = query("example.test.", "AXFR")
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in framed(transfer) + framed(query(WEB)):
        client.send(bytes([byte]))
    client.shutdown(socket.SHUT_WR)
    assert records(dns.message.from_wire(read_frame(client))) == [(WEB, vip(mesh))]

    parts = [response_to(transfer, noise(60000, seed)) for seed in range(50)]
    with accept(listener) as server:
        assert read_frame(server) == transfer
        assert server.recv(1) == b""
        received = background(lambda: list(iter(lambda: read_frame(client), b"")))
        server.sendall(b"".join(map(framed, parts)))
    assert received.result() == parts


def test_a_long_pipeline_is_answered_in_full(mesh):
    listener, client = mesh.pod("resolver").listen(53), mesh.pod("client").connect(*resolver_address(mesh))
    wires = [query(WEB if number % 2 else "example.test.", id=number) for number in range(2000)]
    background(client.sendall, b"".join(map(framed, wires)))
    ids = background(lambda: sorted(int.from_bytes(read_frame(client)[:2], "big") for _ in wires))
    with accept(listener) as server:
        for _ in wires[::2]:
            server.sendall(framed(response_to(read_frame(server))))
        assert ids.result() == list(range(len(wires)))


def test_idle_connections_make_way_for_new_ones(mesh):
    streams = [mesh.pod("client").connect(*resolver_address(mesh)) for _ in range(140)]
    streams[-1].sendall(framed(query(WEB)))
    assert records(dns.message.from_wire(read_frame(streams[-1])))
    assert streams[0].recv(1) == b""


def test_a_query_in_flight_is_answered_across_a_restart(mesh):
    client, server = udp_client(mesh), udp_server(mesh)
    pair = connected_pair(mesh.pod("client"), mesh.pod("resolver"))  # Keeps the drain open, however slow the machine.
    drains = mesh.logs("proxy", "node1").count("draining")
    client.send(query("slow.test."))
    wire, sender = server.recvfrom(512)
    restart = background(mesh.restart, "proxy", "node1")
    wait_until(lambda: mesh.logs("proxy", "node1").count("draining") > drains, "the old proxy's drain")
    for _ in range(20):
        with contextlib.closing(udp_client(mesh)) as other:
            assert records(ask(other, WEB))
    server.sendto(response_to(wire), sender)
    assert client.recv(512) == response_to(wire)
    for end in pair:
        end.close()
    restart.result()
