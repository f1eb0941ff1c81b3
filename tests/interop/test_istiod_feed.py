"""Lateen's proxy under a real istiod: addresses on demand, and policy changes that come in two responses.

The pods are those of scripted_mesh.py, as are the agent and the CA. This writes their objects to the API server.
"""

import contextlib

import pytest

import manifests
from bare_cluster import ISTIOD_PORT, BareCluster
from cluster import REDIRECTION, SYSTEM
from harness import Sandbox, wait_until
from hbone_peer import HBONE_PORT
from scripted_mesh import PORT, SERVED, SERVICE_PORT, ScriptedMesh, answer, identity, start_hosts
from stand_ins import ADDRESS
from traffic import assert_nobody_came, assert_refused, assert_talks, background, connected_pair, port_of
from xds import Reader, relay

ON_DEMAND = {"XDS_ON_DEMAND": "true", "ISTIO_META_DNS_CAPTURE": "false"}
SHUT = 8081
PODS = "/api/v1/namespaces/default/pods"

on_demand = pytest.mark.parametrize("mesh", [ON_DEMAND], indirect=True, ids=["on-demand"])


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    with BareCluster(tmp_path_factory.mktemp("istiod")) as running:
        running.cluster.apply(manifests.namespace("default"))
        running.reader = running.enter_context(Reader(running.netns, ISTIOD_PORT, running.roots, running.token))
        yield running


@pytest.fixture(scope="module")
def hosts(bare):
    sandbox = Sandbox()
    try:
        yield start_hosts(sandbox)
    finally:
        sandbox.down()


class IstiodMesh(ScriptedMesh):
    def __init__(self, bare, hosts, directory, **variables):
        self._bare, self._objects, self._relayed = bare, [], contextlib.ExitStack()
        super().__init__(hosts, directory, external_ca=True, ALT_XDS_HOSTNAME=f"istiod.{SYSTEM}.svc",
                         POD_NAME="proxy", POD_NAMESPACE=SYSTEM, RUST_LOG="info,xds=debug", **variables)
        self.token_file.write_text(bare.token)
        self.callback(self._clear)
        for name in hosts.keys() - {"home"}:  # That one has the proxy, which ends in its own way.
            self.callback(hosts[name].release)

    def start(self):
        self.agent.accept()
        assert self.agent.end_snapshot() == ""
        for name in SERVED:
            self.run_pod(name)
            assert self.agent.add(name, self.hosts[name]) == ""
        wait_until(lambda: self.held() >= set(SERVED), "the pods of this node")
        return self

    def apply(self, *objects):
        self._objects += objects
        self._bare.cluster.apply(*objects)

    def delete(self, *objects):
        self._bare.cluster.kubectl("delete", "--force", "--ignore-not-found",
                                   *{f"{item['kind']}/{item['metadata']['name']}" for item in objects})

    def run_pod(self, name, app=None, meshed=True):
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": "default", "name": name}}
        self.apply(account, manifests.pod(name, "node1" if name in SERVED else "node2", labels={"app": app or name}))
        assert self._bare.cluster.request("PATCH", f"{PODS}/{name}/status", {
            "metadata": {"annotations": {REDIRECTION: "enabled"} if meshed else {}},
            "status": {"phase": "Running", "podIP": self.hosts[name].ip,
                       "conditions": [{"type": "Ready", "status": "True"}]}})
        self.await_istiod(f"Kubernetes//Pod/default/{name}")

    def add_service(self, name):
        """Returns its address."""
        self.apply(manifests.service(name, SERVICE_PORT, PORT))
        self.await_istiod(f"default/{name}.default.svc.cluster.local")
        return self._bare.cluster.get(f"/api/v1/namespaces/default/services/{name}")["spec"]["clusterIP"]

    def held(self):
        return {entry["name"] for entry in self.dump()["workloads"]}

    def await_istiod(self, name, present=True):
        wait_until(lambda: (name in self._bare.reader.read()) == present, f"istiod to have news of {name}")

    def cut_stream(self):
        endings = self.metrics().total("istio_xds_connection_terminations_total")
        self._relayed.close()
        wait_until(lambda: (metrics := self.metrics()).total("istio_xds_connection_terminations_total") > endings
                   and metrics.total("lateen_xds_connected"), "a new stream")

    def _clear(self):
        self.delete(*self._objects)
        for name in self.hosts:
            self.await_istiod(f"Kubernetes//Pod/default/{name}", present=False)

    def _serve(self, directory):
        if directory.name == "ca":
            return super()._serve(directory)
        listener = self.home.listen(ip="127.0.0.1")
        listener.settimeout(None)
        background(relay, listener, self._bare.netns, ISTIOD_PORT, self._relayed)
        self.callback(self._relayed.close)
        directory.write_text(self._bare.roots)
        return None, f"127.0.0.1:{port_of(listener)}", directory


@pytest.fixture
def mesh(bare, hosts, tmp_path_factory, request):
    with IstiodMesh(bare, hosts, tmp_path_factory.mktemp("rig"), **getattr(request, "param", {})) as running:
        yield running.start()


def assert_tunnels_to(mesh, name):
    with mesh.hosts[name].listen(HBONE_PORT) as listener:
        client = mesh.client.connect(mesh.hosts[name].ip, PORT)
        assert_talks(client, answer(mesh.accept_tunnel(listener, name, mesh.ca.authority.issue(identity(name)))))


@on_demand
def test_only_what_is_dialled_is_fetched(mesh):
    assert mesh.held() == set(SERVED)
    for name in "one", "two":
        mesh.run_pod(name)
    plaintext = mesh.one.listen(PORT)
    assert_tunnels_to(mesh, "one")
    assert_nobody_came(plaintext)
    assert mesh.held() == {*SERVED, "one"}

    mesh.cut_stream()
    assert_tunnels_to(mesh, "two")
    mesh.delete(manifests.pod("one"))
    wait_until(lambda: mesh.held() == {*SERVED, "two"}, "the pod to go")


@on_demand
def test_an_unknown_address_is_asked_for_again_and_costs_nothing_that_is_held(mesh):
    def responses():
        return mesh.metrics().total("istio_xds_message_total", url=ADDRESS)

    assert_talks(*connected_pair(mesh.client, mesh.one))
    before = responses()
    wait_until(lambda: responses() > before, "the answer to the unsubscription")
    assert mesh.held() == set(SERVED)
    assert_talks(*connected_pair(mesh.client, mesh.server))
    mesh.run_pod("one")
    assert_tunnels_to(mesh, "one")


@on_demand
def test_a_service_gains_and_loses_endpoints_on_other_nodes(mesh):
    mesh.run_pod("one", "shop", meshed=False)
    vip, listeners = mesh.add_service("shop"), {name: mesh.hosts[name].listen(PORT) for name in ("one", "two")}
    assert mesh.who_answers(listeners, vip) == "one"
    mesh.run_pod("two", "shop", meshed=False)
    wait_until(lambda: mesh.who_answers(listeners, vip) == "two", "the new endpoint to be used")
    mesh.delete(manifests.pod("one"), manifests.pod("two"))
    wait_until(lambda: mesh.held() == set(SERVED), "both to go")
    assert_refused(mesh.client, vip, SERVICE_PORT)

    mesh.cut_stream()
    mesh.run_pod("one", "shop", meshed=False)
    wait_until(lambda: "one" in mesh.held(), "the service to recover")
    assert mesh.who_answers(listeners, vip) == "one"


@on_demand
def test_an_entry_whose_address_is_its_endpoint_is_followed(mesh):
    """Asked for such an address, istiod answers with the endpoint alone."""
    mesh.apply(manifests.service_entry("db", "db.example", SERVICE_PORT, resolution="STATIC", addresses=[mesh.one.ip],
                                       endpoints=[{"address": mesh.one.ip, "ports": {"tcp": PORT}}]))
    mesh.await_istiod("default/db.example")
    listeners = {port: mesh.one.listen(port) for port in (SERVICE_PORT, PORT)}
    assert mesh.who_answers(listeners, mesh.one.ip) == PORT


@pytest.mark.parametrize("mesh", [{}, ON_DEMAND], indirect=True, ids=["whole-mesh", "on-demand"])
def test_a_connection_outlives_policy_changes_that_allow_it_before_and_after(mesh):
    """One that met only the first half of any of these would be closed."""
    def change(*policies):
        mesh.apply(*policies)
        scopes = {item["metadata"]["name"]: "WorkloadSelector" if "selector" in item["spec"] else "Namespace"
                  for item in policies}
        named = [f"default/{name}" for name, scope in scopes.items() if scope == "WorkloadSelector"]

        def has_arrived():
            dump = mesh.dump()
            (server,) = (entry for entry in dump["workloads"] if entry["name"] == "server")
            return ({entry["name"]: entry["scope"] for entry in dump["policies"]}.items() >= scopes.items()
                    and server.get("authorizationPolicies", []) == named)

        wait_until(has_arrived, "both halves")

    change(manifests.policy("nothing"), manifests.policy("open", manifests.to_ports(PORT)))
    pair, shut = connected_pair(mesh.client, mesh.server, port=PORT), mesh.server.listen(SHUT)
    for app in ["server", None] * 5:
        change(manifests.policy("open", manifests.to_ports(PORT), app=app))
        assert_talks(*pair)
        assert_refused(mesh.client, mesh.server.ip, SHUT)
    assert_nobody_came(shut)
