"""`lateen control` with remote clusters, whose API servers are scripted."""

import json

import pytest

from bare_control import Control, Store, mesh_config, running_pod
from harness import Metrics, wait_until
from remote_cluster import SCOPES, RemoteCluster, gateway, pod, remote_secret, service, system_namespace
from stand_ins import ADDRESS

CART = "default/cart.default.svc.cluster.local"
SPLIT = f"far/SplitHorizonWorkload/istio-system/lateen-gateway/192.0.2.7/{CART}"
ENABLED = {"AMBIENT_ENABLE_MULTI_NETWORK": "true"}


@pytest.fixture
def store(tmp_path):
    made = Store(tmp_path / "store")
    made.put(system_namespace("near"), mesh_config(serviceScopeConfigs=SCOPES), service("cart", "10.96.0.1"),
             *running_pod("istio-system/proxy", node="node1"))
    return made


@pytest.fixture
def west(tmp_path):
    with RemoteCluster(tmp_path, system_namespace("near"), service("cart", "10.97.0.1"), pod("a", "10.2.0.1")) as api:
        yield api


def page(control, name):
    return json.loads(control.http(f"/debug/{name}")[1])


def workloads(control):
    return {workload["uid"]: workload for workload in page(control, "ambientz")["workloads"]}


def expect_pods(control, *names):
    wanted = {f"west//Pod/default/{name}" for name in names}
    wait_until(lambda: set(workloads(control)) == wanted, f"the workloads {names}")


def expect_state(control, state, error="", secret="west"):
    def report():
        return [remote for remote in page(control, "clusters")["remotes"]
                if (remote["secret"], remote["state"]) == (secret, state) and error in remote.get("error", "")]

    return wait_until(report, f"the state {state}")[0]


def test_added_followed_and_removed(store, west):
    with Control(store, **ENABLED) as control:
        store.put(secret := remote_secret("west", west=west.config()))
        expect_pods(control, "a")
        assert page(control, "clusterz") == [{"id": "west", "secretName": "istio-system/west", "syncStatus": "synced"}]
        assert expect_state(control, "synced").items() >= {"network": "near", "reachable": True, "workloads": 1}.items()
        (synced,) = Metrics(control.http("/metrics")[1]).select("lateen_control_remote_cluster_synced")
        assert synced.value == 1
        assert {path.rpartition("/")[2] for path in west.paths} == {
            "namespaces", "nodes", "pods", "services", "endpointslices", "gateways"}
        west.put(pod("b", "10.2.0.2"))
        west.delete(pod("a", "10.2.0.1"))
        expect_pods(control, "b")
        store.delete(secret)
        expect_pods(control)
        assert page(control, "clusterz") == []


def test_secrets_mean_nothing_unless_enabled(store, west):
    store.put(remote_secret("west", west=west.config()))
    with Control(store) as control:
        assert (workloads(control), page(control, "clusters")["enabled"], west.paths) == ({}, False, set())
        assert "global" not in page(control, "ambientz")["services"][0]


def test_rotation_drops_nothing_and_updates_go_on(store, west):
    store.put(remote_secret("west", west=west.config()))
    with Control(store, **ENABLED) as control:
        stream = control.stream(store.token("istio-system/proxy"))
        stream.sync()
        west.tokens = {"fresh"}
        west.pause()
        west.put(pod("b", "10.2.0.2"))
        store.put(remote_secret("west", west=west.config({"token": "fresh"})))
        expect_state(control, "syncing")
        expect_pods(control, "a")
        west.resume()
        assert stream.receive().summary == (ADDRESS, ["west//Pod/default/b"], [])
        west.delete(pod("a", "10.2.0.1"))
        assert stream.receive().summary == (ADDRESS, [], ["west//Pod/default/a"])


def test_endpoints_outlast_the_api_server_and_a_new_reading(store, west):
    store.put(remote_secret("west", west=west.config()))
    with Control(store, **ENABLED) as control:
        west.is_down = True
        west.cut()
        expect_state(control, "stale")
        store.put(mesh_config(serviceScopeConfigs=SCOPES, strictPolicy=True))
        wait_until(lambda: control.metric("full_readings_total") == 2, "the new reading")
        expect_pods(control, "a")
        west.delete(pod("a", "10.2.0.1"))
        west.put(pod("b", "10.2.0.2"))
        west.is_down = False
        expect_pods(control, "b")
        expect_state(control, "synced")


def test_start_up_waits_for_remotes(store, west):
    store.put(remote_secret("west", west=west.config()))
    west.pause()
    control = Control(store, **ENABLED)
    try:
        control.wait_until_waiting_for("remote clusters")
    finally:
        west.resume()
        with control:
            assert "west//Pod/default/a" in control.stream(store.token("istio-system/proxy")).sync()[1].versions


def test_start_up_does_not_wait_for_ever(store, west):
    store.put(remote_secret("west", west=west.config()))
    west.pause()
    with Control(store, PILOT_REMOTE_CLUSTER_TIMEOUT="500ms", **ENABLED) as control:
        expect_state(control, "timeout")
        assert page(control, "clusterz")[0]["syncStatus"] == "timeout"
        west.resume()
        expect_pods(control, "a")


def test_another_network_with_a_custom_trust_domain(store, west):
    west.put(system_namespace("far"), gateway("far", "192.0.2.7"), service("db", "10.97.0.2", is_global=False),
             pod("db", "10.2.0.9", app="db"))
    store.put(remote_secret("west", west=west.config()), mesh_config(serviceScopeConfigs=SCOPES, trustDomain="shop"))
    with Control(store, **ENABLED) as control:
        assert {uid: workload["trustDomain"] for uid, workload in workloads(control).items()} == {
            SPLIT: "shop", "NetworkGateway/far/192.0.2.7/0": "shop"}
        (cart,) = page(control, "ambientz")["services"]
        assert cart["subjectAltNames"] == ["spiffe://shop/ns/default/sa/cart"] and cart["global"]


def test_kubeconfigs_that_reach_into_the_pod_are_refused(store, west, tmp_path):
    (token := tmp_path / "token").write_text("sesame")
    (root := tmp_path / "root.pem").write_text(west.authority.root)
    program = {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [str(tmp_path / "ran")]}
    cases = [
        ("exec: must not run a program", west.config({"exec": program})),
        ("exec: must not run a program", west.config({"exec": program, "token": "sesame"})),
        ("tokenFile: must not name a file", west.config({"tokenFile": str(token)})),
        ("client-certificate: must not name a file", west.config({"client-certificate": str(root)})),
        ("client-key: must not name a file", west.config({"client-key": str(root), "token": "sesame"})),
        ("certificate-authority: must not name a file",
         west.config(certificate_authority=str(root), certificate_authority_data=None)),
        ("auth-provider: must be oidc", west.config({"auth-provider": {"name": "gcp"}, "token": "sesame"})),
        ("this is not a kubeconfig", "sesame"),
        ("current-context: must name", "{}"),
        ("is empty", ""),
    ]
    store.put(*[remote_secret(f"s{i}", **{f"c{i}": text}) for i, (_, text) in enumerate(cases)])
    with Control(store, **ENABLED) as control:
        for i, (cause, _) in enumerate(cases):
            error = expect_state(control, "refused", cause, secret=f"s{i}")["error"]
            assert error.startswith(f"Secret istio-system/s{i}, key c{i}: ") and "sesame" not in error
    assert not west.paths and not (tmp_path / "ran").exists()


def test_a_refused_update_leaves_the_last_good_one(store, west, tmp_path):
    store.put(remote_secret("west", west=west.config()))
    with Control(store, HTTPS_PROXY=f"http://127.0.0.1:{west.proxy_port}", **ENABLED) as control:
        store.put(remote_secret("west", west=west.config({"tokenFile": str(tmp_path / "token")})))
        expect_state(control, "refused")
        west.put(pod("b", "10.2.0.2"))
        expect_pods(control, "a", "b")
    assert not west.proxy_requests


def test_own_name_and_second_secret_are_ignored(store, west):
    store.put(first := remote_secret("west", west=west.config()), remote_secret("own", Kubernetes=west.config()))
    with Control(store, **ENABLED) as control:
        expect_state(control, "ignored", "the name of this cluster", secret="own")
        store.put(remote_secret("again", west=west.config()))
        expect_state(control, "ignored", "Secret west has that cluster", secret="again")
        store.delete(first)
        expect_state(control, "synced", secret="again")
        expect_pods(control, "a")


def test_the_gateway_gets_its_services_address(store):
    def expect(addresses, programmed):
        def matches():
            status = store.get("Gateway", "lateen-gateway").get("status", {})
            conditions = {condition["type"]: condition["status"] for condition in status.get("conditions", [])}
            return status.get("addresses") == addresses and conditions == {"Accepted": "True", "Programmed": programmed}

        wait_until(matches, f"the addresses {addresses}")

    foreign = gateway("near")
    foreign["metadata"].update(name="istios", labels={})
    front = service("istio-system/lateen-gateway", "10.96.0.9", is_global=False)
    store.put(gateway("near"), foreign)
    with Control(store, **ENABLED):
        expect([], "False")
        front["spec"]["externalIPs"] = ["192.0.2.1"]
        store.put(front)
        expect([{"type": "IPAddress", "value": "192.0.2.1"}], "True")
        store.put({**front, "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.2"}, {"hostname": "lb.test"}]}}})
        expect([{"type": "IPAddress", "value": "192.0.2.2"}, {"type": "Hostname", "value": "lb.test"}], "True")
        store.delete(front)
        expect([], "False")
        assert "status" not in store.get("Gateway", "istios")
