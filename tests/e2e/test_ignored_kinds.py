"""Istio's kinds that Lateen does not act on, as the control plane and the commands find them on an API server."""

import pytest
import yaml

from bare_control import Control
from harness import ROOT, Metrics, lateen, wait_until
from manifests import mesh_settings
from pki import Authority
from scripted_api import ScriptedApi

ROUTES = "/apis/networking.istio.io/v1/virtualservices"
ISTIO_GATEWAYS = "/apis/networking.istio.io/v1/gateways"


def item(name, **labels):
    namespace, name = name.split("/")
    return {"metadata": {"namespace": namespace, "name": name, "uid": name, "resourceVersion": "1", "labels": labels}}


class Cluster(ScriptedApi):
    """It has the CRDs of the paths in `lists` and no others, and takes every write."""

    def __init__(self, directory):
        super().__init__(directory)
        self.lists = {
            "/api/v1/namespaces": [{"metadata": {"name": "shop", "labels": {"seen": "true"}}}],
            "/api/v1/namespaces/istio-system/configmaps": [
                mesh_settings(discoverySelectors=[{"matchLabels": {"seen": "true"}}])],
            "/api/v1/namespaces/istio-system/secrets": [Authority().cacerts()],
            ROUTES: [item("shop/routes"), item("shop/canary", **{"istio.io/rev": "other"}), item("hidden/routes")],
            ISTIO_GATEWAYS: [item(f"shop/edge-{number}") for number in range(30)],
        }
        self.watches, self.events, self.asked, self.forbidden = {}, [], set(), set()
        self.handle = self._answer

    def _answer(self, request):
        self.asked.add(request.path)
        if request.method != "GET":
            self.events += [request.body] if request.path.endswith("/events") else []
            request.reply(request.body)
        elif request.path == "/api":
            request.reply({"kind": "APIVersions"})
        elif request.path in self.forbidden:
            request.refuse(403, "no right")
        elif "watch" in request.query:
            self.watches[request.path] = request.begin()
        elif "limit" not in request.query or ("istio.io" in request.path and request.path not in self.lists):
            request.refuse(404)
        else:
            name = request.query.get("fieldSelector", "").partition("metadata.name=")[2]
            items = self.lists.get(request.path, [])
            request.page([each for each in items if name in ("", each["metadata"]["name"])], 1)


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


def test_the_leader_names_and_counts_them(cluster, capfd):
    def counts():
        samples = Metrics(control.http("/metrics")[1]).select("lateen_control_ignored_objects")
        return {sample.labels["kind"]: sample.value for sample in samples if sample.value}

    with Control(cluster.kubeconfig(), ENABLE_LEADER_ELECTION="false") as control:
        wait_until(lambda: counts() == {"VirtualService": 1, "Gateway": 30}, "the counts")
        watch = wait_until(lambda: cluster.watches.get(ROUTES), "the watch")
        watch.event("MODIFIED", {"metadata": item("shop/routes")["metadata"] | {"resourceVersion": "2"}})
        watch.event("DELETED", item("shop/routes"))
        cluster.lists["/apis/telemetry.istio.io/v1/telemetries"] = [item("shop/late")]
        wait_until(lambda: counts() == {"Telemetry": 1, "Gateway": 30}, "a deletion, and a CRD that came late")
        wait_until(lambda: len(cluster.events) == 22, "the Events")
    assert {event["involvedObject"]["apiVersion"] for event in cluster.events} == {
        "networking.istio.io/v1", "telemetry.istio.io/v1"}
    log = capfd.readouterr().err
    assert log.count("VirtualService shop/routes: Lateen does not act on") == 1 and "10 more gateways" in log


def test_commands_warn_once_for_each_kind_and_need_no_right_to(cluster):
    cluster.forbidden = {"/apis/networking.istio.io/v1/sidecars"}
    result = lateen("get", "policies", "-o", "json", "--kubeconfig", cluster.kubeconfig())
    routes, gateways, refusal = result.stderr.splitlines()
    assert "VirtualService shop/routes is left out" in routes
    assert "Gateway shop/edge-0 and 29 more are left out" in gateways
    assert "list sidecars: 403" in refusal


def test_the_chart_knows_the_same_kinds(cluster):
    lateen("get", "policies", "--kubeconfig", cluster.kubeconfig())
    used = yaml.safe_load((ROOT / "deploy/chart/kinds.yaml").read_text())
    ignored = yaml.safe_load((ROOT / "deploy/chart/ignored-kinds.yaml").read_text())
    assert {tuple(path.split("/")[2::2]) for path in cluster.asked if ".istio.io/" in path} == {
        *((kind["group"], kind["plural"]) for kind in used),
        *((group, plural) for group, plurals in ignored.items() for plural in plurals)}
