"""Entries, slices, balancing and the mesh's settings, with real connections. The nodes stand in for outside hosts."""

import json
import select

import pytest

from harness import PATIENCE, wait_until
from manifests import (OUTSIDE, deployment, mesh_settings, pod, pod_endpoint, policy, service, service_entry,
                       sliced_service, workload_entry)
from traffic import accept, assert_nobody_came, assert_refused, assert_talks

NODE1, NODE2 = "172.18.0.1", "172.18.0.2"


def node_in_zone(name, zone):
    labels = {"topology.kubernetes.io/region": "north", "topology.kubernetes.io/zone": zone}
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}}


def service_with(name, port, app, **spec):
    made = service(name, port, app=app)
    made["spec"].update(spec)
    return made


@pytest.fixture(scope="module")
def running(module_sandbox):
    module_sandbox.up(
        node_in_zone("node1", "a"), node_in_zone("node2", "b"),
        pod("client", node="node1"), pod("far-client", node="node2"), pod("outsider", labels=OUTSIDE),
        pod("near", node="node1", labels={"pool": "x"}), pod("far", node="node2", labels={"pool": "x"}),
        pod("legacy", node="node2", labels=OUTSIDE), service("legacy", 7000), mesh_settings(),
    )
    return module_sandbox


@pytest.fixture
def mesh(running):
    """Takes back what a test has added."""
    added = []

    def add(*manifests):
        added.extend(manifests)
        running.apply(*manifests)

    running.add = add
    yield running
    running.delete(*added, check=False)  # The test may have deleted some itself.
    running.apply(mesh_settings())


def reached(client, host, port, listeners):
    """The name of the listener that one connection arrives at."""
    with client.connect(host, port) as sock:
        ready = select.select(listeners.values(), [], [], PATIENCE)[0]
        with accept(*ready) as server:
            assert_talks(sock, server)
    return next(name for name, listener in listeners.items() if listener in ready)


def all_reached(client, host, port, listeners, count=24):
    return {reached(client, host, port, listeners) for _ in range(count)}


def why(sandbox, destination, client="default/client"):
    return json.loads(sandbox.lateen("why", "--sandbox", client, destination, "-o", "json", check=False).stdout)


def test_an_entry_has_an_address_once_apply_returns(mesh):
    endpoints = [{"address": NODE1}, {"address": NODE2, "ports": {"tcp": 7002}}]
    mesh.add(service_entry("db", "db.example.com", 7001, resolution="STATIC", endpoints=endpoints))
    client = mesh.pod("client")
    (address,) = [ip for ip in client.resolve("db.example.com") if ip.startswith("240.240.")]
    listeners = {"one": mesh.node("node1").listen(7001), "two": mesh.node("node2").listen(7002)}
    assert all_reached(client, address, 7001, listeners) == {"one", "two"}
    assert_refused(client, address, 7002)
    assert len(why(mesh, "db.example.com:7001")["outcomes"][0]["endpoints"]) == 2

    mesh.restart("control")
    mesh.add(service_entry("other", "other.example.com", 1, resolution="DNS"))
    assert address in client.resolve("db.example.com") and address not in client.resolve("other.example.com")


def test_an_entry_with_resolution_dns(mesh):
    endpoints = [{"address": "legacy.default.svc.cluster.local", "ports": {"tcp": 7000}}]
    mesh.add(service_entry("alias", "alias.example.com", 80, resolution="DNS", endpoints=endpoints))
    assert reached(mesh.pod("client"), "alias.example.com", 80, {"legacy": mesh.pod("legacy").listen(7000)})


def test_an_entry_selects_pods_and_workload_entries(mesh):
    vm = workload_entry("vm", NODE2, labels={"app": "far"}, ports={"tcp": 7004})
    mesh.add(vm, service("mixed", 7003, app="far"),
             service_entry("any", "*.pool.example", 7003, resolution="STATIC", addresses=["198.51.100.1"],
                           workloadSelector={"labels": {"app": "far"}}))
    client = mesh.pod("client")
    listeners = {"pod": mesh.pod("far").listen(7003), "vm": mesh.node("node2").listen(7004),
                 "vm by the Service's port": mesh.node("node2").listen(7003)}
    assert all_reached(client, "a.b.pool.example", 7003, listeners) == {"pod", "vm"}
    assert all_reached(client, "mixed", 7003, listeners) == {"pod", "vm by the Service's port"}
    mesh.delete(vm)
    assert all_reached(client, "198.51.100.1", 7003, listeners, 8) == {"pod"}


def test_a_service_without_a_selector(mesh):
    old_style = {"apiVersion": "v1", "kind": "Endpoints", "metadata": {"name": "old"},
                 "subsets": [{"addresses": [{"ip": NODE1}], "ports": [{"name": "p80", "port": 7005}]}]}
    endpoints = [{"addresses": [NODE2]}, {"addresses": [NODE1], "conditions": {"ready": False}}, pod_endpoint("far")]
    mesh.add(*sliced_service("manual", {80: 7005}, endpoints), sliced_service("old", {80: 0}, [])[0], old_style)
    listeners = {name: mesh.node(name).listen(7005) for name in ("node1", "node2")}
    listeners["pod"] = mesh.pod("far").listen(7005)
    assert all_reached(mesh.pod("client"), "manual", 80, listeners) == {"node2", "pod"}
    assert reached(mesh.pod("client"), "old", 80, listeners) == "node1"


def test_traffic_prefers_the_zone_and_fails_over(mesh):
    close = service_with("close", 7006, None, selector={"pool": "x"}, trafficDistribution="PreferClose")
    local = service_with("local", 7006, "far", internalTrafficPolicy="Local")
    mesh.add(close, local)
    client, listeners = mesh.pod("client"), {name: mesh.pod(name).listen(7006) for name in ("near", "far")}
    assert all_reached(client, "close", 7006, listeners, 12) == {"near"}
    assert all_reached(mesh.pod("far-client"), "close", 7006, listeners, 12) == {"far"}
    assert reached(mesh.pod("far-client"), "local", 7006, listeners) == "far"
    assert_refused(client, "local", 7006)
    listeners.pop("near").close()
    assert reached(client, "close", 7006, listeners) == "far"


def test_affinity_outlasts_a_restart_and_the_loss_of_other_endpoints(mesh):
    replicas = [pod(f"sticky{index}", labels={"app": "sticky"}) for index in range(4)]
    mesh.add(*replicas, deployment("many", 3), service_with("sticky", 7007, "sticky", sessionAffinity="ClientIP"))
    listeners = {each["metadata"]["name"]: mesh.pod(each["metadata"]["name"]).listen(7007) for each in replicas}
    chosen = {}
    for client in mesh.pods("many"):
        (chosen[client],) = all_reached(client, "sticky", 7007, listeners, 10)
        (outcome,) = why(mesh, "sticky:7007", f"default/{client.name}")["outcomes"]
        assert [endpoint["name"] for endpoint in outcome["endpoints"]] == [chosen[client]]

    spare = next(each for each in replicas if each["metadata"]["name"] not in chosen.values())
    del listeners[spare["metadata"]["name"]]
    mesh.delete(spare)
    mesh.restart("proxy")
    for client, name in chosen.items():
        assert all_reached(client, "sticky", 7007, listeners, 5) == {name}


def unregistered(sandbox, action):
    return sandbox.metrics("node1").total("lateen_connections_unregistered_total", action=action)


def test_registry_only_audits_and_then_refuses(mesh):
    client, outside = mesh.pod("client"), {"host": mesh.node("node2").listen(7008)}
    mesh.apply(mesh_settings(outboundTrafficPolicy={"mode": "REGISTRY_ONLY", "audit": True}))
    assert reached(client, NODE2, 7008, outside)
    assert unregistered(mesh, "audited") == 1
    wait_until(lambda: f"would refuse default/client -> {NODE2}:7008" in mesh.logs("proxy", "node1"), "the audit line")
    assert "audited" in why(mesh, f"{NODE2}:7008")["outcomes"][0]["notes"][0]["text"]

    mesh.apply(mesh_settings(outboundTrafficPolicy={"mode": "REGISTRY_ONLY"}))
    assert_refused(client, NODE2, 7008)
    assert_nobody_came(outside["host"])
    assert unregistered(mesh, "refused") == 1
    assert not why(mesh, f"{NODE2}:7008")["allowed"]
    assert reached(mesh.pod("outsider"), NODE2, 7008, outside)
    assert reached(client, mesh.pod("legacy").ip, 7008, {"pod": mesh.pod("legacy").listen(7008)})

    mesh.add(service_entry("nodes", "nodes.example.com", 7008, addresses=["172.18.0.0/24"]))
    assert reached(client, NODE2, 7008, outside) and why(mesh, f"{NODE2}:7008")["allowed"]
    other_port = mesh.node("node2").listen(7009)
    assert_refused(client, NODE2, 7009)
    assert_nobody_came(other_port)
    assert unregistered(mesh, "audited") == 1


def test_strict_policy_refuses_what_istio_lets_through(mesh):
    guarded = service("guarded", 7010, app="far")
    egress = service_entry("egress", "egress.example.com", 7010, resolution="STATIC", endpoints=[{"address": NODE2}])
    for bound in guarded, egress:
        bound["metadata"]["labels"] = {"istio.io/use-waypoint": "absent"}
    no_admin = policy("no-admin", {"to": [{"operation": {"paths": ["/admin"]}}]}, action="DENY", app="near")
    mesh.add(guarded, egress, no_admin)
    client = mesh.pod("client")
    listeners = {"near": mesh.pod("near").listen(7010), "far": mesh.pod("far").listen(7010),
                 "host": mesh.node("node2").listen(7010)}
    destinations = {"near": mesh.pod("near").ip, "far": "guarded", "host": "egress.example.com"}
    for name, host in destinations.items():
        assert reached(client, host, 7010, listeners) == name
    for warning in "the rule denies nothing", "waypoint default/absent does not exist, so traffic bypasses it":
        wait_until(lambda: warning in mesh.logs("control"), warning)

    mesh.apply(mesh_settings(strictPolicy=True))
    for name, host in [*destinations.items(), ("far", mesh.pod("far").ip)]:
        assert_refused(client, host, 7010)
        assert_nobody_came(listeners[name])
        assert not why(mesh, f"{host}:7010")["allowed"]
    assert reached(client, mesh.pod("far").ip, 7011, {"another port": mesh.pod("far").listen(7011)})


def sandwich(namespace):
    """A Gateway, and its pod, which gets the traffic on port 7013."""
    gateway = {
        "apiVersion": "gateway.networking.k8s.io/v1", "kind": "Gateway",
        "metadata": {"namespace": namespace, "name": "gate",
                     "annotations": {"ambient.istio.io/waypoint-inbound-binding": "NONE/7013"}},
        "spec": {"gatewayClassName": "own", "listeners": [{"name": "mesh", "port": 15008, "protocol": "HBONE"}]},
    }
    return gateway, pod(f"{namespace}/gate", labels={"gateway.networking.k8s.io/gateway-name": "gate"})


def test_a_gateway_with_an_address_takes_the_traffic(mesh):
    gateway, instance = sandwich("default")
    bound = service("bound", 7012, app="far")
    bound["metadata"]["labels"] = {"istio.io/use-waypoint": "gate"}
    mesh.add(gateway, bound, instance)
    listeners = {"server": mesh.pod("far").listen(7012), "waypoint": mesh.pod("gate").listen(7013)}
    assert reached(mesh.pod("client"), "bound", 7012, listeners) == "server"
    mesh.apply({**gateway, "status": {"addresses": [{"value": mesh.pod("gate").ip}]}})
    assert reached(mesh.pod("client"), "bound", 7012, listeners) == "waypoint"


def test_another_namespace_cannot_take_a_range_off_its_waypoint(mesh):
    gateway, instance = sandwich("infra")
    egress = service_entry("infra/egress", "egress.example.com", 7014, addresses=["172.18.0.0/16"])
    egress["metadata"]["labels"] = {"istio.io/use-waypoint": "gate"}
    mesh.add(gateway, instance, egress)
    client, gate = mesh.pod("client"), mesh.pod("infra/gate")
    mesh.apply({**gateway, "status": {"addresses": [{"value": gate.ip}]}})
    listeners = {"host": mesh.node("node2").listen(7014), "waypoint": gate.listen(7013)}
    mesh.add(service_entry("tenant/narrower", "narrower.example.com", 7014, addresses=[NODE2]))
    assert reached(client, NODE2, 7014, listeners) == "waypoint"
    assert reached(gate, NODE2, 7014, listeners) == "host"
    mesh.add(service_entry("infra/exception", "exception.example.com", 7014, addresses=[NODE2]))
    mesh.delete(service_entry("tenant/narrower", "narrower.example.com", 7014))
    assert reached(client, NODE2, 7014, listeners) == "host"
    mesh.add(workload_entry("tenant/vm", NODE1, labels={"networking.istio.io/tunnel": "http"}))
    assert reached(client, NODE1, 7014, listeners) == "waypoint"
