"""With XDS_ON_DEMAND, a proxy holds only what its pods use, and never takes what it lacks for outside the mesh."""

import json
import os
import select
from pathlib import Path

import pytest

import manifests
from harness import wait_until
from hbone_peer import HBONE_PORT
from scripted_mesh import (PLAINTEXT, PORT, SERVICE_PORT, VIP, ScriptedMesh, answer, gateway, member_of, service,
                           start_hosts)
from stand_ins import ADDRESS, END, POLICY, UNMARKED
from traffic import accept, assert_nobody_came, assert_refused, assert_reset, assert_talks, connected_pair

ON_DEMAND = {"XDS_ON_DEMAND": "true", "ISTIO_META_DNS_CAPTURE": "false"}
NODE2 = "172.18.0.2"
NOTHING = "lateen/nothing:"  # Keeps istiod from answering an unsubscription with the removal of everything.


@pytest.mark.parametrize("proxy", ["lateen", "ztunnel"])
def test_with_the_real_control_plane(sandbox, proxy):
    def held():
        dump = json.loads(sandbox.node("node1").http(15000, "/config_dump")[1])
        return {entry["name"] for entry in dump["workloads"]}

    if proxy == "ztunnel" and not os.environ.get("LATEEN_ZTUNNEL"):
        pytest.skip("LATEEN_ZTUNNEL is not set")
    shop = manifests.service("shop", SERVICE_PORT, PORT, app="member")
    shop["spec"]["clusterIP"] = vip = "10.96.7.7"
    sandbox.env.update(ON_DEMAND)
    sandbox.up(manifests.pod("client", "node1"), shop, manifests.peer_authentication("strict", "STRICT"),
               *[manifests.pod(name, "node2") for name in ("direct", "member", "unused")],
               proxy=Path(os.environ["LATEEN_ZTUNNEL"]) if proxy == "ztunnel" else None)
    client = sandbox.pod("client")
    assert held() == {"client"}
    pairs = [connected_pair(client, sandbox.pod("direct"))]
    listener = sandbox.pod("member").listen(PORT)
    pairs.append((client.connect(vip, SERVICE_PORT), accept(listener)))
    assert held() == {"client", "direct", "member"}

    sandbox.restart("control")
    sandbox.apply(manifests.pod("newcomer", "node2", labels={"app": "member"}))
    sandbox.delete(manifests.pod("member"))
    assert held() == {"client", "direct", "newcomer"}
    listener = sandbox.pod("newcomer").listen(PORT)
    assert_talks(client.connect(vip, SERVICE_PORT), accept(listener))
    assert_talks(*pairs[0])


def test_routes_from_the_real_control_plane_are_whole_at_the_first_connection(sandbox):
    gate = {"apiVersion": "gateway.networking.k8s.io/v1", "kind": "Gateway",
            "metadata": {"name": "gate", "annotations": {"ambient.istio.io/waypoint-inbound-binding": "NONE/7013"}},
            "spec": {"gatewayClassName": "own", "listeners": [{"name": "mesh", "port": 15008, "protocol": "HBONE"}]},
            "status": {"addresses": [{"type": "Hostname", "value": "gate.default.svc.cluster.local"}]}}
    bound = manifests.service("bound", PORT, app="far")
    bound["metadata"]["labels"], bound["spec"]["clusterIP"] = {"istio.io/use-waypoint": "gate"}, "10.96.7.7"
    sandbox.env.update(ON_DEMAND)
    sandbox.up(manifests.pod("client", "node1"), manifests.pod("far", "node2"), gate, bound,
               manifests.pod("gate", "node2", labels={"gateway.networking.k8s.io/gateway-name": "gate"}),
               manifests.service("gate", HBONE_PORT), *manifests.sliced_service("db", {80: 7001}, [
                   {"addresses": [NODE2]}]), manifests.mesh_settings(outboundTrafficPolicy={"mode": "REGISTRY_ONLY"}))
    client, host = sandbox.pod("client"), sandbox.node("node2")
    listeners = [sandbox.pod("gate").listen(7013), host.listen(7001), host.listen(7002)]
    assert client.resolve("bound") == ["10.96.7.7"]  # By the cluster's DNS.
    pairs = [(client.connect("10.96.7.7", PORT), accept(listeners[0])),
             (client.connect(NODE2, 7001), accept(listeners[1]))]
    assert_refused(client, NODE2, 7002)
    sandbox.apply(manifests.service_entry("range", "range.example", 7002, addresses=["172.18.0.0/24"]))
    pairs.append((client.connect(NODE2, 7002), accept(listeners[2])))

    assert_refused(client, "10.96.7.8", PORT)
    late = manifests.service("late", PORT, app="far")
    late["spec"]["clusterIP"] = "10.96.7.8"
    sandbox.apply(late)
    for _ in range(2):
        pairs.append(connected_pair(client, sandbox.pod("far"), "10.96.7.8", PORT))
        for pair in pairs:
            assert_talks(*pair)
        sandbox.restart("proxy")


@pytest.mark.parametrize("variables", [{}, ON_DEMAND], ids=["whole-mesh", "on-demand"])
def test_a_connection_outlives_a_policy_that_moves_between_its_namespace_and_its_pod(sandbox, variables):
    """One that met only the policy, or only the workload that names it, would be closed."""
    sandbox.env.update(variables)
    sandbox.up(manifests.pod("client", "node1"), manifests.pod("server", "node2"), manifests.policy("nothing"),
               manifests.policy("open", manifests.to_ports(PORT)))
    client, server = sandbox.pod("client"), sandbox.pod("server")
    pair, shut = connected_pair(client, server, port=PORT), server.listen()
    for app in ["server", None] * 3:
        sandbox.apply(manifests.policy("open", manifests.to_ports(PORT), app=app))
        assert_talks(*pair)
        assert_refused(client, server.ip, shut.getsockname()[1])


@pytest.fixture(scope="module")
def hosts(module_sandbox):
    return start_hosts(module_sandbox)


@pytest.fixture
def mesh(hosts, tmp_path_factory):
    with ScriptedMesh(hosts, tmp_path_factory.mktemp("rig"), **ON_DEMAND) as running:
        yield running.start()


def assert_waits(*sockets):
    assert not select.select(sockets, [], [], 0.1)[0], "the connection did not wait"


def test_a_connection_waits_for_the_address_and_then_for_its_waypoint(mesh):
    assert [mesh.stream.subscriptions[ADDRESS][field] for field in (3, 4)] == [[b"*"], [b"*"]]
    listener, client = mesh.one.listen(HBONE_PORT), mesh.client.connect(VIP, SERVICE_PORT)
    assert mesh.stream.next_change() == ([f"/{VIP}"], [])
    mesh.put(service("shop", VIP, more=[(7, gateway("way"))]), aliases=[f"/{VIP}"], mark=UNMARKED)
    assert mesh.stream.next_change() == (["default/way"], [])
    assert_waits(client)
    mesh.put(service("way", port=HBONE_PORT, target=HBONE_PORT), mesh.pod("one", member_of("way")), mark=UNMARKED)
    assert_talks(client, answer(mesh.accept_tunnel(listener, "one")))


def test_gateways_and_the_services_of_local_pods_are_asked_for(mesh):
    mesh.put(mesh.pod("server", member_of("own")))
    assert mesh.stream.next_change() == (["default/own"], [])
    mesh.client.connect(VIP, SERVICE_PORT)
    assert mesh.stream.next_change() == ([f"/{VIP}"], [])
    mesh.put(service("shop", VIP), mesh.pod("one", member_of("shop"), (4, "far"), (19, gateway(ip="192.0.2.9"))),
             mesh.pod("two", member_of("shop"), (19, gateway(ip="192.0.2.10"))), removed=[f"/{VIP}"])
    assert mesh.stream.next_change() == (["/192.0.2.9"], [])


def test_a_host_outside_the_pod_network_waits_for_the_entries_that_may_have_its_address(mesh):
    """istiod leaves out a service if a workload has the same address."""
    name, plaintext = f"/{mesh.one.ip}", mesh.one.listen(SERVICE_PORT)
    listener, client = mesh.two.listen(HBONE_PORT), mesh.client.connect(mesh.one.ip, SERVICE_PORT)
    assert mesh.stream.next_change() == ([name], [])
    mesh.put(mesh.pod("one", PLAINTEXT, member_of("db")), aliases=[name], mark=UNMARKED)
    assert mesh.stream.next_change() == (["default/db"], [])
    mesh.put(service("db", mesh.one.ip, more=[(7, gateway(ip=mesh.two.ip))]), mark=UNMARKED)
    assert mesh.stream.next_change() == ([f"/{mesh.two.ip}"], [])
    mesh.put(mesh.pod("two"), aliases=[f"/{mesh.two.ip}"], mark=UNMARKED)
    assert_talks(client, answer(mesh.accept_tunnel(listener, "two")))
    assert_nobody_came(plaintext)


def test_a_pod_may_keep_the_dns_port_for_itself(mesh):
    mesh.two.listen(15053, "127.0.0.1")
    assert mesh.agent.add("two", mesh.two) == ""
    mesh.wait_for_log(level="warn", scope="dns", message="Address already in use")


def test_without_an_answer_nothing_leaves_in_plaintext(mesh):
    listener = mesh.one.listen(PORT)
    assert_reset(mesh.client.connect(mesh.one.ip, PORT))
    assert_nobody_came(listener)


def reach_unknown_address(mesh, mark):
    name = f"/{mesh.one.ip}"
    listener, client = mesh.one.listen(PORT), mesh.client.connect(mesh.one.ip, PORT)
    assert mesh.stream.next_change() == ([name], [])
    assert_waits(listener)
    mesh.put(removed=[name], mark=mark)
    assert_talks(client, accept(listener))
    return name, listener


def test_istiod_is_asked_again_about_an_address_that_it_did_not_know(mesh):
    name, plaintext = reach_unknown_address(mesh, UNMARKED)
    assert mesh.stream.next_change() == ([NOTHING], [name])
    listener, client = mesh.one.listen(HBONE_PORT), mesh.client.connect(mesh.one.ip, PORT)
    assert mesh.stream.next_change() == ([name], [])
    mesh.put(mesh.pod("one"), aliases=[name], mark=UNMARKED)
    assert_talks(client, answer(mesh.accept_tunnel(listener, "one")))
    assert_nobody_came(plaintext)


def test_istiod_is_asked_again_for_the_endpoints_of_a_service(mesh):
    name, listeners = f"/{VIP}", {"one": mesh.one.listen(PORT), "two": mesh.two.listen(PORT)}
    client = mesh.client.connect(VIP, SERVICE_PORT)
    assert mesh.stream.next_change() == ([name], [])
    mesh.put(service("shop", VIP), mesh.pod("one", PLAINTEXT, member_of("shop")), aliases=[name], mark=UNMARKED)
    assert_talks(client, accept(listeners["one"]))
    mesh.put(removed=["one"], mark=UNMARKED)
    assert [mesh.stream.next_change() for _ in range(2)] == [([NOTHING], [name]), ([name], [])]
    mesh.put(service("shop", VIP), mesh.pod("two", PLAINTEXT, member_of("shop")), aliases=[name], mark=UNMARKED)
    assert mesh.who_answers(listeners) == "two"


def test_an_outage_costs_nothing_that_is_known_and_a_new_stream_asks_for_it_again(mesh):
    name, listener = reach_unknown_address(mesh, END)
    mesh.stream.end()
    wait_until(lambda: mesh.metrics().total("lateen_xds_connected") == 0, "the stream to end")
    assert_talks(mesh.client.connect(mesh.one.ip, PORT), accept(listener))
    assert_talks(*connected_pair(mesh.client, mesh.server))
    stream = mesh.control.next_stream()
    assert stream.send(ADDRESS) is stream.send(POLICY) is None
    assert stream.next_change() == ([name, f"/{mesh.server.ip}"], [])
