"""The injector's webhook, as the API server calls it. test_inject.py has what it shares with `lateen inject`."""

import base64
import contextlib
import copy
import http.client
import json

import pytest

from bare_control import Control, Store
from harness import lateen, wait_until
from injection import PROXY, app, container, ids, names, pod, variables

SETTINGS = {"image": "example.test/lateen", "capture": "cni"}
KIND = "MutatingWebhookConfiguration"


def injector(store, *flags, **settings):
    return Control(store, *flags, LATEEN_INJECTOR=json.dumps({**SETTINGS, **settings}))


@pytest.fixture(scope="module")
def control(tmp_path_factory):
    with injector(Store(tmp_path_factory.mktemp("store"))) as control:
        yield control


def post(control, body, path="/inject", content_type="application/json"):
    with contextlib.closing(http.client.HTTPConnection("control")) as connection:
        connection.sock = control.connect(control.webhook_port, "http/1.1")
        connection.request("POST", path, body, {"Content-Type": content_type})
        response = connection.getresponse()
        return response.status, response.read().decode()


def review(control, item, namespace="shop", version="v1", path="/inject"):
    envelope = {"apiVersion": f"admission.k8s.io/{version}", "kind": "AdmissionReview"}
    request = {"uid": "7", "namespace": namespace, "object": item}
    status, body = post(control, json.dumps({**envelope, "request": request}), path)
    answer = json.loads(body)
    assert status == 200 and envelope.items() <= answer.items() and answer["response"]["uid"] == "7"
    return answer["response"]


def patch_of(response):
    assert response["allowed"] and response["patchType"] == "JSONPatch"
    return json.loads(base64.b64decode(response["patch"]))


def injected(control, item, **options):
    """Applies the patch as strictly as RFC 6902 asks: every parent must exist."""
    result = copy.deepcopy(item)
    for operation in patch_of(review(control, item, **options)):
        *parents, key = [step.replace("~1", "/").replace("~0", "~") for step in operation["path"].split("/")[1:]]
        parent = result
        for step in parents:
            parent = parent[step]
        if operation["op"] != "add":
            del parent[key]
        if operation["op"] != "remove":
            parent[key] = operation["value"]
    return result


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
def test_the_patch_creates_what_a_bare_pod_lacks_and_a_second_one_is_empty(control, version):
    result = injected(control, pod(), version=version)
    assert names(result) == [["istio-validation", PROXY], ["app"]]
    assert patch_of(review(control, result, version=version)) == []


def test_the_webhook_and_the_command_agree(control):
    item = pod(app(livenessProbe={"tcpSocket": {"port": 80}}), labels={"security.istio.io/tlsMode": "istio", "a": "b"},
               annotations={"prometheus.io/port": "9090", "x~y/z": "kept"})
    result = injected(control, item)
    printed = json.loads(lateen("inject", "-f-", "-ojson", "--capture=cni", "--native=always", "--image",
                                SETTINGS["image"], input=json.dumps(item)).stdout)
    proxy = container(printed)
    proxy["env"] = [each for each in proxy["env"] if each["name"] not in ("XDS_ADDRESS", "CA_ADDRESS")]
    assert result == printed


def test_a_pod_with_no_name_yet_is_named_after_its_workload(control):
    item = pod(name=None, labels={"pod-template-hash": "5d4f"})
    item["metadata"].update(generateName="cart-5d4f-",
                            ownerReferences=[{"kind": "ReplicaSet", "name": "cart-5d4f", "controller": True}])
    assert injected(control, item)["metadata"]["labels"]["service.istio.io/canonical-name"] == "cart"


def test_the_path_sets_variables(control):
    result = injected(control, pod(), path="/inject/cluster/east/net/one/root/--slash--etc--slash--x")
    assert {"ISTIO_META_CLUSTER_ID": "east", "NETWORK": "one", "ROOT": "/etc/x"}.items() <= variables(result).items()
    assert result["metadata"]["labels"]["topology.istio.io/network"] == "one"
    assert "/inject/KEY/VALUE" in review(control, pod(), path="/inject/cluster")["status"]["message"]


def test_a_sidecar_takes_its_network_from_the_control_plane(tmp_path):
    """On any other network it would know no address, and send everything in plaintext."""
    key, store = "topology.istio.io/network", Store(tmp_path)
    store.put({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "istio-system", "labels": {key: "near"}}})
    with injector(store) as control:
        assert injected(control, pod())["metadata"]["labels"][key] == "near"
        for item in pod(), pod(labels={key: "far"}), injected(control, pod(), path="/inject/net/far"):
            assert not variables(injected(control, item)).get("NETWORK")
        warning, = review(control, pod(labels={key: "far"}))["warnings"]
        assert f"{key} has no effect" in warning
        assert review(control, pod(labels={key: "near"}))["warnings"] == []


def test_each_outcome_has_its_answer_and_is_counted(tmp_path):
    with injector(Store(tmp_path)) as control:
        warned = review(control, pod(annotations={"sidecar.istio.io/extraStatTags": "a"}))
        assert warned["warnings"] == ["sidecar.istio.io/extraStatTags has no effect: it is for Envoy"]
        assert review(control, pod(), namespace="kube-system") == {"uid": "7", "allowed": True, "warnings": []}
        refused = review(control, pod(annotations={"sidecar.istio.io/proxyCPU": "lots"}))
        assert not refused["allowed"] and refused["status"]["message"].startswith('sidecar.istio.io/proxyCPU: "lots"')
        assert not review(control, {"spec": {"containers": [7]}})["allowed"]
        assert [post(control, body)[0] for body in ("", "{", "{}")] == [400] * 3
        assert post(control, "{}", content_type="application/yaml")[0] == 415
        counts = {"requests_total": 8, "success_total": 1, "skip_total": 1, "failure_total": 6, "time_seconds_count": 4}
        lines = control.http("/metrics")[1].splitlines()
        assert {f"sidecar_injection_{name} {count}" for name, count in counts.items()} <= set(lines)


def node(name, version):
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name},
            "status": {"nodeInfo": {"kubeletVersion": version}}}


def test_one_old_node_gives_classic_sidecars_to_the_pods_that_might_land_on_it(tmp_path):
    store = Store(tmp_path)
    store.put(node("new", "v1.33.0-eks-1"), node("old", "v1.32.9"))
    with injector(store) as control:
        def is_native(**spec):
            return "restartPolicy" in container(injected(control, pod(**spec)))
        assert [is_native(), is_native(nodeName="old"), is_native(nodeName="unknown")] == [False] * 3
        assert is_native(nodeName="new") and is_native(annotations={"sidecar.istio.io/nativeSidecar": "true"})
        store.put(node("old", "v1.34.1"))
        wait_until(is_native, "native sidecars after the node's upgrade")


def test_on_openshift_the_proxy_has_the_last_allotted_id_and_never_the_applications(tmp_path):
    store = Store(tmp_path)
    store.put({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "annotations": {
        "openshift.io/sa.scc.uid-range": "1000/100", "openshift.io/sa.scc.supplemental-groups": "2000-2049"}}})
    given = {"securityContext": {"runAsUser": 1000}}
    with injector(store, openshift=True) as control:
        result = injected(control, pod(app(**given), app(PROXY, **given)))
        assert ids(result) == ids(result, "istio-validation") == (1099, 2049)
        assert patch_of(review(control, result)) == []


def configuration(name, revision, part="lateen-injector"):
    return {"apiVersion": "admissionregistration.k8s.io/v1", "kind": KIND,
            "metadata": {"name": name, "labels": {"app.kubernetes.io/name": part, "istio.io/rev": revision}},
            "webhooks": [{"name": entry, "clientConfig": {"url": "https://unused"}} for entry in "ab"]}


def test_it_is_ready_only_once_it_can_be_called_and_keeps_the_bundles_of_its_own_revision(tmp_path):
    store = Store(tmp_path)
    store.put(configuration("own", "blue"), configuration("other", "green"), configuration("istios", "blue", "istiod"))

    def bundles(name):
        return {entry["clientConfig"].get("caBundle") for entry in store.get(KIND, name)["webhooks"]}

    with injector(store, "--revision=blue") as control:
        roots, = bundles("own")
        assert b"BEGIN CERTIFICATE" in base64.b64decode(roots)
        assert injected(control, pod())["metadata"]["annotations"]["istio.io/rev"] == "blue"
        stale = configuration("lateen-revision-tag-stable", "blue")
        stale["webhooks"][0]["clientConfig"]["caBundle"] = "b2xk"
        store.put(stale)
        wait_until(lambda: bundles("lateen-revision-tag-stable") == {roots}, "the tag's bundle")
        assert bundles("other") == bundles("istios") == {None}


def test_a_pod_that_istios_injector_selects_is_left_to_it(tmp_path):
    store = Store(tmp_path)
    istios = configuration("istio-sidecar-injector", "default", "istiod")
    istios["webhooks"] = [{"name": "namespace.sidecar-injector.istio.io", "clientConfig": {"url": "https://unused"},
                           "namespaceSelector": {"matchLabels": {"istio-injection": "enabled"}}}]
    store.put(istios, *[{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
                        for name, labels in {"old": {"istio-injection": "enabled"}, "new": {"a": "b"}}.items()])
    with injector(store) as control:
        answer = review(control, pod(), namespace="old")
        assert answer["allowed"] and "patch" not in answer and "Istio's injector selects it" in answer["warnings"][0]
        assert patch_of(review(control, pod(), namespace="new"))
        store.put({**istios, "webhooks": []})
        wait_until(lambda: "patch" in review(control, pod(), namespace="old"), "a sidecar once Istio's entry has gone")


@pytest.mark.parametrize("settings, cause", [
    ("{}", "image: is required"), ('{"image": "a", "capture": "ebpf"}', "capture: "),
    ('{"image": "a", "proxyConfig": {"concurrency": -1}}', "proxyConfig: concurrency: ")])
def test_bad_settings_stop_the_control_plane(tmp_path, monkeypatch, settings, cause):
    monkeypatch.setenv("LATEEN_INJECTOR", settings)
    result = lateen("control", "--store", tmp_path, check=False)
    assert result.returncode == 2 and f"LATEEN_INJECTOR: {cause}" in result.stderr
