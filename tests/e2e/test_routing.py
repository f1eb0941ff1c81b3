"""Where connections go: families, locality, weights, host names, waypoints, and a waypoint behind the proxy."""

import socket
import struct
from collections import Counter

import pytest

import manifests
from harness import receive
from hbone_peer import HBONE_PORT
from scripted_mesh import (FAILOVER, PLAINTEXT, PORT, REGION, SERVICE_PORT, STRICT, VIP, VIP6, ZONE, ScriptedMesh,
                           answer, gateway, identity, member_of, open_stream, service, start_hosts)
from stand_ins import DENY, NAMESPACE, POLICY, authorization, encode, packed
from traffic import accept, assert_nobody_came, assert_refused, assert_reset, assert_talks, connected_pair, port_of

UNHEALTHY = (17, 1)
TUNNEL_PORT = 15088


def name_for(name, app):
    """The cluster's DNS answers this with both addresses of that pod."""
    headless = manifests.service(name, PORT, app=app)
    headless["spec"].update(clusterIP="None", ipFamilyPolicy="RequireDualStack")
    return headless


@pytest.fixture(scope="module")
def hosts(module_sandbox):
    return start_hosts(module_sandbox, name_for("named", "one"))


@pytest.fixture
def mesh(hosts, tmp_path_factory, request):
    with ScriptedMesh(hosts, tmp_path_factory.mktemp("rig"), **getattr(request, "param", {})) as running:
        yield running.start()


def listen_by_family(host, port=PORT):
    return {4: host.listen(port, host.ips[0]), 6: host.listen(port, host.ips[1])}


def listen_in_both(mesh):
    return {"one": mesh.one.listen(PORT), "two": mesh.two.listen(PORT)}


def test_a_connection_keeps_the_family_that_was_dialled(mesh):
    mesh.put(service("shop", VIP, VIP6), mesh.pod("server", member_of("shop")))
    listeners = listen_by_family(mesh.server)
    dialled = [(mesh.server.ips[0], PORT), (mesh.server.ips[1], PORT), (VIP, SERVICE_PORT), (VIP6, SERVICE_PORT)]
    assert [mesh.who_answers(listeners, *address) for address in dialled] == [4, 6, 4, 6]
    assert mesh.metrics().total("istio_tcp_connections_opened_total", connection_security_policy="mutual_tls") == 8


def test_a_service_of_one_family_uses_that_family_of_its_pods(mesh):
    ipv6_only = (9, 2)
    mesh.put(service("shop", VIP, more=[ipv6_only]), mesh.pod("server", member_of("shop")))
    assert mesh.who_answers(listen_by_family(mesh.server)) == 6


def test_ipv6_through_the_agents_own_rules(sandbox):
    sandbox.up(manifests.pod("client", "node1"), manifests.pod("server", "node2"),
               manifests.pod("outsider", "node1", labels=manifests.OUTSIDE), dual_stack=True)
    client, server, outsider = (sandbox.pod(name) for name in ("client", "server", "outsider"))
    listeners = {host: host.listen(PORT, "::") for host in (server, outsider)}
    for source, destination in (client, server), (outsider, server), (client, outsider):
        sock, accepted = source.connect(destination.ips[1], PORT), accept(listeners[destination])
        assert accepted.getpeername()[0] == source.ips[1]
        assert_talks(sock, accepted)
    sandbox.apply(manifests.peer_authentication("strict", "STRICT"))
    assert_refused(outsider, server.ips[1], PORT)
    assert_talks(client.connect(server.ips[1], PORT), accept(listeners[server]))


def test_endpoints_are_drawn_by_weight(mesh):
    def weighted(name, weight):
        return mesh.pod(name, PLAINTEXT, member_of("shop"), (27, encode((1, weight))))

    listeners = listen_in_both(mesh)
    mesh.put(service("shop", VIP), weighted("one", 1), weighted("two", 0))
    assert {mesh.who_answers(listeners) for _ in range(20)} == {"one"}
    mesh.put(weighted("two", 4))
    # The mean is 40, and either bound is missed about once in a hundred million runs.
    assert 10 <= Counter(mesh.who_answers(listeners) for _ in range(200))["one"] <= 75


@pytest.mark.parametrize("mode", [FAILOVER, STRICT], ids=["failover", "strict"])
def test_the_nearest_endpoints_are_used(mesh, mode):
    def located(name, zone, *fields):
        return mesh.pod(name, (24, encode((1, "region"), (2, zone))), *fields)

    endpoint = PLAINTEXT, member_of("shop")
    mesh.put(service("shop", VIP, more=[(8, encode((1, REGION), (1, ZONE), (2, mode)))]), located("client", "near"),
             located("one", "near", *endpoint), located("two", "far", *endpoint))
    listeners = listen_in_both(mesh)
    assert {mesh.who_answers(listeners) for _ in range(20)} == {"one"}
    assert mesh.metrics().total("istio_tcp_connections_opened_total", source_zone="near", destination_zone="near") == 20

    mesh.put(located("one", "near", *endpoint, UNHEALTHY))
    if mode == FAILOVER:
        assert mesh.who_answers(listeners) == "two"
    else:
        assert_refused(mesh.client, VIP, SERVICE_PORT)
    assert mesh.who_answers(listeners, mesh.one.ip, PORT) == "one"


def by_host_name(mesh, host, *fields):
    return mesh.pod("one", member_of("shop"), (21, host), *fields, ips=[])


def test_a_host_name_is_resolved_in_the_family_that_was_dialled(mesh):
    host = "named.default.svc.cluster.local"
    mesh.put(service("shop", VIP, VIP6), by_host_name(mesh, host, PLAINTEXT))
    listeners = listen_by_family(mesh.one)
    assert [mesh.who_answers(listeners, vip) for vip in (VIP, VIP6) * 3] == [4, 6] * 3
    assert mesh.metrics().total("istio_on_demand_dns_total", hostname=host, source_principal=identity("client")) == 6


def test_a_host_name_may_lead_into_a_tunnel(mesh):
    mesh.put(service("shop", VIP), by_host_name(mesh, "named.default"))
    listener, client = mesh.one.listen(HBONE_PORT), mesh.client.connect(VIP, SERVICE_PORT)
    stream = answer(mesh.accept_tunnel(listener, "one"))
    assert stream.headers[":authority"] == f"{mesh.one.ip}:{PORT}"
    assert_talks(client, stream)


def test_a_host_name_that_does_not_resolve_makes_way_for_another_endpoint(mesh):
    mesh.put(service("shop", VIP), by_host_name(mesh, "missing.default.svc.cluster.local.", PLAINTEXT))
    assert_refused(mesh.client, VIP, SERVICE_PORT)
    mesh.wait_for_log(error="missing.default.svc.cluster.local")
    mesh.put(mesh.pod("two", PLAINTEXT, member_of("shop")))
    listeners = listen_in_both(mesh)
    assert {mesh.who_answers(listeners) for _ in range(20)} == {"two"}


def test_a_silent_endpoint_makes_way_and_is_then_used_only_if_no_other_is_left(mesh):
    """The other is a host name, whose look-up must get time of its own."""
    near = (24, encode((1, "near")))
    mesh.put(service("shop", VIP, more=[(8, encode((1, REGION), (2, FAILOVER)))]), mesh.pod("client", near),
             mesh.pod("two", PLAINTEXT, member_of("shop"), near), by_host_name(mesh, "named.default", PLAINTEXT))
    mesh.two.exec("nft", "-f", "-", input="""table inet outage {
        chain input { type filter hook input priority 0; meta l4proto tcp drop; }
    }""")
    listeners = listen_in_both(mesh)
    try:
        assert [mesh.who_answers(listeners) for _ in range(3)] == ["one"] * 3
        assert mesh.metrics().total("lateen_connection_retries_total") == 1
    finally:
        mesh.two.exec("nft", "delete table inet outage")
    assert mesh.who_answers(listeners, mesh.two.ip, PORT) == "two"
    listeners.pop("one").close()
    assert mesh.who_answers(listeners) == "two"


WAYPOINT_VIP = "192.0.2.2"


def waypoint_in(mesh, name, *fields):
    return {**service("way", WAYPOINT_VIP, port=HBONE_PORT, target=HBONE_PORT),
            **mesh.pod(name, member_of("way"), *fields)}


@pytest.mark.parametrize("named_by, vip, authority", [
    ({"name": "way"}, VIP, f"{VIP}:99"), ({"ip": WAYPOINT_VIP}, VIP6, f"[{VIP6}]:99")], ids=["name", "ipv4-for-ipv6"])
def test_a_services_waypoint_gets_what_was_dialled(mesh, named_by, vip, authority):
    mesh.put(service("shop", VIP, VIP6, more=[(7, gateway(**named_by))]), mesh.pod("server", member_of("shop")),
             waypoint_in(mesh, "one", PLAINTEXT))
    listener, backend = mesh.one.listen(HBONE_PORT), mesh.server.listen(PORT)
    client = mesh.client.connect(vip, 99)
    tunnel = mesh.accept_tunnel(listener, "one")
    stream = answer(tunnel)
    assert (tunnel.peer_identities, stream.headers[":authority"]) == ([identity("client")], authority)
    assert stream.headers["forwarded"].endswith(";host=shop")
    assert_talks(client, stream)
    assert mesh.metrics().total("istio_tcp_connections_opened_total", destination_service="shop",
                                destination_principal=identity("one")) == 1
    assert_talks(mesh.client.connect(mesh.server.ip, PORT), accept(backend))


def test_a_workloads_waypoint_gets_what_is_addressed_to_the_pod(mesh):
    mesh.put(service("shop", VIP), mesh.pod("server", member_of("shop"), (8, gateway("way"))), waypoint_in(mesh, "one"))
    listener, backend = mesh.one.listen(HBONE_PORT), mesh.server.listen(PORT)
    client = mesh.client.connect(mesh.server.ip, PORT)
    stream = answer(mesh.accept_tunnel(listener, "one"))
    assert stream.headers[":authority"] == f"{mesh.server.ip}:{PORT}"
    assert_talks(client, stream)
    assert_talks(mesh.client.connect(VIP, SERVICE_PORT), accept(backend))


def test_a_waypoint_is_never_bypassed(mesh):
    backend = mesh.server.listen(PORT)
    mesh.put(service("shop", VIP, more=[(7, gateway("way"))]), mesh.pod("server", member_of("shop")))
    for news in {}, waypoint_in(mesh, "one", UNHEALTHY), waypoint_in(mesh, "one"):  # The last is not listening.
        mesh.put(news)
        assert_refused(mesh.client, VIP, SERVICE_PORT)

    listener, client = mesh.one.listen(HBONE_PORT), mesh.client.connect(VIP, SERVICE_PORT)
    with pytest.raises(OSError):
        mesh.accept_tunnel(listener, "two")
    assert_reset(client)
    assert_nobody_came(backend)


def sandwich(mesh, protocol=1, *fields):
    """`server` is the waypoint of `shop`, and speaks no HBONE."""
    mesh.put(service("shop", VIP, VIP6, more=[(7, gateway("way"))]), service("way", WAYPOINT_VIP),
             mesh.pod("server", member_of("way"), (23, encode((1, protocol), (2, TUNNEL_PORT))), *fields))


def read_proxy_header(sock):
    """Returns the family and transport, and the rest."""
    signature, command, family, length = struct.unpack("!12sBBH", receive(sock, 16))
    assert (signature, command) == (b"\r\n\r\n\0\r\nQUIT\n", 0x21)
    return family, receive(sock, length)


def identity_field(name):
    return struct.pack("!BH", 0xD0, len(identity(name))) + identity(name).encode()


@pytest.mark.parametrize("source, authority, family, vip", [
    (0, f"{VIP}:80", 0x11, VIP), (1, f"[{VIP6}]:80", 0x21, VIP6), (0, "shop:80", 0x11, VIP), (1, f"{VIP}:80", 0, None),
], ids=["ipv4", "ipv6", "host-name", "mixed-families"])
def test_a_sandwiched_waypoint_gets_a_proxy_header_on_loopback(mesh, source, authority, family, vip):
    sandwich(mesh)
    listener = mesh.server.listen(TUNNEL_PORT, ["127.0.0.1", "::1"][source])
    tunnel = mesh.tunnel_to_server(ip=mesh.server.ips[source])
    stream = tunnel.connect(authority)
    stream.sendall(b"early")
    accepted = accept(listener)
    ports = struct.pack("!HH", tunnel.local_port, SERVICE_PORT)
    addresses = packed(mesh.one.ips[source]) + packed(vip) + ports if vip else b""
    assert read_proxy_header(accepted) == (family, addresses + identity_field("one"))
    assert receive(accepted, 5) == b"early"
    assert_talks(stream, accepted)


@pytest.mark.parametrize("mesh", [{"LOCALHOST_APP_TUNNEL": "false"}], indirect=True)
def test_a_sandwiched_waypoint_may_be_dialled_on_its_own_address(mesh):
    sandwich(mesh)
    listener = mesh.server.listen(TUNNEL_PORT, mesh.server.ip)
    client, accepted = mesh.client.connect(VIP, SERVICE_PORT), accept(listener)
    assert read_proxy_header(accepted)[1].endswith(identity_field("client"))
    assert_talks(client, accepted)


def test_a_sandwich_without_the_protocol_only_changes_the_port_which_policy_sees(mesh):
    sandwich(mesh, 0)
    listener = mesh.server.listen(TUNNEL_PORT, mesh.server.ip)
    pair = mesh.client.connect(VIP, SERVICE_PORT), accept(listener)
    assert mesh.stream.send(POLICY, authorization("p", DENY, NAMESPACE, SERVICE_PORT)) is None
    assert_talks(*pair)
    assert mesh.stream.send(POLICY, authorization("p", DENY, NAMESPACE, TUNNEL_PORT)) is None
    assert_reset(pair[0])


def test_a_sandwiched_waypoint_reaches_the_pod_behind_it_without_a_loop(mesh):
    sandwich(mesh)
    mesh.put(mesh.pod("one", PLAINTEXT, (8, gateway("way"))))
    waypoint, backend = mesh.server.listen(TUNNEL_PORT, "127.0.0.1"), mesh.one.listen(PORT)
    mesh.client.connect(mesh.one.ip, PORT)
    _, target, _, port = struct.unpack_from("!4s4sHH", read_proxy_header(accept(waypoint))[1])
    assert_talks(mesh.server.connect(socket.inet_ntoa(target), port), accept(backend))
    assert_nobody_came(waypoint)


def test_an_authority_with_a_named_port_takes_the_pods_own_target(mesh):
    listener = mesh.server.listen()
    mesh.put(service("shop", VIP, target=0), mesh.pod("server", member_of("shop", port_of(listener))))
    assert_talks(open_stream(mesh.tunnel_to_server(), f"shop:{SERVICE_PORT}"), accept(listener))


@pytest.mark.parametrize("port", [15001, 15006])
def test_the_proxys_own_ports_lead_nowhere(mesh, port):
    for source, ip in [(mesh.client, "127.0.0.1"), (mesh.client, "::1"), (mesh.client, mesh.client.ip),
                       (mesh.client, mesh.server.ip), (mesh.one, mesh.server.ip)]:
        assert_refused(source, ip, port)
    assert_talks(*connected_pair(mesh.client, mesh.server))
    assert mesh.metrics().total("istio_tcp_sockets_open") == 2
