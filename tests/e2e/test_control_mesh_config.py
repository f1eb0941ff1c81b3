"""The mesh configuration, followed live."""

import contextlib
import json

import pytest
from cryptography import x509
from grpc import StatusCode

from bare_control import Control, Store, config_map, mesh_config, running_pod
from harness import wait_until
from manifests import namespace, policy
from stand_ins import ADDRESS, POLICY

CART, BANK = "Kubernetes//Pod/shop/cart", "Kubernetes//Pod/bank/vault"
MESHED_ONLY = [{"matchLabels": {"istio.io/dataplane-mode": "ambient"}}]
GLOBAL, NAMESPACE = [], [1]  # A policy's scope, on the wire.


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "store")
    store.put(namespace("shop"), namespace("bank", meshed=False), policy("bank/guard"),
              *running_pod("shop/cart", "10.1.0.1", node="node1"), *running_pod("bank/vault", "10.1.0.2", node="node1"),
              *running_pod("istio-system/proxy", node="node1", account="lateen-proxy"))
    return store


def subscribe(control):
    stream = control.stream(control.store.token("istio-system/proxy"))
    return stream, *stream.sync()


def test_discovery_selectors_follow_labels_and_edits(store):
    store.put(mesh_config(discoverySelectors=MESHED_ONLY), policy("istio-system/base"))
    with Control(store) as control:
        stream, policies, addresses = subscribe(control)
        assert (list(policies.versions), list(addresses.versions)) == (["istio-system/base"], [CART])
        token = store.token("istio-system/proxy")
        assert control.start_signing(token, "spiffe://cluster.local/ns/bank/sa/vault").code() != StatusCode.OK
        assert store.published_roots("bank") is None

        store.put(namespace("bank"))
        assert [stream.receive().summary for _ in range(2)] == [(POLICY, ["bank/guard"], []), (ADDRESS, [BANK], [])]
        assert control.sign(token, "spiffe://cluster.local/ns/bank/sa/vault")
        wait_until(lambda: store.published_roots("bank"), "its roots")

        store.put(namespace("bank", meshed=False))
        assert [stream.receive().summary for _ in range(2)] == [(ADDRESS, [], [BANK]), (POLICY, [], ["bank/guard"])]
        control.wait_for_revision(store.put(mesh_config()))
        assert control.metric("addresses") == 2


def test_a_new_namespace_and_an_ignored_field_cost_no_new_reading(store):
    store.put(mesh_config(discoverySelectors=MESHED_ONLY))
    with Control(store) as control:
        control.wait_for_revision(store.put(namespace("new", meshed=False)))
        control.wait_for_revision(store.put(namespace("new")))
        store.put(mesh_config(discoverySelectors=MESHED_ONLY, accessLogFile="/dev/stdout"))
        control.wait_for_revision(store.put(*running_pod("new/app", "10.1.0.3")))
        assert (control.metric("addresses"), control.metric("full_readings_total")) == (2, 1)


def test_the_root_namespace_and_the_trust_domain_change_live(store):
    with Control(store) as control:
        stream, policies, _ = subscribe(control)
        assert policies.contents["bank/guard"][3] == NAMESPACE
        store.put(mesh_config(rootNamespace="bank", trustDomain="example.org"))
        assert stream.receive().contents["bank/guard"][3] == GLOBAL
        assert stream.receive().summary == (ADDRESS, [BANK, CART], [])
        leaf = x509.load_pem_x509_certificate(control.sign(store.token("shop/cart"))[0])
        (name,) = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        assert name.value == "spiffe://example.org/ns/shop/sa/cart"


def test_ignored_fields_are_reported_and_the_last_good_config_stays(store, capfd):
    def report():
        return json.loads(control.http("/debug/mesh")[1])

    good = mesh_config(rootNamespace="bank", enableTracing=True, accessLogFile="/dev/stdout")
    in_effect = {"trustDomain": "cluster.local", "rootNamespace": "bank"}
    store.put(good)
    with Control(store) as control:
        assert report() == {"config": in_effect, "ignored": ["accessLogFile", "enableTracing"]}
        assert "have no effect: accessLogFile, enableTracing" in capfd.readouterr().err
        control.wait_for_revision(store.put(mesh_config(rootNamespace="Not/A/Name")))
        assert report()["config"] == in_effect
        assert report()["error"].startswith("ConfigMap istio-system/istio: mesh: rootNamespace: ")
        control.wait_for_revision(store.delete(good))
        assert (report()["config"], report()["error"]) == (in_effect, "ConfigMap istio-system/istio was deleted")
        assert control.metric("mesh_config_refused") == 1
        control.wait_for_revision(store.put(good))
        assert control.metric("mesh_config_refused") == 0


def test_nothing_is_served_until_the_config_of_the_revision_is_good(store):
    store.put(config_map("istio-system/istio-canary", {"mesh": "rootNamespace: ["}))
    with contextlib.closing(Control(store, REVISION="canary")) as control:
        control.wait_until_waiting_for("a good mesh configuration")
        assert control.metric("addresses") == 0
        store.put(config_map("istio-system/istio-canary", {"mesh": "rootNamespace: bank"}))
        wait_until(lambda: control.http("/ready") == (200, "ready\n"))


def test_defaults_are_no_substitute_for_a_config_map_that_was_named(store):
    with contextlib.closing(Control(store, "--mesh-config-map=lateen-mesh")) as control:
        control.wait_until_waiting_for("a good mesh configuration")
        assert "istio-system/lateen-mesh does not exist" in control.http("/debug/mesh")[1]
        store.put(config_map("istio-system/lateen-mesh", {"mesh": "{}"}))
        wait_until(lambda: control.http("/ready")[0] == 200, "readiness")
