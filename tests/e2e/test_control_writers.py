"""What the leader among the replicas writes."""

import json
import re
from datetime import datetime, timedelta

import pytest

from bare_control import Control, Store, config_map, running_pod
from harness import wait_until
from manifests import namespace, policy, service, service_entry
from pki import Authority

STARTUP_TAINT = {"key": "cni.istio.io/not-ready", "effect": "NoSchedule"}
OTHER_TAINT = {"key": "gpu", "value": "yes", "effect": "NoSchedule"}


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


def root_map(name, pem, **more):
    return config_map(f"{name}/istio-ca-root-cert", {"root-cert.pem": pem, **more})


def istiod_lock(minutes_ago):
    renewed = (datetime.utcnow() - timedelta(minutes=minutes_ago)).strftime("%Y-%m-%dT%H:%M:%SZ")
    record = json.dumps({"holderIdentity": "istiod-0", "leaseDurationSeconds": 30, "renewTime": renewed})
    return config_map("istio-system/istio-namespace-controller-election", {},
                      annotations={"control-plane.alpha.kubernetes.io/leader": record})


def wait_for_roots_in_new_namespace(store, name):
    """Writes go out in order, so this also shows that the leader has considered all that came before."""
    store.put(namespace(name))
    wait_until(lambda: store.published_roots(name), f"the roots in {name}")


def test_the_roots_are_kept_in_every_namespace(store):
    names = [f"team-{number}" for number in range(20)]
    store.put(namespace("kube-public"), namespace("kube-system"), *map(namespace, names))
    with Control(store) as control:
        roots = store.published_roots()
        wait_until(lambda: control.metric("writes_total") == len(names) + 2, "a write for each")
        assert {store.published_roots(name) for name in ["kube-system", *names]} == {roots}
        store.put(root_map("team-0", "edited", extra="kept"))
        store.delete(root_map("team-1", ""))
        wait_until(lambda: store.published_roots("team-0") == store.published_roots("team-1") == roots, "repairs")
    repaired = store.get("ConfigMap", "istio-ca-root-cert", "team-0")
    assert (repaired["data"]["extra"], repaired["metadata"]["labels"]) == ("kept", {"istio.io/config": "true"})
    assert store.published_roots("kube-public") is None


def test_the_same_roots_in_another_form_are_left_alone(store):
    own, other = Authority(), Authority()
    rearranged = f"# Ours.\n{other.root}\n{own.root.strip()}"
    store.put(own.cacerts(roots=own.root + other.root), namespace("shop"), root_map("shop", rearranged))
    with Control(store):
        wait_for_roots_in_new_namespace(store, "later")
        assert store.published_roots("shop") == rearranged


def test_the_roots_of_a_live_istiod_are_left_alone_until_it_has_gone(store, capfd):
    istiods = Authority().root
    store.put(istiod_lock(0), namespace("shop"), root_map("shop", istiods))
    with Control(store):
        wait_for_roots_in_new_namespace(store, "later")
        assert store.published_roots("shop") == istiods
        assert "is left to istiod" in capfd.readouterr().err
        store.put(istiod_lock(3))
        wait_until(lambda: store.published_roots("shop") == store.published_roots(), "our roots")


def test_one_replica_leads_and_another_takes_over(store):
    def holder():
        return store.get("Lease", "lateen-control")["spec"]["holderIdentity"].split("_")[0]

    with Control(store, "--lease-duration=1h", POD_NAME="first") as first:
        with Control(store, "--lease-duration=1h", POD_NAME="second") as second:
            wait_for_roots_in_new_namespace(store, "shop")
            assert (holder(), first.metric("leader"), second.metric("leader")) == ("first", 1, 0)
            assert second.metric("writes_total") == 0
    assert holder() == ""

    with Control(store, "--lease-duration=4s", POD_NAME="third") as third:
        wait_until(lambda: third.metric("leader"), "the released lease to be taken")
        with Control(store, "--lease-duration=4s", POD_NAME="fourth") as fourth:
            with third.frozen():
                wait_for_roots_in_new_namespace(store, "bank")
                assert (holder(), fourth.metric("leader")) == ("fourth", 1)
            wait_until(lambda: third.metric("leader") == 0, "the old leader to step down")


def test_a_node_loses_its_taint_once_its_agent_is_ready(store):
    def node(name):
        return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name},
                "spec": {"taints": [STARTUP_TAINT, OTHER_TAINT]}}

    def agent(name, node, ip="10.0.0.1", app="istio-cni-node"):
        return running_pod(name, ip, node=node, labels={"k8s-app": app})[0]

    def taints(name):
        return store.get("Node", name)["spec"]["taints"]

    store.put(node("waiting"), agent("istio-system/starting", "waiting", ip=None),
              agent("default/lookalike", "waiting"), agent("istio-system/other", "waiting", app="dns"),
              node("ready"), agent("istio-system/ready", "ready"))
    with Control(store, PILOT_ENABLE_NODE_UNTAINT_CONTROLLERS="true", ENABLE_LEADER_ELECTION="false"):
        wait_until(lambda: taints("ready") == [OTHER_TAINT], "the first node")
        store.put(node("ready"))
        wait_until(lambda: taints("ready") == [OTHER_TAINT], "the first node again")
        assert taints("waiting") == [STARTUP_TAINT, OTHER_TAINT]
        store.put(agent("istio-system/starting", "waiting"))
        wait_until(lambda: taints("waiting") == [OTHER_TAINT], "the second node")
    assert not store.get("Lease", "lateen-control")


def test_statuses_are_written_once_and_taken_back(store):
    def status(kind, name):
        return store.get(kind, name, "shop").get("status", {})

    def reasons(kind, name):
        return [condition["reason"] for condition in status(kind, name).get("conditions", [])]

    unbound = service("shop/cart", 80)
    unbound["metadata"]["labels"] = {"istio.io/use-waypoint": "absent"}
    store.put(namespace("shop"), unbound, policy("shop/p", {"to": [{"operation": {"paths": ["/"]}}]}, action="DENY"),
              *(service_entry(f"shop/{name}", f"{name}.example.com", 80, resolution="DNS") for name in "ab"))
    with Control(store, PILOT_IP_AUTOALLOCATE_IPV4_PREFIX="240.1.0.0/24"):
        wait_until(lambda: reasons("Service", "cart") == ["WaypointIsNotReady"], "the Service's condition")
        wait_until(lambda: reasons("AuthorizationPolicy", "p") == ["UnsupportedValue"], "the policy's condition")
        wait_until(lambda: all(status("ServiceEntry", name) for name in "ab"), "addresses")
    written = [store.get("ServiceEntry", name, "shop") for name in "ab"]
    assert {each["status"]["addresses"][0]["value"] for each in written} == {"240.1.0.1", "240.1.0.2"}

    with Control(store):
        store.put({**unbound, "metadata": service("shop/cart", 80)["metadata"], "status": status("Service", "cart")})
        wait_until(lambda: reasons("Service", "cart") == [], "the condition to go")
    assert [store.get("ServiceEntry", name, "shop") for name in "ab"] == written


def test_a_field_of_a_namespace_that_has_no_effect_is_reported(store, capfd):
    shop = namespace("shop")
    shop["metadata"]["annotations"] = {"networking.istio.io/traffic-distribution": "Nearby"}
    store.put(shop)
    with Control(store) as control:
        wait_until(lambda: control.metric("partly_ignored_objects") == 1, "the report")
        store.put(namespace("shop"))
        wait_until(lambda: control.metric("partly_ignored_objects") == 0, "it to be taken back")
    assert capfd.readouterr().err.count("Namespace shop: metadata.annotations.networking.istio.io/traffic") == 1


def test_istiods_variables_that_have_no_effect_are_reported(store, capfd):
    with Control(store, PILOT_AUTO_ALLOW_WAYPOINT_POLICY="true", PILOT_ENABLE_SERVICEENTRY_SELECT_PODS="true",
                 SHARED_MESH_CONFIG="more"):
        warned = re.findall(r"(\w+) is not supported", capfd.readouterr().err)
    assert warned == ["PILOT_AUTO_ALLOW_WAYPOINT_POLICY", "SHARED_MESH_CONFIG"]


def test_a_proxy_that_cannot_enforce_affinity_is_reported(store, capfd):
    sticky = service("shop/cart", 80)
    sticky["spec"]["sessionAffinity"] = "ClientIP"
    proxy = running_pod("istio-system/proxy", node="node1", account="lateen-proxy")
    store.put(namespace("shop"), sticky, *proxy)
    with Control(store) as control:
        for metadata in {}, {"LATEEN_VERSION": "1"}:
            control.stream(store.token("istio-system/proxy"), **metadata).sync()
        assert control.metric("limited_proxies") == 1
    assert capfd.readouterr().err.count("does not enforce sessionAffinity") == 1
